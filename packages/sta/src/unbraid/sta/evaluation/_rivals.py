"""The cheap ways to label frames, and the scores against a user's tables."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage, stats
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA

from unbraid.shared.metrics import one_thread
from unbraid.shared.report import Table as Sheet
from unbraid.sta.annotations import Annotation
from unbraid.sta.data.labels import Table
from unbraid.sta.evaluation._truth import Scores, Series, channels_of, label_scores, signal_scores
from unbraid.sta.following import Floats, Track
from unbraid.sta.recipes.behaviour.paths import States, posterior, sticky
from unbraid.sta.recipes.behaviour.steps import Stretch, poses_of, whole

_COMPONENTS, _ROUNDS, _PIECE, _FITTED = 10, 15, 500, 20_000
_HOW = (
    "k-means and a Gaussian HMM are fitted to these recordings: to the pose's components, its "
    "travel, any heights, and the distance to any other animal."
)


def against_tables(
    rows: Mapping[str, Sequence[Annotation]],
    tracks: Sequence[Track],
    scored: Sequence[Stretch],
    labels: Table | None,
    signals: Table | None,
) -> tuple[Scores, str, dict[str, Sheet]]:
    """Score annotations beside frame energy, k-means and a Gaussian HMM with as many states.

    Args:
        rows: For `model` and any other row, an annotation of each track.
        tracks: Those that were annotated.
        scored: The stretches that count.
        labels: The user's table of labels, if any.
        signals: The same for signals.

    Returns:
        The scores by row, how they were taken, and any further tables by title.
    """
    count, fps = rows["model"][0].speed.shape[1], rows["model"][0].fps
    features, activity = _plain_features(tracks, fps)
    ends = np.cumsum([len(track) - 1 for track in tracks])[:-1]
    with one_thread(), warnings.catch_warnings(action="ignore"):  # of fewer levels than clusters
        rivals = {
            "kmeans": (clusters := _clusters(features, count)),
            "hmm": _gaussian_hmm(features, clusters, fps),
            "frame_energy": _clusters(activity[:, None] ** 0.25, count),
        }
    series = []
    for number, track in enumerate(tracks):
        mask = np.zeros(len(track) - 1, bool)
        for stretch in (stretch for stretch in scored if stretch.track is track):
            mask[stretch.first : stretch.first + stretch.pairs] = True
        states = {row: found[number].states() for row, found in rows.items()}
        states |= {row: np.split(found, ends)[number] for row, found in rivals.items()}
        channels = {row: channels_of(found[number]) for row, found in rows.items()}
        for row in ("kmeans", "hmm"):
            channels[row] = {f"cluster {k}": states[row] == k for k in range(count)}
        channels["frame_energy"] = {"energy": np.sqrt(np.split(activity, ends)[number])}
        series.append(Series(rows["model"][number], mask, states, channels))
    scores: Scores = {}
    captions, sheets = [], dict[str, Sheet]()
    for score, table in ((label_scores, labels), (signal_scores, signals)):
        if table is not None:
            found, caption, more_sheets = score([s for s in series if s.scored.any()], table)
            captions.append(caption)
            sheets |= more_sheets
            for row, more in found.items():
                scores.setdefault(row, {}).update(more)
    return scores, " ".join([*captions, _HOW]), sheets


def _plain_features(tracks: Sequence[Track], fps: float) -> tuple[Floats, Floats]:
    """Standardised features of all the pairs, and their activity, both averaged over 0.2 s."""
    pieces = [piece for track in tracks for piece in whole(track).pieces()]
    stride = -(-sum(piece.pairs for piece in pieces) // 4000)
    some = np.concatenate([poses_of(*piece)[::stride] for piece in pieces])
    axes = PCA(min(_COMPONENTS, *some.shape), random_state=0).fit(some).components_.T
    solid = all(t.skeleton is not None and t.skeleton.points.shape[2] > 2 for t in tracks)
    social, parts = all(track.others for track in tracks), []
    for track, first, count in pieces:
        poses, own = poses_of(track, first, count + 1), slice(first, first + count)
        change = np.square(np.diff(poses, axis=0)).mean(1)
        columns = [change + np.square(track.travel[own, :2]).sum(1), poses[:-1] @ axes]
        columns += [np.abs(track.travel[own])]
        columns += [track.skeleton.points[own, :, 2]] if solid and track.skeleton else []
        gaps = [np.linalg.norm(o.place[own] - track.place[own], axis=1) for o in track.others]
        columns += [np.min(gaps, 0) / track.length] if social else []
        parts.append(ndimage.uniform_filter1d(np.column_stack(columns), round(fps / 5) | 1, 0))
    values = np.concatenate(parts).astype(float)
    return (values - values.mean(0))[:, 1:] / (values.std(0)[1:] + 1e-12), values[:, 0].clip(0)


def _clusters(values: Floats, count: int) -> States:
    some = values[:: -(-len(values) // _FITTED)]
    kmeans = KMeans(min(count, len(some)), n_init=3, random_state=0).fit(some)
    return np.asarray(kmeans.predict(values))


def _gaussian_hmm(values: Floats, start: States, fps: float) -> States:
    """Baum and Welch's method, with a full covariance for each state."""
    count = start.max() + 1
    weights: Floats = np.eye(count)[start] + 1e-9
    transitions, ridge = sticky(count, fps), 0.01 * np.eye(values.shape[1])
    lengths = np.diff([*range(0, len(values), _PIECE), len(values)]).tolist()
    for _ in range(_ROUNDS):
        normals = (
            stats.multivariate_normal(w @ values, np.cov(values.T, aweights=w, bias=True) + ridge)
            for w in (weights / weights.sum(0)).T
        )
        scores = np.column_stack([np.ravel(normal.logpdf(values)) for normal in normals])
        found = posterior(scores, transitions, lengths)
        weights, counts = found.states + 1e-9, found.switches + 0.1
        transitions = counts / counts.sum(1, keepdims=True)
    return np.asarray(weights.argmax(1))
