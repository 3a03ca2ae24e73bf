"""A short check, for a GPU, that the model of the preset `clevr` learns. It needs no download."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from unbraid.psa.config import PRESETS, PSAConfig
from unbraid.psa.evaluation import Evaluation, evaluate
from unbraid.psa.training import train
from unbraid.shared.data import Scenes
from unbraid.shared.errors import warn
from unbraid.shared.outputs import Outputs
from unbraid.shared.report import Report, Table, summarise_seeds
from unbraid.shared.training import run_seeds

# The networks and the layer are the preset's. Only the schedule is shorter, at a higher rate.
BASE = PRESETS["clevr"].replace(
    crop=None,
    max_objects=None,
    steps=12_000,
    max_minutes=6,  # drawing the scenes and scoring them must fit in the rest of nine minutes
    learning_rate=1e-3,
    warmup_steps=500,
    schedule="cosine",
    max_grad_norm=0.05,
    validate_every=1000,
)

_TRAINING_SCENES = 16_384
_TEST_SCENES = 200
_OBJECTS = (3, 6)  # as in CLEVR6
_HEADINGS = {"fg_ari": "FG-ARI", "mbo": "mBO"}


def run(outputs: Outputs, base: PSAConfig, seeds: Sequence[int]) -> Table:
    """Train on generated scenes, score the masks of new ones, and warn of what looks wrong."""
    images = Scenes(_TRAINING_SCENES, size=base.image_size, objects=_OBJECTS, seed=0).in_memory()
    test = Scenes(_TEST_SCENES, size=base.image_size, objects=_OBJECTS, seed=1000)

    def train_and_score(seed: int, place: Path) -> Evaluation:
        model = train(images, place, preset=base.replace(seed=seed))
        if model.run.step < base.steps:
            warn(
                f"Seed {seed} was stopped by --max-minutes at step {model.run.step} of "
                f"{base.steps}, so its scores are not final. The same command goes on."
            )
        evaluation = evaluate(model, test)
        for problem in evaluation.warnings:
            warn(f"Seed {seed}: {problem}")
        return evaluation

    evaluations = run_seeds(outputs.folder, seeds, train_and_score)
    results = defaultdict(list)
    for evaluation in evaluations:
        for row, scores in evaluation.scores.items():
            results[row].append(scores)
    report = Report("PSA: clevr on generated scenes", f"Pictures are of seed {seeds[0]}.")
    evaluations[0].add_pictures(report)
    return summarise_seeds(outputs, "", results, _HEADINGS, {}, report=report, seeds=len(seeds))
