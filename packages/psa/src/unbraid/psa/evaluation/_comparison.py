"""Whether separate runs find the same slots, and whether those are the true factors."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from unbraid.psa.data import selected
from unbraid.psa.inference import load
from unbraid.psa.recipes import recipe_of
from unbraid.psa.recipes.base import TRUTH, Trained
from unbraid.shared.data import ImageSet, Resize, check_images, evenly_spaced, open_images
from unbraid.shared.discovery import Parse
from unbraid.shared.errors import InputError, Limits, warn
from unbraid.shared.outputs import Outputs
from unbraid.shared.progress import log
from unbraid.shared.report import (
    Report,
    Table,
    add_skipped,
    mean_scores,
    new_figure,
    paint_labels,
    score_table,
    to_picture,
)
from unbraid.shared.training import RESULTS, output_folder

Scores = dict[str, float]

_HEADINGS = {
    "smcc": "SMCC",
    "chance": "chance",
    "r2": "R²",
    "sis": "SIS",
    "latent_matching": "latent matching",
}
_EXAMPLES = 6
_CLEAR_LEAD = 0.1


@dataclass(frozen=True)
class Comparison:
    """How well some runs agree."""

    scores: dict[str, Scores]
    """`between_runs` and `true_factors`: each score's mean over pairs, and `NAME_std`."""
    pairs: dict[tuple[str, str], Scores]
    """The scores of two runs, or of the true factors and a run."""
    contrast: dict[str, float]
    """Each run's compositional contrast, where its decoder is small enough to differentiate."""
    images: int

    def table(self) -> Table:
        """The means and spreads."""
        rows = {row.replace("_", " "): scores for row, scores in self.scores.items()}
        caption = f"{self.images} images; mean and standard deviation over pairs."
        if any("chance" in scores for scores in rows.values()):
            caption += " Chance is SMCC with the images paired at random."
        return score_table(rows, _HEADINGS, caption)


def compare(
    runs: Sequence[Trained | str | os.PathLike[str]],
    data: Any,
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
    config = next(iter(models.values())).config
    images = open_images(
        data,
        "eval",
        split=split,
        background_labels=config.background_labels,
        limits=Limits(max_pixels=max_pixels, max_annotation_mb=max_annotation_mb),
        brightness=next(iter(models.values())).brightness,
    )
    images = selected(images, config)
    chosen = evenly_spaced(len(images), max_images)
    checked = check_images(images.subset(chosen), skip_bad=skip_bad, masks=images.has_truth)
    images, names = checked.images, [*RESULTS, "comparison.csv"]
    outputs = None if out is None else output_folder(out, "compare", overwrite, names)

    compare_all = recipe_of(config).compare
    if any(recipe_of(model.config).compare is not compare_all for model in models.values()):
        raise InputError("Runs with blocks and runs with slots have no score in common.")
    pairs = compare_all(models, images)
    if not pairs:
        raise InputError(f"{images.origin} has no true factors to use, so give two or more runs.")
    rows = {
        "between_runs": [scores for (first, _), scores in pairs.items() if first != TRUTH],
        "true_factors": [scores for (first, _), scores in pairs.items() if first == TRUTH],
    }
    contrast = {name: model.contrast(images) for name, model in models.items()}
    result = Comparison(
        {row: mean_scores(found, _HEADINGS) for row, found in rows.items() if found},
        pairs,
        {name: value for name, value in contrast.items() if value is not None},
        len(images),
    )
    if outputs is not None:
        _write(outputs, result, models, images, checked.skipped)
    return result


def _open(runs: Sequence[Trained | str | os.PathLike[str]], device: str) -> dict[str, Trained]:
    models: list[Trained] = []
    for run in [runs] if isinstance(runs, str | os.PathLike) else runs:
        if isinstance(run, Trained):
            models.append(run)
        else:
            path = Path(run).expanduser()
            inside = [] if (path / "config.json").exists() else sorted(path.glob("*/config.json"))
            models += [load(place, device=device) for place in [f.parent for f in inside] or [path]]
    paths = [model.run.path.resolve() for model in models]
    if not paths or len(set(paths)) < len(paths):
        raise InputError("Give one or more runs, each once.")
    if len({model.run.record["seed"] for model in models}) < len(models):
        warn("Some of these runs have the same seed, so they are not independent trainings.")
    common = os.path.commonpath([path.parent for path in paths])
    return {p.relative_to(common).as_posix(): model for p, model in zip(paths, models, strict=True)}


def _write(
    outputs: Outputs,
    result: Comparison,
    models: Mapping[str, Trained],
    images: ImageSet,
    skipped: Sequence[str],
) -> None:
    names = list(next(iter(result.pairs.values())))
    rows = [[*pair, *(round(s[name], 4) for name in names)] for pair, s in result.pairs.items()]
    tables = {"comparison.csv": (["first", "second", *names], rows)}
    contrast = {name: {"contrast": value} for name, value in result.contrast.items()}

    report = Report(f"PSA: {len(models)} runs compared", f"On {images.origin}.")
    for row, scores in result.scores.items():
        if "smcc" in scores and scores["smcc"] < scores["chance"] + _CLEAR_LEAD:
            report.warnings.append(f"SMCC for `{row}` is hardly above chance: it shows nothing.")
            log.warning(report.warnings[-1])
    gallery = []
    for index in evenly_spaced(len(images), _EXAMPLES):
        picture = to_picture(images.pixels(index))
        picture.thumbnail((256, 256))
        pixels = Resize(picture.height, picture.width)(images.pixels(index))
        parses = (Parse(m, m.cache.get(images, index, m.view), pixels) for m in models.values())
        masks = [paint_labels(parse.labels) for parse in parses]
        gallery.append((images.name(index), [picture, *masks]))
    report.gallery("Masks", ["image", *models], gallery, "Colours need not agree; shapes should.")

    lines = {" and ".join(pair): scores for pair, scores in result.pairs.items()}
    figure, (panel,) = new_figure(1, height=1.2 + 0.25 * len(lines))
    figure.set_figwidth(7.6)
    for name, style in zip(names[:2], ("C0o", "C1|"), strict=False):
        panel.plot([s[name] for s in lines.values()], list(lines), style, label=_HEADINGS[name])
    panel.set_xlim(0, 1.02 if "smcc" in names else 102)
    figure.legend(frameon=False, loc="outside upper right", ncols=2)
    report.figure("Agreement", figure)
    report.table("Scores", result.table())
    report.table("Each pair", score_table(lines, _HEADINGS), folded=True)
    if contrast:
        note = "The mean over a few images. It is 0 if no pixel depends on two slots."
        report.table(
            "Compositional contrast", score_table(contrast, {"contrast": "contrast"}, note)
        )
    add_skipped(report, skipped)
    report.publish(outputs, result.scores | contrast, tables)
