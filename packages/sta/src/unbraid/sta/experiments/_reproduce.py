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
from unbraid.sta.training import train

_Rows = dict[str, dict[str, Any]]

_PRESETS = {
    "mnist": {"cpu": "digits-cpu", "paper": "mnist"},
    "shapes3d": {"cpu": "grid-cpu", "paper": "shapes3d"},
}
_RIVAL_AXES = 10  # the matching picks the best of these for each true motion
_MAIN: _Rows = {"model": {"coefficients": "sparse"}}
_BASELINES: _Rows = {kind: {"coefficients": kind} for kind in ("dense", "supervised")}
_RIVALS: _Rows = {
    rival: {"rival": rival, "coefficients": "dense", "linear_start": False}
    for rival in ("beta-vae", "factor-vae", "slow-vae")
}
_STUDIES = {
    "main": _MAIN,
    "baselines": _BASELINES,
    "rivals": _RIVALS,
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
    preset: str = "cpu",
    **settings: Any,
) -> Table:
    """Run one of the paper's experiments. The same call again goes on where it stopped.

    Args:
        name: `mnist` or `shapes3d`.
        out: A folder for the runs, `metrics.json` and `report.html`.
        data: The folder of the data set.
        study: Which rows to train.
        seeds: One run is trained from each.
        preset: The budget: `cpu` or `paper`.
        **settings: Fields of the config that replace the preset's.

    Returns:
        The table of scores.
    """
    base = choose("--preset", preset, choose("NAME", name, _PRESETS))
    rows = choose("--study", study, _STUDIES)
    check_seeds(PRESETS[base], seeds, settings, ["coefficients", "rival"])
    jitter = PRESETS[base].replace(**settings).digit_jitter
    used, test = _digits(data, jitter) if name == "mnist" else (_grid(existing(data)),) * 2
    outputs = output_folder(out, f"{name} {preset}", settings.get("overwrite", False))

    def run(row: str, seed: int, place: Path) -> dict[str, float]:
        chosen = rows[row] | settings
        if "rival" in chosen:
            config = PRESETS[base].replace(**settings)
            chosen |= rows[row] | {"fields": min(_RIVAL_AXES, config.latent)}
        model = train(used, place, preset=base, seed=seed, **chosen)
        scored = model.evaluation if used is test else None
        scored = scored or evaluate(model, test, place / "test", overwrite=outputs.overwrite)
        return scored.scores["model"]

    results = run_rows(outputs.folder, rows, seeds, run)
    names = dict.fromkeys(score for runs in results.values() for scores in runs for score in scores)
    headings = {n: n.replace("_", " ") for n in names if "equivariance_error_" not in n}
    title = f"{name}: {preset} preset"
    return summarise_seeds(outputs, title, results, headings, {}, downwards=True)


def _digits(data: str | os.PathLike[str], jitter: float) -> tuple[Any, Any]:
    parts = read_mnist(data)
    origin = f"MNIST in {data}"
    return MovingDigits(parts.train.images, origin, jitter), MovingDigits(parts.test.images, origin)


def _grid(path: Path) -> Path:
    if generator_kind(path) == "grid":
        return path
    files = [path] if path.is_file() else [path / n for n in list_files(path, ARRAY_SUFFIXES)]
    named = [file for file in files if "shapes" in file.name.lower()] if files[1:] else files
    if not named or generator_kind(named[0]) != "grid":
        raise InputError(f"--data: {path} is no factor grid, and holds no file like 3dshapes.h5.")
    return named[0]
