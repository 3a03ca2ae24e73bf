"""What the report of a taught run adds: its cross-validation, and the bouts to label next."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unbraid.shared.outputs import Outputs
from unbraid.shared.report import Report, Table
from unbraid.sta.annotations import Annotation, intervals
from unbraid.sta.data.boris import LabelledBout, write_project
from unbraid.sta.data.labels import Labels
from unbraid.sta.evaluation._labels import whole_scores
from unbraid.sta.evaluation._series import Findings, Scores
from unbraid.sta.following import Tracks
from unbraid.sta.recipes.behaviour.labelling import UNKNOWN, with_other
from unbraid.sta.recipes.behaviour.markov import States
from unbraid.sta.recipes.behaviour.validation import Validation

CROSS_VALIDATION = "Precision and recall under cross-validation"
NEXT_FILE = "label_next.boris"

_SUGGESTIONS = 30
_SHORTEST = 0.5  # seconds; a shorter bout cannot be judged by eye
_LONGEST = 3.0  # seconds of a bout that are suggested; more of one bout teach little
_COMMENT = "Model-labelled: correct it, or delete it"


def validation_findings(validation: Validation, names: Sequence[str]) -> Findings:
    """The scores and the table of a run's cross-validation. `names` are those of its fields."""
    if not validation.agreements:
        caption = "The labels are too few for any to be held out, so their accuracy is not known."
        return Findings(caption=f"{caption} {validation.other}")
    _, other = with_other(names)
    counts = {row: np.array(own.counts) for row, own in validation.agreements.items()}
    true = counts["model"].sum(1)
    has_other = other < len(true) and true[other] > 0
    scores: Scores = {}
    for row, agreement in validation.agreements.items():
        scores[row] = {"cv_accuracy": agreement.accuracy}
        labelled = np.arange(len(true)) != other
        own_label = counts[row].diagonal()[labelled].sum()
        scores[row]["cv_strict_accuracy"] = float(own_label / true[labelled].sum())
        if has_other:
            whole = whole_scores(counts[row], other)
            scores[row] |= {f"cv_{name}": value for name, value in whole.items()}
    scores["commonest"] = {"cv_accuracy": validation.commonest}
    if has_other:
        scores["commonest"]["cv_whole_accuracy"] = float(true.max() / true.sum())

    rows = []
    for number, name in enumerate(names):
        cells = [name]
        for own in (counts["model"], counts["forest"]):
            for total in (own[:, number].sum(), true[number]):
                cells.append(f"{own[number, number] / total:.2f}" if total and true[number] else "")
        rows.append(cells)
    how = (
        f"There are {validation.folds} folds, and each {validation.fold_unit} is in one of them. "
        "The forest is a random forest on windowed distances and speeds, as SimBA uses, "
        "with the same labels and folds. The transitions and the share of other are fitted to all "
        f"folds together. {validation.other}"
    )
    header = ["", "precision", "recall", "forest's precision", "forest's recall"]
    caption = (
        "The cv scores are under cross-validation. Accuracy is of the labelled time, with a choice "
        "among your labels alone. Strict accuracy also counts an answer of other there as wrong. "
        "Whole accuracy and the time error cover the unlabelled time too."
    )
    return Findings(scores, caption, {CROSS_VALIDATION: Table(header, rows, how)})


class Suggestion(NamedTuple):
    """An unlabelled bout, the model's second guess, and by how much it prefers its first."""

    bout: LabelledBout
    runner_up: str
    margin: float


def suggestions(annotations: Sequence[Annotation], codes: Sequence[States]) -> list[Suggestion]:
    """The unlabelled bouts that the model is least sure of, shared evenly among the behaviours.

    Args:
        annotations: Of each animal.
        codes: The labels that each already has, `(pairs,)`.

    Returns:
        Some of them, the most worth labelling first.
    """
    names = annotations[0].names
    by_behaviour: list[list[Suggestion]] = [[] for _ in names]
    for annotation, own in zip(annotations, codes, strict=True):
        fps = annotation.fps
        subject = annotation.animal_name or f"animal {annotation.animal}"
        for field, on in enumerate(annotation.on().T):
            for first, end in intervals(on & (own == UNKNOWN)):
                if (end - first) / fps < _SHORTEST:
                    continue
                cut = max(end - first - round(_LONGEST * fps), 0) // 2
                pairs = slice(first + cut, end - cut)
                mean = annotation.probability[pairs].mean(0)
                second = int(np.where(np.arange(len(names)) == field, -1, mean).argmax())
                times = pairs.start / fps, pairs.stop / fps
                bout = LabelledBout(annotation.video, *times, names[field], subject, _COMMENT)
                by_behaviour[field].append(
                    Suggestion(bout, names[second], float(mean[field] - mean[second]))
                )
    ranked = [sorted(own, key=lambda suggestion: suggestion.margin) for own in by_behaviour]
    in_turn = itertools.chain.from_iterable(itertools.zip_longest(*ranked))
    chosen = [suggestion for suggestion in in_turn if suggestion is not None][:_SUGGESTIONS]
    return sorted(chosen, key=lambda suggestion: suggestion.margin)


def add_label_next(
    report: Report,
    outputs: Outputs,
    tracks: Tracks,
    annotations: Sequence[Annotation],
    labels: Labels,
) -> None:
    """List the bouts to label next, and write them with the user's own as a project for BORIS."""
    codes = [labels.of_track(track, tracks.fps) for track in tracks.tracks]
    chosen = suggestions(annotations, codes)
    if not chosen:
        return
    bouts = [suggestion.bout for suggestion in chosen]
    for annotation, own in zip(annotations, codes, strict=True):
        subject = annotation.animal_name or f"animal {annotation.animal}"
        for code, label in enumerate(labels.names):
            for first, end in intervals(own == code):
                times = first / tracks.fps, end / tracks.fps
                bouts.append(LabelledBout(annotation.video, *times, label, subject))
    names, _ = with_other(labels.names)
    description = f"Your labels, and {len(chosen)} model-labelled bouts to check"
    project = Outputs(outputs.folder, [NEXT_FILE], outputs.overwrite).check()
    with project.writing_file() as path:
        origin = Path(tracks.origin)
        write_project(path, bouts, tracks.clocks, names, origin, outputs.folder, description)

    rows = [
        [
            f"{bout.video}, {bout.animal_name}",
            f"{bout.start:.1f} to {bout.end:.1f}",
            bout.label,
            runner_up,
            f"{margin:.2f}",
        ]
        for bout, runner_up, margin in chosen
    ]
    caption = (
        f"The unlabelled bouts that the model is least sure of. {NEXT_FILE}, beside this page, has "
        "them with your own labels. Correct or delete each in BORIS, save a copy, and train a new "
        "run with that as --labels."
    )
    header = ["", "seconds", "first guess", "second guess", "margin"]
    report.table("What to label next", Table(header, rows, caption), folded=True)
