"""The page of `check`, which shows what was read and trains nothing."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from unbraid.shared.outputs import Outputs
from unbraid.shared.progress import log
from unbraid.shared.report._page import Report, Table
from unbraid.shared.training import output_folder

SAMPLES_SHOWN = 12
_MOST_NOTES = 50


class Summary(NamedTuple):
    """What was read: the `facts`, and the `notes` that were given as warnings meanwhile."""

    facts: list[str]
    notes: list[str]

    @property
    def lines(self) -> list[str]:
        """Both, with a long list of notes cut short."""
        more = len(self.notes[_MOST_NOTES:])
        return [
            *self.facts,
            *self.notes[:_MOST_NOTES],
            *[f"And {more} more warnings."] * (more > 0),
        ]

    def announce(self, plan: object) -> None:
        """Say the facts, and how training is about to go."""
        log.info("\n".join([*self.facts, f"Training with {plan}."]))

    def planned(self, plan: object) -> list[str]:
        """The lines, and how training would go."""
        return [*self.lines, f"It would train with {plan}."]


class Checked(NamedTuple):
    """What `check` found.

    Attributes:
        summary: A line each on the samples, their parts and sizes, and on what was left out.
        report: The page.
    """

    summary: list[str]
    report: Path


def check_outputs(out: str | os.PathLike[str], overwrite: bool) -> Outputs:
    """Claim `report.html` in `out`; or `check.html`, if that is a run's folder."""
    if ((folder := Path(out).expanduser()) / "config.json").exists():
        return Outputs(folder, ["check.html"], overwrite).check()
    return output_folder(folder, "check", overwrite, ["report.html"])


def check_page(
    outputs: Outputs, summary: list[str], add_samples: Callable[[Report], None]
) -> Checked:
    """Write the page."""
    report = Report("What was read", "Nothing has been trained.")
    report.table("Summary", Table([], [[line] for line in summary]))
    add_samples(report)
    report.publish(outputs)
    return Checked(summary, outputs.path)
