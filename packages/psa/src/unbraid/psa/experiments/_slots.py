"""The paper's variants of slot attention: their masks, and how well separate seeds agree."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch

from unbraid.psa.config import PRESETS, PSAConfig
from unbraid.psa.data import ImageData
from unbraid.psa.evaluation import compare
from unbraid.psa.recipes.base import TRUTH
from unbraid.psa.recipes.slots._inference import TrainedPSA
from unbraid.psa.recipes.slots._pruning import pruning_scores
from unbraid.psa.training import train
from unbraid.shared import discovery
from unbraid.shared.data import Discs, ImageSet, Scenes, evenly_spaced, open_images
from unbraid.shared.errors import InputError
from unbraid.shared.outputs import Outputs
from unbraid.shared.report import Report, Table, summarise_seeds
from unbraid.shared.storage import inside
from unbraid.shared.training import run_rows

Scores = dict[str, float]
Rows = Mapping[str, Mapping[str, object]]
"""The settings in which each row of a table differs from the experiment's."""

# The paper's models, with narrower networks, smaller images and fewer steps at a higher rate.
SCENES = PRESETS["clevr"].replace(
    crop=None,
    max_objects=None,
    image_size=16,
    masks="attention",
    num_slots=5,
    slot_width=16,
    encoder_width=16,
    encoder_strides=(1, 1),
    encoder_kernel=5,
    decoder="mlp",
    decoder_width=64,
    decoder_depth=3,
    patch_size=2,
    steps=2400,
    batch_size=16,
    learning_rate=4e-3,
    warmup_steps=100,
    schedule="cosine",
    max_grad_norm=0.05,
    workers=0,
)
CROWDED_SCENES = SCENES.replace(
    image_size=32,
    num_slots=7,
    slot_width=32,
    iterations=5,
    encoder_width=32,
    encoder_strides=(1, 2),
    decoder_width=128,
    patch_size=4,
    steps=2000,
)
DISCS = SCENES.replace(decoder="noa", decoder_width=48, num_slots=3, steps=3000, learning_rate=3e-3)
PHOTOS = PRESETS["voc"].replace(
    backbone="facebook/dinov2-small",
    slot_width=32,
    decoder_width=96,
    steps=1000,
    batch_size=6,
    learning_rate=2e-3,
    warmup_steps=100,
    schedule="cosine",
    max_grad_norm=1,
    workers=0,
)

_MAIN_ROWS: Rows = {"PSA-Proj": {}, "SA": {"variant": "sa"}}
_SCENE_ROWS: Rows = {
    **_MAIN_ROWS,
    "PSA": {"variant": "psa"},
    "PSA-Transformer": {
        "decoder": "transformer",
        "decoder_width": 32,
        "decoder_depth": 2,
        "patch_size": 4,
    },
    "PSA-Proj as written": {
        "tie": False,
        "start": "noise",
        "anneal_steps": 0,
        "projection_rate": 0.05,
    },
}
_NOA_ROWS: Rows = {"PSA-NoA": {}, "SA-NoA": {"variant": "sa"}}
_HEADINGS = {
    "unexplained": "unexplained",
    "fg_ari": "FG-ARI",
    "mbo": "mBO",
    "smcc": "SMCC",
    "chance": "chance",
    "r2": "R²",
    "sis": "SIS",
    "contrast_score": "contrast",
    "count_error": "count error",
    "work_saved": "work saved",
}
_TRAINING_IMAGES = 16_384
_TEST_IMAGES = 300
_TEST_SEED = 1000
_RECONSTRUCTED_IMAGES = 100  # enough for two digits of the error
# Both were chosen on other scenes than those that are scored. The paper gives no τ.
_PRUNE = 0.05
_MERGE = 0.5


def on_scenes(outputs: Outputs, base: PSAConfig, seeds: Sequence[int]) -> Table:
    """Every variant on generated scenes of two or three objects."""
    images = Scenes(_TRAINING_IMAGES, objects=(2, 3), seed=0).in_memory()
    test = Scenes(_TEST_IMAGES, objects=(2, 3), seed=_TEST_SEED)
    return _run(outputs, base, seeds, _SCENE_ROWS, images, test)


def on_crowded_scenes(outputs: Outputs, base: PSAConfig, seeds: Sequence[int]) -> Table:
    """PSA-Proj and SA on generated scenes of three to five objects."""
    images = Scenes(_TRAINING_IMAGES, objects=(3, 5), seed=0).in_memory()
    test = Scenes(_TEST_IMAGES, objects=(3, 5), seed=_TEST_SEED)
    return _run(outputs, base, seeds, _MAIN_ROWS, images, test)


def on_discs(outputs: Outputs, base: PSAConfig, seeds: Sequence[int]) -> Table:
    """The non-additive decoder on two discs. It hardly learns to draw the scenes on a CPU."""
    images = Discs(_TRAINING_IMAGES, "independent", size=base.image_size)
    test = Discs(_TEST_IMAGES, "independent", size=2 * base.image_size, seed=_TEST_SEED)
    return _run(outputs, base, seeds, _NOA_ROWS, images, test)


def on_photos(outputs: Outputs, base: PSAConfig, seeds: Sequence[int], data: Path) -> Table:
    """PSA-Proj and SA on the frozen features of photos."""
    test = open_images(data, "eval", limits=base.limits())
    if not test.has_truth:
        raise InputError(f"--data: {test.origin} has no masks, so a run could not be scored.")
    return _run(outputs, base, seeds, _MAIN_ROWS, data, test)


def _run(
    outputs: Outputs,
    base: PSAConfig,
    seeds: Sequence[int],
    rows: Rows,
    data: ImageData,
    test: ImageSet,
) -> Table:
    """Train every row from every seed, score each run, and compare the seeds of each row."""

    def train_one(row: str, seed: int, place: Path) -> TrainedPSA:
        model = train(data, place, preset=base.replace(**rows[row], seed=seed))
        assert isinstance(model, TrainedPSA)
        return model

    trained = run_rows(outputs.folder, rows, seeds, train_one)
    results: dict[str, list[Scores]] = defaultdict(list)
    examples = {}
    comparisons = {}
    for row, models in trained.items():
        place = inside(models[0].run.path.parent, "comparison")
        comparison = compare(models, test, place, overwrite=outputs.overwrite)
        comparisons[row] = comparison
        results[row] += [scores for pair, scores in comparison.pairs.items() if TRUTH not in pair]
        results[row] += [{"contrast_score": value} for value in comparison.contrast.values()]
        evaluations = [discovery.evaluate(model, test, baselines=False) for model in models]
        results[row] += [_of_masks(evaluation.scores["model"]) for evaluation in evaluations]
        results[row] += [{"unexplained": _unexplained(model, test)} for model in models]
        examples[row] = evaluations[0].examples

    first_row, models = next(iter(trained.items()))
    results |= _pruned_rows(first_row, models, test) | _baseline_rows(models, test)
    results["initialised"] += comparisons[first_row].initial_pairs.values()
    report = Report(
        "PSA: variants of slot attention",
        f"SMCC, chance, R² and SIS are between every two seeds. `initialised` is {first_row} "
        "before its first gradient step. Each row's folder has its comparison.",
    )
    _add_masks(report, examples)
    return summarise_seeds(outputs, "", results, _HEADINGS, {}, report=report, seeds=len(seeds))


def _of_masks(scores: Scores) -> Scores:
    """The scores of the slots' masks, without those of the objects that were exported from them."""
    return {name: scores[name] for name in ("fg_ari", "mbo") if name in scores}


def _baseline_rows(models: Sequence[TrainedPSA], test: ImageSet) -> dict[str, list[Scores]]:
    """The scores of `models` before training, and those of the cheap baselines."""
    rows: dict[str, list[Scores]] = defaultdict(list)
    for number, model in enumerate(models):
        start = model.initialised() or model.untrained()
        scores = discovery.evaluate(start, test, baselines=number == 0).scores
        rows["initialised"].append(_of_masks(scores.pop("model")))
        for baseline, own in scores.items():
            rows[baseline].append(_of_masks(own))
    return rows


def _pruned_rows(row: str, models: Sequence[TrainedPSA], test: ImageSet) -> dict[str, list[Scores]]:
    """How well pruning counts the objects, where the decoder can skip slots and draws pixels."""
    config = models[0].config
    if config.backbone is not None or config.decoder == "noa":
        return {}
    pruned = [pruning_scores(model.variant(prune=_PRUNE), test) for model in models]
    merged = [pruning_scores(model.variant(prune=_PRUNE, merge=_MERGE), test) for model in models]
    return {
        f"{row}, pruned": [scores["model"] for scores in pruned],
        f"{row}, merged (ours) and pruned": [scores["model"] for scores in merged],
        "median count": [pruned[0]["median"]],
    }


def _add_masks(report: Report, examples: Mapping[str, Sequence[discovery.Example]]) -> None:
    lines = []
    for of_each_row in zip(*examples.values(), strict=True):
        first = of_each_row[0]
        masks = [example.pictures["model"] for example in of_each_row]
        lines.append(("", [first.image, first.pictures["truth"], *masks]))
    report.gallery("Masks", ["image", "truth", *examples], lines, "The first seed's attention.")


def _unexplained(model: TrainedPSA, images: ImageSet) -> float:
    """The reconstruction's squared error, as a share of the mean image's."""
    chosen = evenly_spaced(len(images), _RECONSTRUCTED_IMAGES)
    outputs = [model.reconstruct(model.cache.get(images, index, model.view)) for index in chosen]
    drawn = torch.cat([output.decoded.reconstruction for output in outputs])
    targets = torch.cat([output.target for output in outputs])
    return float((drawn - targets).square().mean() / targets.var(0).mean())
