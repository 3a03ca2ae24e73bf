"""Whether separate runs find the same slots, and whether those are the true factors."""

import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from unbraid.psa.data import ImageData, selected
from unbraid.psa.evaluation._agreement import CSV_NAME, Comparison, write_comparison
from unbraid.psa.evaluation._independence import dependent_pairs
from unbraid.psa.inference import load
from unbraid.psa.recipes import recipe_of
from unbraid.psa.recipes.base import TRUTH, PairScores, Trained
from unbraid.shared.data import ImageSet, check_images, evenly_spaced, open_images
from unbraid.shared.discovery import Detector
from unbraid.shared.errors import InputError, Limits, reporting_warnings, warn
from unbraid.shared.training import RESULTS, output_folder

_CLEAR_LEAD = 0.1  # of SMCC over its chance; pairs of seeds differ by about half of this


@reporting_warnings()
def compare(
    runs: Sequence[Trained | str | os.PathLike[str]],
    data: ImageData,
    out: str | os.PathLike[str] | None = None,
    *,
    max_images: int = 1000,
    device: str = "auto",
    split: str | None = None,
    skip_bad: bool = False,
    max_pixels: int = Limits.max_pixels,
    max_annotation_mb: int = Limits.max_annotation_mb,
    overwrite: bool = False,
) -> Comparison:
    """Compare every two of `runs`, and each with the true factors if `data` has them.

    Two runs of one seed, or a run and its copy, agree whether or not the model is identifiable.
    Such a pair gets no score.

    Args:
        runs: Models or their folders. A folder of runs, such as `train_seeds` makes, stands for all
            of them.
        data: A path in a known layout, an array or tensor of images, or a torch data set.
        out: A folder for `comparison.csv`, `metrics.json` and `report.html`.
        max_images: Use at most this many, evenly spaced.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        split: A part of the data, by name.
        skip_bad: Go on without files that cannot be read.
        max_pixels: Refuse an image with more pixels than this.
        max_annotation_mb: Refuse a file of annotations of more megabytes than this.
        overwrite: Replace files that have been changed, or that Unbraid did not write.

    Returns:
        The scores of each pair, and their means.
    """
    if max_images < 2:
        raise InputError(f"--max-images cannot be {max_images}: it should be at least 2.")
    models = _open(runs, device)
    first = next(iter(models.values()))
    images = open_images(
        data,
        "eval",
        split=split,
        background_labels=first.config.background_labels,
        limits=Limits(max_pixels=max_pixels, max_annotation_mb=max_annotation_mb),
        reading=first.reading,
    )
    images = selected(images, first.config)
    chosen = images.subset(evenly_spaced(len(images), max_images))
    checked = check_images(chosen, skip_bad=skip_bad, masks=images.has_truth)
    outputs = (
        None if out is None else output_folder(out, "compare", overwrite, [*RESULTS, CSV_NAME])
    )
    result = _compare(models, checked.images)
    if outputs is not None:
        write_comparison(outputs, result, models, checked)
    return result


def _open(runs: Sequence[Trained | str | os.PathLike[str]], device: str) -> dict[str, Trained]:
    """The models, each under the part of its path that tells it from the others."""
    opened: list[Detector] = []
    for run in [runs] if isinstance(runs, str | os.PathLike) else runs:
        if isinstance(run, Detector):
            opened.append(run)
        else:
            opened += [load(folder, device=device) for folder in _run_folders(Path(run))]
    models = [model for model in opened if isinstance(model, Trained)]
    if len(models) < len(opened):
        raise InputError(
            "Runs of the recipe objects train no slots, so there is nothing to compare. Score each "
            "with `psa eval`, or train with --preset photos-paste-cpu."
        )
    paths = [model.run.path.resolve() for model in models]
    if not paths or len(set(paths)) < len(paths):
        raise InputError("Give one or more runs, each once.")
    if len({recipe_of(model.config).compare for model in models}) > 1:
        raise InputError("Runs with blocks and runs with slots have no score in common.")
    common = os.path.commonpath([path.parent for path in paths])
    names = [path.relative_to(common).as_posix() for path in paths]
    return dict(zip(names, models, strict=True))


def _run_folders(path: Path) -> list[Path]:
    """The runs in a folder of runs, or else the path itself."""
    path = path.expanduser()
    if (path / "config.json").exists():
        return [path]
    return [file.parent for file in sorted(path.glob("*/config.json"))] or [path]


def _compare(models: Mapping[str, Trained], images: ImageSet) -> Comparison:
    dependent = dependent_pairs(models)
    problems = [
        f"{first} and {second} are not independent trainings: {reason}."
        for (first, second), reason in dependent.items()
    ]
    independent = [pair for pair in itertools.combinations(models, 2) if pair not in dependent]
    with_truth = [(TRUTH, name) for name in models]
    pairs = _scores(models, images, independent + with_truth)
    if not pairs and problems:
        raise InputError(f"{problems[0]} Train runs to compare with `psa train --seeds 0 1 2`.")
    if not pairs:
        raise InputError(f"{images.origin} has no true factors to use, so give two or more runs.")

    contrast = {name: model.contrast(images) for name, model in models.items()}
    result = Comparison(
        pairs=pairs,
        initial_pairs=_initial_scores(models, images, independent),
        dependent=dependent,
        contrast={name: value for name, value in contrast.items() if value is not None},
        images=len(images),
    )
    for problem in problems:
        warn(f"{problem} That pair has no score.")
    for row in ("between_runs", "true_factors"):
        scores = result.scores.get(row, {})
        if "smcc" in scores and scores["smcc"] < scores["chance"] + _CLEAR_LEAD:
            warn(f"SMCC for `{row}` is hardly above chance: it shows nothing.")
    return result


def _scores(
    models: Mapping[str, Trained], images: ImageSet, pairs: Sequence[tuple[str, str]]
) -> PairScores:
    recipe = recipe_of(next(iter(models.values())).config)
    return recipe.compare(models, images, pairs)


def _initial_scores(
    models: Mapping[str, Trained], images: ImageSet, pairs: Sequence[tuple[str, str]]
) -> PairScores:
    """How well the runs agreed before their first gradient steps, where they kept those weights."""
    starts = {name: model.initialised() for name, model in models.items()}
    known = {name: start for name, start in starts.items() if start is not None}
    pairs = [(first, second) for first, second in pairs if first in known and second in known]
    if not pairs:
        return {}
    try:
        return _scores(known, images, pairs)
    except InputError:  # pruning leaves an untrained model too few slots to score
        return {}
