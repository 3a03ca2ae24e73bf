"""The baseline of teaching: a random forest on windowed features, in the manner of SimBA."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier

from unbraid.sta.following import Floats
from unbraid.sta.recipes.behaviour.cues import Moments, nearest_other
from unbraid.sta.recipes.behaviour.features import FeatureMap, TrackClip, own_rows
from unbraid.sta.recipes.behaviour.markov import States
from unbraid.sta.recipes.behaviour.teaching.classifier import balanced_rows
from unbraid.sta.recipes.behaviour.trees import Trees

TREES = 30
PAIRS_OF_A_TREE = 1500  # its splits are exact, which on all the pairs would take most of a minute

_WINDOWS = (0.5, 2.0)  # seconds
_SMOOTHING = 0.5  # seconds over which its probabilities are averaged


def forest_features(features: FeatureMap, clip: TrackClip) -> Floats:
    """The mean, spread and trend of plain measurements in two windows, `(n, F)`."""
    moments = features.moments(clip)
    values = _measurements(features, moments).astype(float)
    columns = []
    for seconds in _WINDOWS:
        size = round(seconds * features.fps) | 1
        mean = ndimage.uniform_filter1d(values, size, 0)
        variance = ndimage.uniform_filter1d(values**2, size, 0) - mean**2
        columns += [mean, np.sqrt(variance.clip(0)), np.diff(mean, axis=0, prepend=mean[:1])]
    return np.hstack(columns, dtype=np.float32)[own_rows(clip, moments)]


def _measurements(features: FeatureMap, moments: Moments) -> Floats:
    """Distances, speeds and heights of keypoints; or the components and the motion of crops."""
    track = moments.track
    columns = [np.abs(moments.pairs(track.rates))]
    if track.skeleton is None:
        return np.hstack([*columns, moments.z[:-1], np.sqrt(moments.squares)])
    points = moments.frames(track.skeleton.points)[..., : 3 if features.solid else 2]
    body = points[:-1, features.points]
    one, other = np.triu_indices(body.shape[1], 1)
    columns.append(np.linalg.norm(body[:, one] - body[:, other], axis=-1))
    columns.append(np.linalg.norm(np.diff(points, axis=0), axis=-1))
    if features.solid:
        columns.append(points[:-1, :, 2])
    if features.social:
        others, which = nearest_other(moments, points)
        partner = others[which, np.arange(len(which))][:, features.points]
        apart = np.linalg.norm(body[:, :, None] - partner[:, None], axis=-1)
        columns.append(apart.reshape(len(body), -1))
    return np.hstack(columns)


def fit_forest(
    features: Floats,
    targets: States,
    classes: int,
    other: int,
    seed: int,
    *,
    trees: int = TREES,
    pairs_of_a_tree: int = PAIRS_OF_A_TREE,
) -> Trees:
    """A random forest, on the sample of pairs that the model's own trees get."""
    rows = balanced_rows(targets, other, seed)
    drawn = min(pairs_of_a_tree, len(rows))
    forest = RandomForestClassifier(trees, max_samples=drawn, random_state=seed)
    return Trees.of(forest.fit(np.asfortranarray(features[rows]), targets[rows]), classes)


def smoothed_votes(probabilities: Floats, lengths: Sequence[int], fps: float) -> Floats:
    """Average the forest's probabilities `(n, K)` over time, within pieces of these lengths."""
    size = round(_SMOOTHING * fps) | 1
    pieces = np.split(probabilities, np.cumsum(lengths)[:-1])
    return np.concatenate([ndimage.uniform_filter1d(piece, size, 0) for piece in pieces])
