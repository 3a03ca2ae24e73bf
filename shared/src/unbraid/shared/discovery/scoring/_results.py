"""What an evaluation has found, as tables, pictures and warnings."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from PIL import Image
from torch import Tensor

from unbraid.shared.discovery.scoring import _detection
from unbraid.shared.discovery.scoring._trust import Verdict, add_verdicts
from unbraid.shared.metrics import SegmentationProtocol
from unbraid.shared.report import Report, Table, score_table

CODA_SIDE = 512
"""The side of the centre crop that CODA's authors score."""

# With fewer slots in use on average, one slot has nearly every image to itself.
_COLLAPSED = 1.5
# The share of images with more objects than slots that is worth a warning.
_CROWDED_SHARE = 0.05
# A smaller gain in a score is within what another seed would give.
_LEAST_GAIN = 0.01
# Above this adjusted Rand index, two segmentations look the same.
_UNCHANGED = 0.9
_HEADINGS = {
    "fg_ari": "FG-ARI",
    "mbo": "mBO",
    "segments": "segments",
    "miou": "mIoU",
    "mbo_class": "class mBO",
    "miou_class": "class mIoU",
}


class Example(NamedTuple):
    """One image, kept for the report."""

    name: str
    image: Image.Image
    inputs: Tensor
    pictures: Mapping[str, Image.Image]
    """The truth and each row's masks."""


@dataclass(frozen=True)
class Evaluation:
    """How a model and its baselines did."""

    scores: dict[str, dict[str, float]]
    """Row, then score, to the mean over images. It is what `metrics.json` holds."""
    protocol: SegmentationProtocol
    num_slots: int
    """0 for a model that finds objects without slots."""
    images: int
    without_objects: int
    """Images with no true object, which the protocol may skip."""
    slots_in_use: float
    """The mean number of slots that win at least 1% of an image."""
    examples: list[Example]
    start_agreement: float = 0.0
    """The mean adjusted Rand index between the model's masks and those of `initialised`."""
    crowded: int = 0
    """Images with more true objects than there are slots."""
    verdicts: list[Verdict] = dataclasses.field(default_factory=list)
    """Without true masks: how far those of some images can be trusted."""
    origin: str = "the data"
    """The file, folder or part that was scored."""
    detects: bool = False
    """Whether the model finds its objects apart from its slots, so that those are what count."""
    _others: dict[str, Table] = dataclasses.field(default_factory=dict, init=False, repr=False)

    def add(
        self,
        title: str,
        scores: Mapping[str, Mapping[str, float]],
        headings: Mapping[str, str],
        caption: str,
    ) -> None:
        """Take in scores of another kind, which get a table of their own."""
        for row, more in scores.items():
            self.scores.setdefault(row, {}).update(more)
        self._others[title] = score_table(scores, headings, caption)

    def tables(self) -> dict[str, Table]:
        """A table for each kind of score that was taken, by title."""
        objects = score_table(self.scores, _detection.OBJECT_HEADINGS, _detection.CAPTION)
        tables = {"Segmentation": self.table(), "Objects": objects, **self._others}
        if self.detects:
            tables = {"Objects": objects} | tables
        return {title: table for title, table in tables.items() if table.rows}

    def table(self) -> Table:
        """The scores of the masks, and how they were taken."""
        frame = "whole frame" if self.protocol == "standard" else f"{CODA_SIDE} px centre crop"
        masks = f"{self.num_slots} slots" if self.num_slots else "the objects on one background"
        caption = (
            f"{self.images} images, {masks}, {self.protocol} protocol, {frame}. "
            f"Scored: {self.origin}."
        )
        if self.without_objects:
            caption += f" Images with no object: {self.without_objects}"
            caption += " (skipped)." if self.protocol == "standard" else "."
        return score_table(self.scores, _HEADINGS, caption)

    @property
    def warnings(self) -> list[str]:
        """What looks wrong, in plain words."""
        return [*self._slot_warnings(), *self._training_warnings(), *self._baseline_warnings()]

    @property
    def _main_scores(self) -> dict[str, float]:
        """The model's scores that decide whether it beats another row."""
        model = self.scores.get("model", {})
        names = ("ap50",) if self.detects else ("fg_ari", "mbo")
        return {name: model[name] for name in names if name in model}

    def _slot_warnings(self) -> list[str]:
        if self.detects:
            return []
        found = []
        if self.num_slots > 1 and self.slots_in_use < _COLLAPSED:
            found.append(
                "The slots have collapsed: one of them takes nearly all of each image. "
                "Train for longer, or with another seed."
            )
        if self.crowded > _CROWDED_SHARE * self.images:
            found.append(
                f"{self.crowded} of {self.images} images have more objects than the "
                f"{self.num_slots} slots, so some cannot be found. Raise --num-slots for those."
            )
        return found

    def _training_warnings(self) -> list[str]:
        model = self._main_scores
        start = self.scores.get("initialised", {})
        if model and all(start.get(name, -1) + _LEAST_GAIN > model[name] for name in model):
            headings = _HEADINGS | _detection.OBJECT_HEADINGS
            changes = [
                f"{headings[name]} {start[name]:.3f}, now {model[name]:.3f}" for name in model
            ]
            return [
                "Training adds nothing to the masks. Before its first gradient step, the model "
                f"had {'; '.join(changes)}."
            ]
        if not model and not self.detects and self.start_agreement > _UNCHANGED:
            return [
                "Training adds next to nothing to the masks: they are those that the model gave "
                f"before its first gradient step (adjusted Rand index {self.start_agreement:.2f})."
            ]
        return []

    def _baseline_warnings(self) -> list[str]:
        model = self._main_scores
        found = []
        for row, scores in self.scores.items():
            is_baseline = row not in {"model", "initialised"}
            if is_baseline and model and all(scores.get(name, -1) >= model[name] for name in model):
                found.append(f"The model does no better than the `{row}` baseline.")
        return found

    def add_pictures(self, report: Report, note: str = "") -> None:
        """Show each example beside its true masks, the model's and the baselines'."""
        if self.verdicts:
            report.warnings += add_verdicts(report, self.verdicts)
        header = ["image", *self.examples[0].pictures]
        rows = [(each.name, [each.image, *each.pictures.values()]) for each in self.examples]
        report.gallery("Masks", header, rows, f"{note} The images are evenly spaced, not chosen.")
