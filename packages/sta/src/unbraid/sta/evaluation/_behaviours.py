"""Scoring a run of behaviours."""

import warnings
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from sklearn.mixture import GaussianMixture

from unbraid.shared.errors import InputError, InputWarning
from unbraid.shared.metrics import one_thread
from unbraid.shared.outputs import Outputs
from unbraid.shared.processes import on_main
from unbraid.shared.progress import log
from unbraid.sta.annotations import NO_STATE, Annotation
from unbraid.sta.data.labels import Labels
from unbraid.sta.evaluation._baselines import Truth, against_truth
from unbraid.sta.evaluation._behaviour_report import write_report
from unbraid.sta.evaluation._series import Findings, Scores
from unbraid.sta.evaluation._teaching import validation_findings
from unbraid.sta.following import Tracks
from unbraid.sta.recipes.behaviour.features import TrackClip, pairs_of, seen_pieces
from unbraid.sta.recipes.behaviour.inference import TrainedBehaviour, stored_model
from unbraid.sta.recipes.behaviour.markov import States
from unbraid.sta.recipes.behaviour.model import BehaviourModel
from unbraid.sta.recipes.behaviour.validation import Validation
from unbraid.sta.results import Evaluation

# The measure of structure.
_CLUSTER_COUNTS = (2, 3, 4, 6, 8, 12, 16)
_DIRECTIONS = 8  # the first of the descriptor
_PIECES = 24
_PAIRS = 6000
_BLOCKS = 80  # stretches of time, which go to the two halves in turn

_LEAST_STRUCTURE = 0.15  # nats
_LEAST_STRUCTURE_IN_COMPANY = 0.35  # the distance between two random walkers gives about 0.3
_LEAST_AGREEMENT = 0.4  # of restarts
_RARELY = 0.002  # of the time
_LEAST_RECALL = 0.5

_NO_TRUTH = Truth()


@on_main
def evaluate_tracks(
    trained: TrainedBehaviour,
    tracks: Tracks,
    scored: Sequence[TrackClip],
    outputs: Outputs | None,
    *,
    held_out: bool,
    truth: Truth = _NO_TRUTH,
    taught_with: Labels | None = None,
) -> Evaluation:
    """Score some parts of some tracks, and write the report.

    Args:
        trained: The model.
        tracks: What it has read.
        scored: The parts that count.
        outputs: Where the report goes, if anywhere.
        held_out: Whether those were kept out of training.
        truth: The user's tables to score against.
        taught_with: The labels of these tracks that the run was taught, to suggest more.

    Returns:
        The scores, and what looks wrong.
    """
    pieces = seen_pieces(scored)
    if not pieces:
        raise InputError(f"No subject is seen in the part of {tracks.origin} that would be scored.")
    model = trained.behaviours
    start = stored_model(trained.run.initial_weights() or trained.run.weights(), trained.fps)
    decoded = [model.decode(track) for track in tracks.tracks]
    annotations = list(map(trained.annotation, tracks.tracks, decoded))
    first = []
    if truth or model.trees is None:
        first = [start.decode(track) for track in tracks.tracks]

    findings = Findings()
    if truth:
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # they were given
            initialised = list(map(trained.annotation, tracks.tracks, first))
        rows = {"model": annotations, "initialised": initialised}
        findings = against_truth(rows, tracks, scored, truth, trained.config)

    structure: dict[int, float] = {}
    validation = Validation.of(trained.run)
    if model.trees is None:
        structure = _structure(model, pieces)
        paths = {id(t): own.states for t, own in zip(tracks.tracks, decoded, strict=True)}
        first_paths = {id(t): own.states for t, own in zip(tracks.tracks, first, strict=True)}
        scores = _prediction_errors(model, pieces, paths)
        scores["initialised"] = _prediction_errors(start, pieces, first_paths)["model"]
        scores["untrained"] = scores["still"]  # its fields are zero
        scores["model"]["structure"] = max(structure.values(), default=0.0)
        if model.agreement:
            scores["model"]["restart_agreement"] = model.agreement
        findings = findings.joined(Findings(scores, _discovery_caption(pieces, held_out)))
    elif validation is not None:
        findings = findings.joined(validation_findings(validation, trained.field_names()))
    lengths = [bout.duration for annotation in annotations for bout in annotation.bouts()]
    bouts = {"model": {"median_bout_seconds": float(np.median(lengths or [0]))}}
    findings = findings.joined(Findings(bouts))

    problems = list(_problems(findings.scores, annotations, model))
    if validation is not None:
        problems += _teaching_problems(validation, trained.field_names())
    if not held_out and (truth or model.trees is None):
        problems.insert(0, "Nothing was held out: these scores are on frames that were trained on.")
    for problem in problems:
        log.warning(problem)
    result = Evaluation(findings.scores, {}, problems, findings.caption, findings.tables)
    if outputs is not None:
        write_report(outputs, trained, result, tracks, annotations, structure, taught_with)
    return result


def _discovery_caption(pieces: Sequence[TrackClip], held_out: bool) -> str:
    return (
        f"{sum(piece.pairs for piece in pieces)} {'held-out' if held_out else 'training'} pairs. "
        "The prediction error is the root mean square error of a step of the pose and the travel, "
        "at the field's usual speed. Still predicts no step, and shuffled takes the field of "
        "another moment. The agreement is the adjusted Rand index between restarts. "
        "Structure is how much better clusters fit the descriptors than one cloud does, in nats."
    )


def _structure(model: BehaviourModel, pieces: Sequence[TrackClip]) -> dict[int, float]:
    """By a number of clusters, their gain in held-out log likelihood over one cloud."""
    # Slices of one Gaussian cloud gain nothing, however well restarts agree on them.
    total = sum(piece.pairs for piece in pieces)
    enough = max(_PIECES, len(pieces) * _PAIRS // total)
    some = pieces[:: -(-len(pieces) // enough)]
    points = np.concatenate([model.features.steps(piece).descriptor for piece in some])
    points = points[:: -(-len(points) // _PAIRS), :_DIRECTIONS]
    points = (points - points.mean(0)) / (points.std() + 1e-12)
    odd = np.arange(len(points)) // max(len(points) // _BLOCKS, 1) % 2 == 1

    def log_likelihood(count: int) -> float:
        mixture = GaussianMixture(count, covariance_type="tied", reg_covar=1e-3, random_state=0)
        halves = [mixture.fit(points[half]).score(points[~half]) for half in (odd, ~odd)]
        return float(np.mean(halves))

    counts = [count for count in (1, *_CLUSTER_COUNTS) if 4 * count <= len(points)]
    with one_thread(), warnings.catch_warnings(action="ignore"):
        likelihoods = {count: log_likelihood(count) for count in counts}
    return {count: value - likelihoods[1] for count, value in likelihoods.items()}


def _prediction_errors(
    model: BehaviourModel, pieces: Sequence[TrackClip], paths: Mapping[int, States]
) -> Scores:
    """How well the fields predict a step, given the states of each track by its `id`."""
    sums = dict.fromkeys(("model", "still", "shuffled"), 0.0)
    states = [paths[id(piece.source)][pairs_of(piece)] for piece in pieces]
    everywhere = np.concatenate(states)
    random = np.random.default_rng(0)
    for piece, own in zip(pieces, states, strict=True):
        steps = model.features.steps(piece)
        moves = model.fields.usual[:, None, None] * (steps.history @ model.fields.fields)
        chosen = {
            "model": own,
            "still": np.full(piece.pairs, NO_STATE),
            "shuffled": random.choice(everywhere, piece.pairs),
        }
        for row, fields in chosen.items():
            predicted = moves[fields, np.arange(piece.pairs)]
            predicted[fields == NO_STATE] = 0
            sums[row] += float(np.square(steps.change - predicted).mean(1).sum())
    return {row: {"prediction_error": (own / len(everywhere)) ** 0.5} for row, own in sums.items()}


def _problems(
    scores: Scores, annotations: Sequence[Annotation], model: BehaviourModel
) -> Iterator[str]:
    own = scores["model"]
    if "frame_nmi" in own:
        for rival in ("kmeans", "hmm", "frame_energy"):
            if 0 < own["frame_nmi"] <= scores[rival]["frame_nmi"]:
                yield f"The model follows the labels no better than the baseline `{rival}`."
    if model.trees is not None:
        return

    least = _LEAST_STRUCTURE_IN_COMPANY if model.features.social else _LEAST_STRUCTURE
    if own["structure"] < least:
        yield (
            "No behaviours were found: the descriptors are one cloud, and the fields are arbitrary "
            "slices of it. Check the tracking, or give more footage."
        )
    best = min(("still", "shuffled"), key=lambda row: scores[row]["prediction_error"])
    if model.dynamics and own["prediction_error"] >= scores[best]["prediction_error"]:
        yield f"The fields predict no better than the baseline `{best}`."
    if 0 < model.agreement < _LEAST_AGREEMENT:
        yield (
            f"Restarts find other behaviours (agreement {model.agreement:.2f}), so these are one "
            "way of many to divide the footage. Try fewer --fields."
        )
    on = np.concatenate([annotation.on()[annotation.seen] for annotation in annotations])
    unused = np.flatnonzero(on.sum(0) < _RARELY * len(on))
    if len(unused):
        listed = ", ".join(map(str, unused))
        yield f"Field(s) {listed} are unused here: there may be fewer behaviours."


def _teaching_problems(validation: Validation, names: Sequence[str]) -> Iterator[str]:
    if not validation.agreements:
        yield "The labels are too few to hold any out, so nothing is known of the accuracy."
        return
    own = validation.agreements["model"]
    if own.accuracy <= validation.commonest < 1:
        yield "Under cross-validation, the model is no better than naming the commonest label."
    counts = np.array(own.counts)
    missed = [
        name for k, name in enumerate(names) if counts[k, k] < _LEAST_RECALL * counts[k].sum()
    ]
    if missed:
        yield (
            f"Under cross-validation, less than half of the time of {', '.join(missed)} is found. "
            "Label more bouts of those, in several recordings."
        )
