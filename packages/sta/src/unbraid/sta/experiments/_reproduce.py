"""The paper's experiments, as tables of runs."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from unbraid.shared.config import choose
from unbraid.shared.data import ARRAY_SUFFIXES, MovingDigits, existing, list_files, read_mnist
from unbraid.shared.errors import InputError
from unbraid.shared.processes import together
from unbraid.shared.report import Table, summarise_seeds
from unbraid.shared.training import check_seeds, output_folder, run_rows
from unbraid.sta.config import PRESETS
from unbraid.sta.data.clips import generator_kind
from unbraid.sta.evaluation import evaluate
from unbraid.sta.experiments._claims import claim_scores, late_gain
from unbraid.sta.recipes.vae._inference import TrainedSTA
from unbraid.sta.training import train

_Rows = dict[str, dict[str, Any]]

# The paper's model, with narrower networks, smaller frames, and a short stage one at a high rate.
_SMALL: dict[str, Any] = {
    "image_size": 16,
    "latent": 32,
    "width": 128,
    "field_width": 32,
    "motion_width": 128,
    "steps": 9600,
    "batch_size": 16,
    "learning_rate": 3e-3,
    "stage_two_rate": PRESETS["mnist"].learning_rate,
    "validate_every": 200,
    "workers": 0,
}
_PRESETS = {
    name: {"cpu": PRESETS[cpu], "small": PRESETS[name].replace(**_SMALL), "paper": PRESETS[name]}
    for name, cpu in (("mnist", "digits-cpu"), ("shapes3d", "grid-cpu"))
}
_RIVAL_AXES = 10  # the matching picks the best of these for each true motion
_MAIN: _Rows = {"model": {"coefficients": "sparse"}}
_BASELINES: _Rows = {kind: {"coefficients": kind} for kind in ("dense", "supervised")}
_RIVALS: _Rows = {
    rival: {"recipe": "rival", "rival": rival} for rival in ("beta-vae", "factor-vae", "slow-vae")
}
_ADDITIONS: dict[str, Any] = {
    **{"decoder": "layers", "layers": 1, "digit_jitter": 0.06},
    **{"stage_one": 0.1, "held_speeds": 0.4, "slab_weight": 5, "replay_weight": 200},
}
_VARIANTS: _Rows = {"separate spikes": {"separate_spikes": True}, "our additions": _ADDITIONS}
_STUDIES = {
    "main": _MAIN,
    "baselines": _BASELINES,
    "rivals": _RIVALS,
    "variants": _MAIN | _VARIANTS,
    "claims": _MAIN | _RIVALS,
    "all": _MAIN | _BASELINES | _RIVALS,
}


@together()
def reproduce(
    name: str,
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str],
    study: str = "main",
    seeds: Sequence[int] = (0,),
    preset: str | None = None,
    **settings: Any,
) -> Table:
    """Run one of the paper's experiments. The same call again goes on where it stopped.

    Args:
        name: `mnist` or `shapes3d`.
        out: A folder for the runs, `metrics.json` and `report.html`.
        data: The folder of the data set.
        study: Which rows to train.
        seeds: One run is trained from each.
        preset: `paper`; `small`, which is its model on a CPU; or `cpu`, which has our additions.
            By default `small` for the studies `claims` and `variants`, and otherwise `cpu`.
        **settings: Fields of the config that replace the preset's.

    Returns:
        The table of scores.
    """
    preset = preset or ("small" if study in {"claims", "variants"} else "cpu")
    base = choose("--preset", preset, choose("NAME", name, _PRESETS))
    rows = choose("--study", study, _STUDIES)
    check_seeds(base, seeds, settings, ["coefficients", "recipe", "rival"])
    source: Any = read_mnist(data) if name == "mnist" else _grid(existing(data))
    outputs = output_folder(out, f"{name} {preset}", settings.get("overwrite", False))

    starts: list[dict[str, float]] = []

    def run(row: str, seed: int, place: Path) -> dict[str, float]:
        chosen = rows[row] | settings
        if "rival" in chosen:
            chosen |= rows[row] | {"fields": min(_RIVAL_AXES, base.replace(**settings).latent)}
        used: Any = source
        test = used
        if not isinstance(source, Path):
            origin = f"MNIST in {data}"
            jitter = base.replace(**chosen).digit_jitter
            used = MovingDigits(source.train.images, origin, jitter)
            test = MovingDigits(source.test.images, origin)
        model = train(used, place, preset=base.replace(seed=seed, **chosen))
        scored = model.evaluation if used is test else None
        scored = scored or evaluate(model, test, place / "test", overwrite=outputs.overwrite)
        if row == next(iter(rows)):
            starts.append(scored.scores.get("initialised", {}))
        scores = scored.scores["model"] | late_gain(model.run.history(), model.config.steps)
        if isinstance(model, TrainedSTA) and isinstance(test, MovingDigits):
            scores |= claim_scores(model.model, model.config, test)
        return scores

    results = run_rows(outputs.folder, rows, seeds, run) | {"initialised": starts}
    names = dict.fromkeys(score for runs in results.values() for scores in runs for score in scores)
    headings = {n: n.replace("_", " ") for n in names if "equivariance_error_" not in n}
    title = f"{name}: {preset} preset"
    return summarise_seeds(outputs, title, results, headings, {}, downwards=True)


def _grid(path: Path) -> Path:
    if generator_kind(path) == "grid":
        return path
    files = [path] if path.is_file() else [path / n for n in list_files(path, ARRAY_SUFFIXES)]
    named = [file for file in files if "shapes" in file.name.lower()] if files[1:] else files
    if not named or generator_kind(named[0]) != "grid":
        raise InputError(f"--data: {path} is no factor grid, and holds no file like 3dshapes.h5.")
    return named[0]
