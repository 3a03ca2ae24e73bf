"""Scoring a run of behaviours."""

import copy
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.mixture import GaussianMixture

from unbraid.shared.errors import InputWarning
from unbraid.shared.metrics import one_thread
from unbraid.shared.outputs import Outputs
from unbraid.shared.processes import on_main
from unbraid.shared.progress import log
from unbraid.shared.report import Table as Sheet
from unbraid.sta.data.labels import Table
from unbraid.sta.evaluation._behaviour_report import write_report
from unbraid.sta.evaluation._rivals import against_tables
from unbraid.sta.evaluation._truth import Scores
from unbraid.sta.following import Followed
from unbraid.sta.recipes.behaviour.inference import TrainedBehaviour, read_track
from unbraid.sta.recipes.behaviour.model import SwitchingFields
from unbraid.sta.recipes.behaviour.steps import Stretch
from unbraid.sta.recipes.behaviour.stored import stored_model
from unbraid.sta.results import Evaluation

_DIRECTIONS, _BLOCKS = 8, 80  # the first of the descriptor; and stretches, which the halves share
_COUNTS, _SCORED = (2, 3, 4, 6, 8, 12, 16), 6000
_LEAST_IN_COMPANY = 0.35  # the distance between two random walkers alone gives about 0.3
_LEAST_STRUCTURE, _LEAST_AGREEMENT, _RARELY = 0.15, 0.4, 0.002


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
    start.fields = stored_model(trained.run.initial_weights() or trained.run.weights(), trained.fps)
    sheets, curve = dict[str, Sheet](), _structure(model, scored)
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
        "another moment. The agreement is the adjusted Rand index between restarts. "
        "Structure is how much better clusters fit the descriptors than one cloud does, in nats."
    )
    with warnings.catch_warnings(record=True, action="always", category=InputWarning) as caught:
        annotations = trained.annotate(followed)
        problems = [str(warning.message) for warning in caught][:5]
        if labels is not None or signals is not None:
            earlier = start.annotate(followed)
    if labels is not None or signals is not None:
        rows = {"model": annotations, "initialised": earlier}
        more, how, sheets = against_tables(rows, followed.tracks, scored, labels, signals)
        scores = {row: more.get(row, {}) | scores.get(row, {}) for row in scores | more}
        caption = f"{how} {caption}"
    lengths = [bout.duration for one in annotations for bout in one.bouts()]
    scores["model"]["median_bout_seconds"] = float(np.median(lengths or [0]))
    scores["model"]["structure"] = max(curve.values(), default=0.0)
    problems += _warnings(scores, np.concatenate([one.states() for one in annotations]), model)
    if not unseen:
        problems.insert(0, "Nothing was held out: these scores are on frames that were trained on.")
    for problem in problems:
        log.warning(problem)
    result = Evaluation(scores, {}, problems, caption, sheets)
    if outputs is not None:
        write_report(outputs, trained, result, followed, annotations, curve)
    return result


def _structure(model: SwitchingFields, scored: Sequence[Stretch]) -> dict[int, float]:
    """By a number of clusters, their gain in held-out log likelihood over one cloud."""
    # Slices of one Gaussian cloud gain nothing, however well restarts agree on them.
    pieces = [piece for stretch in scored for piece in stretch.pieces()]
    cues = np.concatenate([model.steps(p).cues for p in pieces[:: -(-len(pieces) // 24)]])
    cues = cues[:: -(-len(cues) // _SCORED), :_DIRECTIONS]
    block = max(len(cues) // _BLOCKS, 1)
    cues, odd = (cues - cues.mean(0)) / (cues.std() + 1e-12), np.arange(len(cues)) // block % 2 > 0

    def fit(count: int) -> float:
        mixture = GaussianMixture(count, covariance_type="tied", reg_covar=1e-3, random_state=0)
        return float(np.mean([mixture.fit(cues[half]).score(cues[~half]) for half in (odd, ~odd)]))

    with one_thread(), warnings.catch_warnings(action="ignore"):
        found = {count: fit(count) for count in (1, *_COUNTS) if 4 * count <= len(cues)}
    return {count: value - found[1] for count, value in found.items()}


def _errors(model: SwitchingFields, scored: Sequence[Stretch]) -> Scores:
    sums, count = dict.fromkeys(("model", "still", "shuffled"), 0.0), 0
    tracks = {id(stretch.track): stretch.track for stretch in scored}
    paths = {key: read_track(model, track).states for key, track in tracks.items()}
    others, random = np.concatenate(list(paths.values())), np.random.default_rng(0)
    for piece in (piece for stretch in scored for piece in stretch.pieces()):
        steps = model.steps(piece)
        states = paths[id(piece.track)][piece.first : piece.first + piece.pairs]
        moves = model.usual[:, None, None] * (steps.history @ model.fields)
        moves = np.concatenate([moves, 0 * moves[:1]])  # for the state -1
        targets, rows = model.targets(steps), np.arange(piece.pairs)
        chosen = {
            "model": states,
            "still": 0 * states - 1,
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
    if own["structure"] < (_LEAST_IN_COMPANY if model.social else _LEAST_STRUCTURE):
        yield (
            "No behaviours were found: the descriptors are one cloud, and the fields are arbitrary "
            "slices of it. Check the tracking, or give more footage."
        )
    if model.dynamics and not own["prediction_error"] < scores[best]["prediction_error"]:
        yield f"The fields predict no better than the baseline `{best}`."
    for rival in ("kmeans", "hmm", "frame_energy") if "frame_nmi" in own else ():
        if scores[rival]["frame_nmi"] >= own["frame_nmi"]:
            yield f"The model follows the labels no better than the baseline `{rival}`."
    if 0 < model.agreement < _LEAST_AGREEMENT:
        yield (
            f"Restarts find other behaviours (agreement {model.agreement:.2f}), so these are one "
            "way of many to divide the footage. Try fewer --fields."
        )
    rare = (k for k in range(states.max() + 1) if (states == k).mean() < _RARELY)
    if unused := [str(k) for k in rare]:
        yield f"Field(s) {', '.join(unused)} are unused here: there may be fewer behaviours."
