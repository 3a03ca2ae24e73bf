"""The cheap ways to label frames, which are scored against a user's tables beside the model."""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, stats
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from unbraid.shared.errors import InputError
from unbraid.shared.metrics import one_thread
from unbraid.sta.annotations import NO_STATE, AnimalAnnotation, Annotation
from unbraid.sta.config import STAConfig
from unbraid.sta.data.clips import Clip
from unbraid.sta.data.labels import read_labels
from unbraid.sta.evaluation._labels import label_scores
from unbraid.sta.evaluation._series import Findings, Series
from unbraid.sta.evaluation._signals import signal_scores
from unbraid.sta.following import Floats, Tracks
from unbraid.sta.recipes.behaviour.features import TrackClip, pairs_of, poses_of, seen_pieces
from unbraid.sta.recipes.behaviour.markov import States, posterior, sticky

_COMPONENTS = 10  # of the pose
_POSES = 4000  # that those are fitted to
_SMOOTHING = 0.2  # seconds
_KMEANS_PAIRS = 20_000
_HMM_ROUNDS = 15
_HMM_PIECE = 500  # pairs; pieces are worked on side by side
_HMM_RIDGE = 0.01
_HOW = (
    "k-means and a Gaussian HMM are fitted to these recordings: to the pose's components, its "
    "travel, any heights, and the distance to any other animal."
)


@dataclass(frozen=True)
class Truth:
    """The paths of a user's tables to score against."""

    labels: str | os.PathLike[str] | None = None
    signals: str | os.PathLike[str] | None = None

    def __bool__(self) -> bool:
        return self.labels is not None or self.signals is not None


def against_truth(
    rows: Mapping[str, Sequence[Annotation]],
    tracks: Tracks,
    scored: Sequence[TrackClip],
    truth: Truth,
    config: STAConfig,
) -> Findings:
    """Score annotations beside frame energy, k-means and a Gaussian HMM with as many states.

    Args:
        rows: For `model` and any other row, an annotation of each track.
        tracks: Those that were annotated.
        scored: The parts of them that count.
        truth: What to score against.
        config: The run's settings.

    Returns:
        The scores.
    """
    count = len(rows["model"][0].names)
    pieces = seen_pieces(Clip.whole(track) for track in tracks.tracks)
    features, energy = _plain_features(pieces, tracks.fps)
    with one_thread(), warnings.catch_warnings(action="ignore"):  # of fewer levels than clusters
        clusters = {"kmeans": _clusters(features, count)}
        clusters["hmm"] = _gaussian_hmm(features, clusters["kmeans"], tracks.fps)
        clusters["frame_energy"] = _clusters(energy[:, None] ** 0.25, count)
    firsts = np.cumsum([0, *(piece.pairs for piece in pieces)])

    series = []
    for number, track in enumerate(tracks.tracks):
        annotations = {row: own[number] for row, own in rows.items()}
        counts = np.zeros(len(track) - 1, bool)
        for clip in scored:
            if clip.source is track:
                counts[pairs_of(clip)] = True
        places = np.full(len(track) - 1, NO_STATE)  # of the track's pairs among the pieces'
        for piece, first in zip(pieces, firsts, strict=False):
            if piece.source is track:
                places[pairs_of(piece)] = first + np.arange(piece.pairs)
        counts &= annotations["model"].seen & (places != NO_STATE)
        if not counts.any():
            continue
        own = {row: states[places] for row, states in clusters.items()}
        channels = {row: _channels_of(annotation) for row, annotation in annotations.items()}
        for row in ("kmeans", "hmm"):
            channels[row] = {f"cluster {k}": (own[row] == k).astype(float) for k in range(count)}
        channels["frame_energy"] = {"energy": np.sqrt(energy[places])}
        series.append(Series(annotations, counts, own, channels))
    if not series:
        raise InputError("None of the time that would be scored has an answer. See `sta annotate`.")

    findings = Findings()
    if truth.labels is not None:
        findings = label_scores(series, read_labels(truth.labels, tracks.clocks), config)
    if truth.signals is not None:
        findings = findings.joined(signal_scores(series, truth.signals))
    return findings.joined(Findings(caption=_HOW))


def _channels_of(annotation: Annotation) -> dict[str, Floats]:
    """Each field's speed, and any travel."""
    channels: dict[str, Floats] = dict(zip(annotation.names, annotation.speed.T, strict=True))
    if isinstance(annotation, AnimalAnnotation):
        channels |= {"forward": annotation.forward, "turn": annotation.turn}
    return channels


def _plain_features(pieces: Sequence[TrackClip], fps: float) -> tuple[Floats, Floats]:
    """Standardised features of all the pairs `(n, F)`, and their energy of motion `(n,)`."""
    stride = -(-sum(piece.pairs for piece in pieces) // _POSES)
    some = np.concatenate([poses_of(p.source, p.first, p.pairs)[::stride] for p in pieces])
    axes = PCA(min(_COMPONENTS, *some.shape), random_state=0).fit(some).components_.T
    skeletons = [piece.source.skeleton for piece in pieces]
    solid = all(skeleton is not None and skeleton.points.shape[2] > 2 for skeleton in skeletons)
    social = all(piece.source.others for piece in pieces)
    parts = []
    for piece in pieces:
        track = piece.source
        rows = pairs_of(piece)
        poses = poses_of(track, piece.first, piece.length)
        travel = track.travel[rows]
        energy = np.square(np.diff(poses, axis=0)).mean(1) + np.square(travel[:, :2]).sum(1)
        columns = [energy, poses[:-1] @ axes, np.abs(travel)]
        if solid and track.skeleton is not None:
            columns.append(track.skeleton.points[rows, :, 2])
        if social:
            offsets = np.array([other.place[rows] for other in track.others]) - track.place[rows]
            columns.append(np.linalg.norm(offsets, axis=-1).min(0) / track.length)
        window = round(_SMOOTHING * fps) | 1
        parts.append(ndimage.uniform_filter1d(np.column_stack(columns), window, 0))
    values = np.concatenate(parts).astype(float)
    features = values[:, 1:]
    return (features - features.mean(0)) / (features.std(0) + 1e-12), values[:, 0].clip(0)


def _clusters(values: Floats, count: int) -> States:
    some = values[:: -(-len(values) // _KMEANS_PAIRS)]
    kmeans = KMeans(min(count, len(some)), n_init=3, random_state=0).fit(some)
    return np.asarray(kmeans.predict(values))


def _gaussian_hmm(values: Floats, start: States, fps: float) -> States:
    """Baum and Welch's method, with a full covariance for each state."""
    count = start.max() + 1
    weights: Floats = np.eye(count)[start] + 1e-9
    transitions = sticky(count, fps)
    ridge = _HMM_RIDGE * np.eye(values.shape[1])
    lengths = np.diff([*range(0, len(values), _HMM_PIECE), len(values)]).tolist()
    for _ in range(_HMM_ROUNDS):
        scores = np.empty_like(weights)
        for state, own in enumerate((weights / weights.sum(0)).T):
            covariance = np.cov(values.T, aweights=own, bias=True) + ridge
            scores[:, state] = stats.multivariate_normal(own @ values, covariance).logpdf(values)
        expected = posterior(scores, transitions, lengths)
        weights = expected.states + 1e-9
        counts = expected.switches + 0.1
        transitions = counts / counts.sum(1, keepdims=True)
    return np.asarray(weights.argmax(1))
