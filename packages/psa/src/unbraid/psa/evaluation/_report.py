"""The report of a run, after training or evaluation."""

from collections.abc import Sequence

from unbraid.psa.family import Trained
from unbraid.psa.inference import family_of
from unbraid.shared import discovery
from unbraid.shared.data import ImageSet
from unbraid.shared.discovery import Evaluation
from unbraid.shared.outputs import Outputs
from unbraid.shared.processes import on_main
from unbraid.shared.progress import log
from unbraid.shared.report import Report, add_run


@on_main
def write_training_report(model: Trained, images: ImageSet, held_out: bool) -> None:
    """Report on images of the training data, without looking at any labels."""
    result, summary = discovery.preview(
        model, model.before_training(images), images, held_out, "psa"
    )
    skipped = model.run.record["data"]["skipped"]
    write_report(model, result, model.run.results, summary, [], skipped)


@on_main
def write_report(
    model: Trained,
    result: Evaluation,
    outputs: Outputs,
    summary: str,
    notes: Sequence[str],
    skipped: Sequence[str],
) -> None:
    """Pictures, then scores, then how the run was trained."""
    config, run, family = model.config, model.run, family_of(model.config)
    report = Report(
        f"PSA: {run.path.resolve().name}",
        f"{family.describe(config)}, after {run.step} steps. {summary}",
    )
    problems, source = family.add_pictures(report, model, result), family.mask_source(config)
    for problem in problems:
        log.warning(problem)
    report.warnings += [*notes, *problems]
    for title, table in result.tables().items():
        more = f" Masks from the {source}." if title == "Segmentation" else ""
        report.table(title, table._replace(caption=table.caption + more))
    add_run(report, run, skipped)
    report.publish(outputs, result.scores or None)
