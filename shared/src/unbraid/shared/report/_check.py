"""The page of `check`, which shows what was read and trains nothing."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from unbraid.shared.config import TrainConfig
from unbraid.shared.errors import reporting_warnings
from unbraid.shared.outputs import Outputs
from unbraid.shared.progress import log
from unbraid.shared.report._page import Report, Table
from unbraid.shared.training import Plan, output_folder

SAMPLES_SHOWN = 12
_MOST_NOTES = 50


class Summary(NamedTuple):
    """What was read: the `facts`, and the `notes` that were given as warnings meanwhile."""

    facts: list[str]
    notes: list[str]

    @property
    def lines(self) -> list[str]:
        """Both, with a long list of notes cut short."""
        lines = [*self.facts, *self.notes[:_MOST_NOTES]]
        if len(self.notes) > _MOST_NOTES:
            lines.append(f"And {len(self.notes) - _MOST_NOTES} more warnings.")
        return lines

    def announce(self, plan: object) -> None:
        """Say the facts, and how training is about to go."""
        log.info("\n".join([*self.facts, f"Training with {plan}."]))


class Checked(NamedTuple):
    """What `check` found.

    Attributes:
        summary: A line each on the samples, their parts and sizes, and on what was left out.
        report: The page.
    """

    summary: list[str]
    report: Path


class Prepared(Protocol):
    """What a method's `train` has read, before it trains."""

    @property
    def summary(self) -> Summary:
        """What was read, in words."""

    def add_samples(self, page: Report) -> None:
        """Show some samples, as the model will see them."""


@dataclass(frozen=True)
class Checker:
    """One method's `check`, from the two steps that its `train` begins with."""

    plan: Callable[[Any, Any, dict[str, Any]], Plan[Any]]
    prepare: Callable[[Any, Plan[Any]], Prepared]

    @reporting_warnings()
    def check(
        self,
        data: Any,
        out: str | os.PathLike[str],
        *,
        preset: str | TrainConfig | None = None,
        **settings: Any,
    ) -> Checked:
        """Read `data` as `train` would, and show what the model would see. Nothing is trained.

        Args:
            data: As for `train`.
            out: A folder for `report.html`. A run may be trained into it afterwards.
            preset: As for `train`.
            **settings: As for `train`.

        Returns:
            The summary, and the page's path.
        """
        plan = self.plan(out, preset, settings)
        plan.trains, overwrite = False, plan.config.overwrite
        if (plan.path / "config.json").exists():
            outputs = Outputs(plan.path, ["check.html"], overwrite).check()
        else:
            outputs = output_folder(plan.path, "check", overwrite, ["report.html"])
        prepared = self.prepare(data, plan)
        lines = [*prepared.summary.lines, f"It would train with {plan}."]
        page = Report("What was read", "Nothing has been trained.")
        page.table("Summary", Table([], [[line] for line in lines]))
        prepared.add_samples(page)
        page.publish(outputs)
        return Checked(lines, outputs.path)
