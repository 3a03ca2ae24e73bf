"""The part of a report that every method has."""

from collections.abc import Sequence

from unbraid.shared.config import flag
from unbraid.shared.report._figures import curves
from unbraid.shared.report._page import Report, Table
from unbraid.shared.training import Run

_STATED = ("steps", "seed", "recipe")  # the sentence gives these whether or not they were typed


def add_run(report: Report, run: Run, skipped: Sequence[str] = ()) -> None:
    """Add a run's curves and settings, the files left out, and a warning if it stopped early."""
    settings = run.record["settings"]
    if 0 < run.step < settings["steps"]:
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
    report.settings = settings_sentence(run)


def settings_sentence(run: Run) -> str:
    """How a run was trained, for a paragraph of methods: its preset and what departed from it."""
    record = run.record
    settings = record["settings"]
    sentence = f"The model was fitted with `{record['method']} train`"
    if "recipe" in settings:
        sentence += f" (recipe {settings['recipe']})"
    sentence += f" for {run.step:,} steps from the seed {settings['seed']}"
    if not record.get("preset"):
        sentence += ", with the settings that are listed in this report"
    else:
        sentence += f", with the preset {record['preset']}"
    changed = [name for name in record["given"] if name in settings and name not in _STATED]
    if changed:
        flags = (f"{flag(name)} {_as_typed(settings[name])}" for name in changed)
        sentence += f" and {', '.join(flags)}"
    if trained_with := record.get("versions", {}).get("unbraid-shared"):
        sentence += f", in Unbraid {trained_with}"
    return f"{sentence}."


def _as_typed(value: object) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


def add_skipped(report: Report, skipped: Sequence[str]) -> None:
    """List the files that were left out, if any."""
    if skipped:
        report.warnings.append(f"{len(skipped)} file(s) could not be read; they are listed below.")
        report.table("Skipped files", Table(["reason"], [[reason] for reason in skipped]))
