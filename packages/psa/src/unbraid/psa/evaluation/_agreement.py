"""The result of `compare`, and its report."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from unbraid.psa.recipes.base import TRUTH, PairScores, Trained
from unbraid.shared.data import CheckedImages, ImageSet, Resize, evenly_spaced
from unbraid.shared.discovery import Parse
from unbraid.shared.outputs import Outputs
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

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CSV_NAME = "comparison.csv"

_HEADINGS = {
    "smcc": "SMCC",
    "chance": "chance",
    "r2": "R²",
    "sis": "SIS",
    "latent_matching": "latent matching",
}
_EXAMPLES = 6
_LARGEST_EXAMPLE = (256, 256)


@dataclass(frozen=True)
class Comparison:
    """How well some runs agree."""

    pairs: PairScores
    """The scores of two independent runs, or of the true factors and a run."""
    initial_pairs: PairScores
    """Those of the same two runs before their first gradient steps."""
    dependent: dict[tuple[str, str], str]
    """The pairs that are no independent trainings and have no score, each with the reason."""
    contrast: dict[str, float]
    """Each run's compositional contrast, where its decoder is small enough to differentiate."""
    images: int
    """How many images were used."""

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        """`between_runs`, `initialised` and `true_factors`: each score's mean, and `NAME_std`."""
        rows = {
            "between_runs": [scores for pair, scores in self.pairs.items() if TRUTH not in pair],
            "initialised": list(self.initial_pairs.values()),
            "true_factors": [scores for pair, scores in self.pairs.items() if TRUTH in pair],
        }
        return {row: mean_scores(pairs, _HEADINGS) for row, pairs in rows.items() if pairs}

    def table(self) -> Table:
        """The means and spreads."""
        rows = {row.replace("_", " "): scores for row, scores in self.scores.items()}
        caption = f"{self.images} images; mean and standard deviation over pairs."
        if any("chance" in scores for scores in rows.values()):
            caption += " Chance is SMCC with the images paired at random."
        if self.initial_pairs:
            caption += " `initialised` is between the runs before their first gradient steps."
        return score_table(rows, _HEADINGS, caption)


def write_comparison(
    outputs: Outputs, result: Comparison, models: Mapping[str, Trained], checked: CheckedImages
) -> None:
    """Write the table of pairs, the mean scores and the report."""
    report = Report(f"PSA: {len(models)} runs compared", f"On {checked.images.origin}.")
    by_name = {" and ".join(pair): scores for pair, scores in result.pairs.items()}
    contrast = {name: {"contrast": value} for name, value in result.contrast.items()}
    _add_masks(report, models, checked.images)
    report.figure("Agreement", _plot(by_name))
    report.table("Scores", result.table())
    report.table("Each pair", score_table(by_name, _HEADINGS), folded=True)
    if contrast:
        note = "The mean over a few images. It is 0 if no pixel depends on two slots."
        table = score_table(contrast, {"contrast": "contrast"}, note)
        report.table("Compositional contrast", table)
    add_skipped(report, checked.skipped)
    report.publish(outputs, result.scores | contrast, {CSV_NAME: _pair_rows(result)})


def _pair_rows(result: Comparison) -> tuple[list[str], list[list[object]]]:
    """The header and the rows of the CSV file."""
    names = list(next(iter(result.pairs.values())))
    rows: list[list[object]] = []
    for pair, scores in result.pairs.items():
        rows.append([*pair, *(round(scores[name], 4) for name in names), ""])
    for pair, reason in result.dependent.items():
        rows.append([*pair, *("" for _ in names), f"not independent: {reason}"])
    return ["first", "second", *names, "reason"], rows


def _add_masks(report: Report, models: Mapping[str, Trained], images: ImageSet) -> None:
    rows = []
    for index in evenly_spaced(len(images), _EXAMPLES):
        picture = to_picture(images.pixels(index))
        picture.thumbnail(_LARGEST_EXAMPLE)
        pixels = Resize(picture.height, picture.width)(images.pixels(index))
        masks = []
        for model in models.values():
            inputs = model.cache.get(images, index, model.view)
            masks.append(paint_labels(Parse(model, inputs, pixels).labels))
        rows.append((images.name(index), [picture, *masks]))
    report.gallery("Masks", ["image", *models], rows, "Colours need not agree; shapes should.")


def _plot(pairs: Mapping[str, Mapping[str, float]]) -> "Figure":
    """A line for each pair, with its SMCC and chance, or its latent matching score."""
    figure, (panel,) = new_figure(1, height=1.2 + 0.25 * len(pairs))
    figure.set_figwidth(7.6)
    has_slots = "smcc" in next(iter(pairs.values()))
    styles = {"smcc": "C0o", "chance": "C1|"} if has_slots else {"latent_matching": "C0o"}
    for name, style in styles.items():
        values = [scores[name] for scores in pairs.values()]
        panel.plot(values, list(pairs), style, label=_HEADINGS[name])
    panel.set_xlim(0, 1.02 if has_slots else 102)
    figure.legend(frameon=False, loc="outside upper right", ncols=2)
    return figure
