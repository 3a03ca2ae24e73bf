"""This recipe's part of a report: which model was kept, and on what evidence."""

from collections.abc import Mapping, Sequence

from unbraid.psa.recipes.base import Pair, PairScores
from unbraid.psa.recipes.objects._check import DECIDING_SCORE, Check
from unbraid.psa.recipes.objects._inference import TrainedObjects
from unbraid.shared.data import ImageSet
from unbraid.shared.discovery import OBJECT_HEADINGS, Evaluation
from unbraid.shared.progress import log
from unbraid.shared.report import Report, Table, score_table

# Below this accuracy, counts by class are too far off to use.
_GOOD_CLASSES = 0.8
# With fewer held-out objects, one of them moves the panoptic quality by more than teaching does.
_ENOUGH_HELD_OUT = 30


def add_scores(result: Evaluation, model: TrainedObjects, images: ImageSet) -> None:
    """It has none but those of every model."""


def add_pictures(report: Report, model: TrainedObjects, result: Evaluation) -> list[str]:
    """Show the held-out scores and each row's objects. Return what looks wrong."""
    check = Check.load(model.run)
    problems = []
    if check is not None:
        problems = _add_check(report, check, model)
    elif not model.run.step:
        problems = [
            "No corrected photos were given, so this run gives the objects of `find`. To teach it, "
            "correct some of the label TIFFs that `find` writes, and give them with --labelled."
        ]
    result.add_pictures(report, "`initialised` is `find`.")
    report.methods.append(model.method())
    return [*problems, *result.warnings]


def compare(
    models: Mapping[str, TrainedObjects], images: ImageSet, pairs: Sequence[Pair]
) -> PairScores:
    """No pair gets a score, since this recipe trains no slots."""
    return {}


def _add_check(report: Report, check: Check, model: TrainedObjects) -> list[str]:
    taught = (
        f"The net was taught {check.taught_objects} object(s). Of {len(check.photos)} corrected "
        f"photo(s), {len(check.complete)} were taken to have every object outlined."
    )
    report.summary += f" {taught}"
    report.methods.append(taught)
    log.info(taught)
    rows = [
        [name, "all" if name in check.complete else "some", "yes" if name in check.held_out else ""]
        for name in check.photos
    ]
    note = (
        "Where only some objects are outlined, the others are not taught as background. "
        "--complete says which photos have all of theirs. Of three photos or fewer, a strip of "
        "each is held out, which says less about other photos than a whole one would."
    )
    problems = _add_scores(report, check, model)
    if check.class_accuracy is not None:
        classes = f"{check.class_accuracy:.0%} of the held-out objects got the right class."
        report.summary += f" {classes}"
        if check.class_accuracy < _GOOD_CLASSES:
            problems.append(f"Only {classes} Classes rest on colour, texture, size and shape.")
    report.table(
        "Corrected photos", Table(["photo", "outlined", "held out"], rows, note), folded=True
    )
    return problems


def _add_scores(report: Report, check: Check, model: TrainedObjects) -> list[str]:
    if not check.scores and model.model.taught:
        return ["With --hold-out 0, nothing has checked that the taught net is better than `find`."]
    if not check.scores:
        return [
            "Too few objects are outlined to hold any out and check the taught net, so this run "
            "gives the objects of `find`. Outline more."
        ]
    caption = (
        f"On {check.held_out_objects} object(s) that were held out of teaching. The model with the "
        "higher panoptic quality (PQ) is kept, and after four complete photos a tie goes to the "
        "taught net. The threshold is Otsu's, in the variant that suits "
        "these labels best. Counts are judged only where every object is outlined."
    )
    report.table("Held-out labels", score_table(check.scores, OBJECT_HEADINGS, caption))
    quality = {row: scores[DECIDING_SCORE] for row, scores in check.scores.items()}
    comparison = (
        f"On {check.held_out_objects} held-out object(s), the taught net has a panoptic quality of "
        f"{quality['taught']:.2f}, `find` {quality['find']:.2f} and a threshold "
        f"{quality['threshold']:.2f}."
    )
    if check.held_out_objects < _ENOUGH_HELD_OUT:
        comparison += " So few objects are only a rough check."
    problems = []
    if model.model.taught:
        tie = "" if check.lead > 0 else " The two differ by less than one object would make."
        report.summary += f" {comparison}{tie} The taught net is kept."
        log.info(f"{comparison}{tie} The taught net is kept.")
    else:
        problems.append(
            f"{comparison} This run gives the objects of `find`. More corrected photos may help."
        )
    if quality["threshold"] > max(quality["taught"], quality["find"]):
        problems.append("A plain threshold does better on the held-out labels than either net.")
    return problems
