"""Scoring a run of behaviours."""

import copy
import warnings
from collections.abc import Iterator, Sequence

import numpy as np

from unbraid.shared.errors import InputWarning
from unbraid.shared.outputs import Outputs
from unbraid.shared.processes import on_main
from unbraid.shared.progress import log
from unbraid.sta.evaluation._behaviour_report import write_report
from unbraid.sta.evaluation._rivals import against_tables
from unbraid.sta.evaluation._truth import Scores, Table
from unbraid.sta.following import Followed
from unbraid.sta.recipes.behaviour.inference import TrainedBehaviour, read_track
from unbraid.sta.recipes.behaviour.model import SwitchingFields
from unbraid.sta.recipes.behaviour.paths import REST
from unbraid.sta.recipes.behaviour.steps import Stretch
from unbraid.sta.results import Evaluation

_CLEAR_GAIN, _LEAST_AGREEMENT, _RARELY = 0.99, 0.4, 0.002


@on_main
def evaluate_tracks(
    trained: TrainedBehaviour,
    followed: Followed,
    scored: Sequence[Stretch],
    outputs: Outputs | None,
    *,
    unseen: bool,
    labels: Table | None = None,
    signals: Table | None = None,
) -> Evaluation:
    """Score on some stretches of `followed`, and write the report."""
    model, start = trained.fields, copy.copy(trained)
    start.fields = SwitchingFields.from_tensors(
        trained.run.initial_weights() or trained.run.weights()
    )
    errors = _errors(model, scored)
    scores: Scores = {
        "model": errors.pop("model") | {"restart_agreement": float(model.agreement)},
        "initialised": _errors(start.fields, scored)["model"],
        "untrained": errors["still"],  # its fields are zero
        **errors,
    }
    caption = (
        f"{sum(stretch.pairs for stretch in scored)} {'held-out' if unseen else 'training'} pairs. "
        "The prediction error is the root mean square error of a step of the pose and the travel, "
        "at the field's usual speed. Still predicts no step, and shuffled takes the field of "
        "another moment. The agreement is the adjusted Rand index between restarts."
    )
    with warnings.catch_warnings(record=True, action="always", category=InputWarning) as caught:
        annotations = trained.annotate(followed)
        problems = [str(warning.message) for warning in caught][:5]
        if labels is not None or signals is not None:
            earlier = start.annotate(followed)
    if labels is not None or signals is not None:
        rows = {"model": annotations, "initialised": earlier}
        more, how = against_tables(rows, followed.tracks, scored, start.fields, labels, signals)
        scores = {row: more.get(row, {}) | scores.get(row, {}) for row in scores | more}
        caption = f"{how} {caption}"
    lengths = [bout.duration for one in annotations for bout in one.bouts()]
    scores["model"]["median_bout_seconds"] = float(np.median(lengths or [0]))
    problems += _warnings(scores, np.concatenate([one.states() for one in annotations]), model)
    if not unseen:
        problems.insert(0, "Nothing was held out: these scores are on frames that were trained on.")
    for problem in problems:
        log.warning(problem)
    result = Evaluation(scores, {}, problems, caption)
    if outputs is not None:
        write_report(outputs, trained, result, followed, annotations)
    return result


def _errors(model: SwitchingFields, scored: Sequence[Stretch]) -> Scores:
    sums, count = dict.fromkeys(("model", "still", "shuffled"), 0.0), 0
    paths = {id(track): read_track(model, track).states for track, _, _ in scored}
    others, random = np.concatenate(list(paths.values())), np.random.default_rng(0)
    for piece in (piece for stretch in scored for piece in stretch.pieces()):
        steps = model.steps(piece)
        states = paths[id(piece.track)][piece.first : piece.first + piece.pairs]
        moves = model.usual[:, None, None] * (steps.history @ model.fields)
        moves = np.concatenate([moves, 0 * moves[:1]])  # which REST picks
        targets, rows = model.targets(steps), np.arange(piece.pairs)
        chosen = {
            "model": states,
            "still": 0 * states + REST,
            "shuffled": random.choice(others, len(rows)),
        }
        for row, fields in chosen.items():
            sums[row] += float(np.square(targets - moves[fields, rows]).mean(1).sum())
        count += piece.pairs
    return {row: {"prediction_error": (total / count) ** 0.5} for row, total in sums.items()}


def _warnings(
    scores: Scores, states: np.typing.NDArray[np.intp], model: SwitchingFields
) -> Iterator[str]:
    own = scores["model"]
    best = min(("still", "shuffled"), key=lambda row: scores[row]["prediction_error"])
    if not own["prediction_error"] < _CLEAR_GAIN * scores[best]["prediction_error"]:
        yield f"The fields predict no better than the baseline `{best}`."
    if not own["prediction_error"] < _CLEAR_GAIN * scores["initialised"]["prediction_error"]:
        yield "Training adds nothing to the prediction: the start by k-means does as well."
    for rival in ("kmeans", "frame_energy") if "frame_nmi" in own else ():
        if scores[rival]["frame_nmi"] >= own["frame_nmi"]:
            yield f"The model follows the labels no better than the baseline `{rival}`."
    if model.agreement < _LEAST_AGREEMENT:
        yield (
            f"Restarts find other behaviours (agreement {model.agreement:.2f}), so these are one "
            "way of many to divide the footage. Try fewer --fields."
        )
    if idle := [str(k) for k in np.flatnonzero(model.idle)]:
        yield f"Field(s) {', '.join(idle)} hold a subject at rest, and are off while it is quiet."
    rare = (k for k, idles in enumerate(model.idle) if (states == k).mean() < _RARELY and not idles)
    if unused := [str(k) for k in rare]:
        yield f"Field(s) {', '.join(unused)} are unused here: there may be fewer behaviours."
