"""The paper's experiments, as tables of runs."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unbraid.coda.config import PRESETS, CODAConfig
from unbraid.coda.evaluation import evaluate
from unbraid.coda.evaluation._generation import draws_quickly, single_slot_scores
from unbraid.coda.experiments._demo import trained_on_scenes
from unbraid.coda.experiments._removal import removal_scores, single_slot_score
from unbraid.coda.recipes.diffusion import TrainedCODA
from unbraid.coda.training import train
from unbraid.shared import discovery, processes
from unbraid.shared.config import choose
from unbraid.shared.data import Scenes, check_images, evenly_spaced, existing, open_images
from unbraid.shared.errors import InputError
from unbraid.shared.processes import together
from unbraid.shared.report import Table, summarise_seeds
from unbraid.shared.training import check_seeds, output_folder, run_rows

_OFF: dict[str, dict[str, Any]] = {
    "registers": {"registers": "none"},
    "tuning": {"tune_attention": False},
    "contrast": {"contrastive_weight": 0.0},
}
_ABLATION = {
    "all three": {},
    **{f"no {part}": off for part, off in _OFF.items()},
    "none": {name: value for off in _OFF.values() for name, value in off.items()},
}
_STUDIES: dict[str, dict[str, dict[str, Any]]] = {"main": {"model": {}}, "ablation": _ABLATION}
# The demo's model with less training, and with the paper's masks: the attention as it is.
_MINIATURE = PRESETS["scenes-cpu"].replace(
    steps=1000, batch_size=16, contrastive_warmup=500, outline=False
)
_SINGLE_SLOT_PHOTOS = 200
_EDITED_SCENES = 100
_DRAWN = {
    "category_accuracy": "category",
    "removal": "removal",
    "single_slot": "single slot",
    "single_slot_chance": "its chance",
    **{f"{kind}_composition": f"{kind}, composed" for kind in ("fid", "fd_dinov2")},
}
_HEADINGS = {"fg_ari": "FG-ARI", "mbo": "mBO", "miou": "mIoU"}
_CLASS = {"mbo_class": "class mBO", "miou_class": "class mIoU"}
_PUBLISHED = {
    "voc": {
        "fg_ari": 0.3223,
        "mbo": 0.5538,
        "miou": 0.5077,
        "mbo_class": 0.6132,
        "miou_class": 0.563,
    },
    "coco": {
        "fg_ari": 0.4754,
        "mbo": 0.3661,
        "miou": 0.3641,
        "mbo_class": 0.4143,
        "miou_class": 0.426,
    },
    "movi-c": {"fg_ari": 0.5919, "mbo": 0.4655, "miou": 0.5194},
    "movi-e": {"fg_ari": 0.5904, "mbo": 0.4345, "miou": 0.4521},
}


@together()
def reproduce(
    name: str,
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    study: str = "main",
    seeds: Sequence[int] = (0,),
    **settings: Any,
) -> Table:
    """Run one of the paper's experiments. The same call again goes on where it stopped.

    Args:
        name: `ablation` is the demo with parts of the method switched off. `voc`, `coco`, `movi-c`
            and `movi-e` train the published settings on `data`.
        out: A folder for the runs, `metrics.json` and `report.html`.
        data: The folder of the data set.
        study: With `ablation`, a data set is trained with each part switched off too.
        seeds: One run is trained from each.
        **settings: Fields of the config that replace the preset's.

    Returns:
        The table of scores.
    """
    published = choose("NAME", name, {"ablation": {}, **_PUBLISHED})
    if (data is None) != (name == "ablation"):
        raise InputError(f"--data: {name} {'generates its own' if data else 'needs the data set'}.")
    rows = _ABLATION if data is None else choose("--study", study, _STUDIES)
    base = _MINIATURE if data is None else PRESETS[name]
    check_seeds(base, seeds, settings, rows.get("none", ()))
    config = base.replace(**settings)
    if data is None and config.steps <= config.contrastive_warmup:
        raise InputError("--contrastive-warmup must be below --steps, or no row has the contrast.")
    source = None if data is None else existing(data)
    if source is not None:  # now, and not after days of training
        _check_scoring(source, config)
    outputs = output_folder(out, name, settings.get("overwrite", False))

    rivals: dict[str, list[dict[str, float]]] = {}

    def run(row: str, seed: int, place: Path) -> dict[str, float]:
        chosen = {**settings, **rows[row], "seed": seed}
        if source is None:
            model, test = trained_on_scenes(place, base, **chosen)
            return _on_scenes(model, test, rivals if row == next(iter(rows)) else None)
        # In the authors' code, each process takes a step of the warm-up at every optimiser step.
        chosen = {"warmup_steps": base.warmup_steps // processes.count(), **chosen}
        model = train(source, place, preset=name, **chosen)
        scored = evaluate(
            model, source, place / "test", protocol="coda", overwrite=outputs.overwrite
        )
        if not draws_quickly(model):
            return scored.scores["model"]
        photos = open_images(source, "eval", limits=model.config.limits())
        return scored.scores["model"] | single_slot_scores(model, photos, _SINGLE_SLOT_PHOTOS)

    results = run_rows(outputs.folder, rows, seeds, run) | rivals
    headings = _HEADINGS | _CLASS | _DRAWN
    return summarise_seeds(
        outputs, name, results, headings, {"published": published} if data else {}
    )


def _on_scenes(
    model: TrainedCODA, test: Scenes, rivals: dict[str, list[dict[str, float]]] | None
) -> dict[str, float]:
    """The masks and the edits of one run. The baselines' scores are added to any `rivals`."""
    earlier = {} if rivals is None else {"initialised": model.untrained()}
    scores = discovery.evaluate(model, test, earlier=earlier, baselines=bool(earlier)).scores
    for name, found in scores.items():
        if rivals is not None and name != "model":
            rivals.setdefault(name, []).append(found)
    few = Scenes(min(len(test), _EDITED_SCENES), objects=test.objects, seed=test.seed)
    removal = removal_scores(model, few)["model"]["removal"]
    return scores["model"] | {"removal": removal, "single_slot": single_slot_score(model, few)}


def _check_scoring(source: Path, config: CODAConfig) -> None:
    images = open_images(source, "eval", limits=config.limits())
    if not images.has_truth:
        raise InputError(f"--data: {images.origin} has no masks, so a run could not be scored.")
    check_images(images.subset(evenly_spaced(len(images), 50)), skip_bad=False, masks=True)
