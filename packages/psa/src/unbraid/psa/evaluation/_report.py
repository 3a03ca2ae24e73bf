"""The report of a run, after training or evaluation."""

from collections.abc import Sequence

from unbraid.psa.recipes import recipe_of
from unbraid.psa.recipes.base import Trained
from unbraid.psa.recipes.objects._inference import TrainedObjects
from unbraid.shared import discovery
from unbraid.shared.data import ImageSet
from unbraid.shared.discovery import Evaluation
from unbraid.shared.outputs import Outputs
from unbraid.shared.processes import on_main
from unbraid.shared.progress import log
from unbraid.shared.report import Report, add_run


@on_main
def write_training_report(
    model: Trained | TrainedObjects, images: ImageSet, held_out: bool
) -> None:
    """Report on images of the training data, without looking at any labels."""
    result, summary = discovery.preview(model, model.before_training(), images, held_out, "psa")
    skipped = model.run.record["data"]["skipped"]
    write_report(model, result, model.run.results, summary, [], skipped)


@on_main
def write_report(
    model: Trained | TrainedObjects,
    result: Evaluation,
    outputs: Outputs,
    summary: str,
    notes: Sequence[str],
    skipped: Sequence[str],
) -> None:
    """Pictures, then scores, then how the run was trained."""
    run = model.run
    report = Report(f"PSA: {run.path.resolve().name}", f"After {run.step} steps. {summary}")
    problems = recipe_of(model.config).add_pictures(report, model, result)
    for problem in problems:
        log.warning(problem)
    report.warnings += [*notes, *problems]
    for title, table in result.tables().items():
        report.table(title, table)
    add_run(report, run, skipped)
    report.publish(outputs, result.scores or None)
