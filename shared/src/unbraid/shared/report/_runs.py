"""The part of a report that every method has."""

from collections.abc import Sequence

from unbraid.shared.config import flag
from unbraid.shared.report._figures import curves
from unbraid.shared.report._page import Report, Table
from unbraid.shared.training import Run


def add_run(report: Report, run: Run, skipped: Sequence[str] = ()) -> None:
    """Add a run's curves and settings, the files left out, and a warning if it stopped early."""
    settings = run.record["settings"]
    if run.step < settings["steps"]:
        report.warnings.append(
            f"Training stopped at step {run.step} of {settings['steps']}. "
            "Run the same command again to go on."
        )
    if history := run.history():
        report.figure("Training", curves(history))
    if summary := run.record.get("summary"):
        report.table("What was read for training", Table([], [[line] for line in summary]))
    add_skipped(report, skipped)
    rows = [[flag(name), str(value)] for name, value in settings.items()]
    report.table("Settings", Table(["flag", "value"], rows), folded=True)


def add_skipped(report: Report, skipped: Sequence[str]) -> None:
    """List the files that were left out, if any."""
    if skipped:
        report.warnings.append(f"{len(skipped)} file(s) could not be read; they are listed below.")
        report.table("Skipped files", Table(["reason"], [[reason] for reason in skipped]))
