"""What an evaluation has found, as tables, pictures and warnings."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from PIL import Image
from torch import Tensor

from unbraid.shared.discovery.scoring import _detection
from unbraid.shared.discovery.scoring._stability import Verdict, add_verdicts
from unbraid.shared.metrics import SegmentationProtocol
from unbraid.shared.report import Report, Table, score_table

CODA_SIDE = 512
_CROWDED_SHARE = 0.05
_LEAST_GAIN, _UNCHANGED = 0.01, 0.9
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
        objects = score_table(self.scores, _detection.HEADINGS, _detection.CAPTION)
        tables = {"Segmentation": self.table(), "Objects": objects, **self._others}
        if self.detects:
            tables = {"Objects": objects} | tables
        return {title: table for title, table in tables.items() if table.rows}

    def table(self) -> Table:
        """The scores of the masks, and how they were taken."""
        frame = "whole frame" if self.protocol == "standard" else f"{CODA_SIDE} px centre crop"
        caption = (
            f"{self.images} images, {self.num_slots} slots, {self.protocol} protocol, {frame}. "
            f"Scored: {self.origin}."
        )
        if self.without_objects:
            caption += f" Images with no object: {self.without_objects}"
            caption += " (skipped)." if self.protocol == "standard" else "."
        return score_table(self.scores, _HEADINGS, caption)

    @property
    def warnings(self) -> list[str]:
        """What looks wrong, in plain words."""
        found = []
        if not self.detects and self.num_slots > 1 and self.slots_in_use < 1.5:
            found.append(
                "The slots have collapsed: one of them takes nearly all of each image. "
                "Train for longer, or with another seed."
            )
        if not self.detects and self.crowded > _CROWDED_SHARE * self.images:
            found.append(
                f"{self.crowded} of {self.images} images have more objects than the "
                f"{self.num_slots} slots, so some cannot be found. Raise --num-slots for those."
            )
        model = self.scores.get("model", {})
        names = [
            name for name in (("ap50",) if self.detects else ("fg_ari", "mbo")) if name in model
        ]
        start = self.scores.get("initialised", {})
        if names and all(start.get(n, -1) + _LEAST_GAIN > model[n] for n in names):
            pairs = (
                f"{(_HEADINGS | _detection.HEADINGS)[n]} {start[n]:.3f}, now {model[n]:.3f}"
                for n in names
            )
            found.append(
                "Training adds nothing to the masks. Before its first gradient step, the model "
                f"had {'; '.join(pairs)}."
            )
        elif not (names or self.detects) and self.start_agreement > _UNCHANGED:
            found.append(
                "Training adds next to nothing to the masks: they are those that the model gave "
                f"before its first gradient step (adjusted Rand index {self.start_agreement:.2f})."
            )
        for row, scores in self.scores.items():
            if (
                row not in {"model", "initialised"}
                and names
                and all(scores.get(n, -1) >= model[n] for n in names)
            ):
                found.append(f"The model does no better than the `{row}` baseline.")
        return found

    def add_pictures(self, report: Report, note: str = "") -> None:
        """Show each example beside its true masks, the model's and the baselines'."""
        if self.verdicts:
            report.warnings += add_verdicts(report, self.verdicts)
        header = ["image", *self.examples[0].pictures]
        rows = [(e.name, [e.image, *e.pictures.values()]) for e in self.examples]
        report.gallery("Masks", header, rows, f"{note} The images are evenly spaced, not chosen.")
