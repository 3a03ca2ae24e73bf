"""The pairs of frames that a model is fitted to, and the features that they fix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg
from sklearn.utils.extmath import randomized_svd

from unbraid.shared.errors import InputError, warn
from unbraid.sta.config import STAConfig
from unbraid.sta.following import Floats, Track
from unbraid.sta.recipes.behaviour.cues import cues_of, spread_points
from unbraid.sta.recipes.behaviour.features import (
    TRAVEL,
    FeatureMap,
    Steps,
    TrackClip,
    blurred,
    moments_of,
    poses_of,
    raw_steps,
)
from unbraid.sta.recipes.behaviour.fields import AffineFields
from unbraid.sta.recipes.behaviour.markov import Posterior, posterior, runs, sticky
from unbraid.sta.recipes.behaviour.model import BehaviourModel, Gaussians

PIECE = 500
"""Recordings are sampled in pieces of this many pairs, which span several bouts."""

_POSES = 6000  # enough for their principal components
_TICA_LAG = 0.2  # seconds; shorter than most bouts, and longer than the tracker's noise
_TICA_RIDGE = 3.0  # in mean variances, so that a faint but slow cue does not win
_CROP_DIRECTIONS = 30
_TRAVEL_GAIN = 1.5  # a step of travel beside a step of z, each at its usual size
_FAMILIAR_SHARE = 0.95  # of the training pairs
_TEMPERATURES = (1e-4, 30.0)  # the range that --bout-seconds is sought in
_BISECTIONS = 10


@dataclass(frozen=True)
class Sample:
    """Pieces of tracks, and their n pairs end to end."""

    pieces: Sequence[TrackClip]
    features: FeatureMap
    steps: Steps

    @property
    def lengths(self) -> list[int]:
        """The pairs in each piece."""
        return [piece.pairs for piece in self.pieces]

    @property
    def of_crops(self) -> bool:
        """Whether the poses are crops of a video, and not keypoints."""
        return self.pieces[0].source.skeleton is None

    def posterior(self, model: BehaviourModel, evidence: Floats) -> Posterior:
        """The E step, given the `evidence` `(n, K)` for each state."""
        return posterior(model.temperature * evidence, model.transitions, self.lengths)

    def new_model(
        self, gaussians: Gaussians, fields: AffineFields, looks_per_second: float
    ) -> BehaviourModel:
        """A model with bouts of about a second, which counts so many independent looks."""
        fps = self.features.fps
        count = len(gaussians.centres)
        return BehaviourModel(
            features=self.features,
            gaussians=gaussians,
            fields=fields,
            transitions=sticky(count, fps),
            temperature=min(looks_per_second / fps, 1),
            examples=np.zeros((count, self.steps.history.shape[1])),
            familiar=0.0,
            fitted=sum(self.lengths),
        )

    def with_examples(self, model: BehaviourModel) -> BehaviourModel:
        """The model with a typical history of each state, and the distance that is familiar."""
        distances = model.gaussians.distances(self.steps.descriptor)
        familiar = float(np.quantile(distances.min(1), _FAMILIAR_SHARE))
        return replace(model, examples=self.steps.history[distances.argmin(0)], familiar=familiar)

    def paced(self, model: BehaviourModel, evidence: Floats, seconds: float) -> BehaviourModel:
        """Weigh the evidence so that the median bout lasts `seconds`, as nearly as it can."""
        pairs = seconds * self.features.fps
        # Learned transitions would keep up any quick alternation, however little evidence counted.
        model = replace(model, transitions=sticky(len(model), pairs))
        ends = np.cumsum(self.lengths)[:-1]
        low, high = _TEMPERATURES
        for _ in range(_BISECTIONS):
            middle = (low * high) ** 0.5
            states = self.posterior(replace(model, temperature=middle), evidence).states.argmax(1)
            lengths = np.concatenate([runs(path)[1] for path in np.split(states, ends)])
            if np.median(lengths) < pairs:
                high = middle
            else:
                low = middle
        return replace(model, temperature=low)


def thinned(pieces: Sequence[TrackClip], most_pairs: int) -> range:
    """The numbers of evenly spaced pieces that hold about `most_pairs` pairs at most."""
    if not pieces:
        raise InputError("No subject is seen in the training frames. `sta check` shows the tracks.")
    return range(0, len(pieces), -(-sum(piece.pairs for piece in pieces) // most_pairs))


def take_sample(
    pieces: Sequence[TrackClip], fps: float, config: STAConfig, directions: int
) -> Sample:
    """Fit the features to some pieces, and describe their pairs.

    Args:
        pieces: Parts of tracks in which the subject was seen.
        fps: Their rate.
        config: The settings.
        directions: The size of the descriptor, if they have keypoints.

    Returns:
        The sample.
    """
    tracks = [piece.source for piece in pieces]
    lengths = [piece.pairs for piece in pieces]
    stride = -(-sum(lengths) // _POSES)
    poses = [poses_of(piece.source, piece.first, piece.pairs)[::stride] for piece in pieces]
    mean, axes = _principal_axes(np.concatenate(poses), config.latent)
    solid = _all_solid(tracks)
    social = config.social and _all_in_company(tracks)
    skeleton = tracks[0].skeleton
    points = np.arange(0) if skeleton is None else spread_points(skeleton, social)

    parts = []
    for piece in pieces:
        moments = moments_of(piece, mean, axes, fps)
        blocks = cues_of(moments, points, solid, social)
        cues = np.hstack([block.values for block in blocks], dtype=np.float32)
        parts.append(raw_steps(piece, moments, cues))
    raw = Steps.joined(parts)
    if not raw.activity.any():
        raise InputError("Nothing moves in this footage, so it has no behaviour to find.")

    widths = [block.values.shape[1] for block in blocks]
    variances = np.add.reduceat(raw.descriptor.var(0, float), np.cumsum([0, *widths[:-1]]))
    weights = np.array([block.weight for block in blocks])
    scales = np.repeat(weights * np.sqrt(_ratio(1, variances)), widths)
    scaled = raw.descriptor * scales.astype(np.float32)
    if skeleton is None:  # in pixels, the slowest directions are the light and the subject's build
        chosen = np.linalg.eigh(np.cov(scaled.T))[1][:, ::-1][:, :_CROP_DIRECTIONS]
    else:
        chosen = _slowest_directions(scaled, lengths, fps)[:, :directions]

    builds = [track.usual_pose if track.turns else np.zeros_like(mean) for track in tracks]
    features = FeatureMap(
        fps=fps,
        mean=mean,
        build=blurred(np.mean(builds, 0)[None])[0],
        axes=axes,
        gains=_travel_gains(raw.change),
        points=points,
        solid=solid,
        social=social,
        projection=scales[:, None] * chosen,
    )
    return Sample(pieces, features, features.project(raw))


def _all_solid(tracks: Sequence[Track]) -> bool:
    solid = [t for t in tracks if t.skeleton is not None and t.skeleton.points.shape[2] > 2]
    if solid and len(solid) < len(tracks):
        warn(f"Only some files have a z, as {solid[0].video} does, so the run uses none.")
    return len(solid) == len(tracks)


def _all_in_company(tracks: Sequence[Track]) -> bool:
    if tracks[0].skeleton is None:
        return False
    alone = [track for track in tracks if not track.others]
    if alone and len(alone) < len(tracks):
        warn(f"{alone[0].video} has one animal, so the run describes every animal by itself.")
    return not alone


def _principal_axes(poses: Floats, count: int) -> tuple[Floats, Floats]:
    """The mean pose, and axes that divide each component by the root of its spread."""
    mean = poses.mean(0, dtype=float)
    _, sizes, directions = randomized_svd(poses - mean, min(count, *poses.shape), random_state=0)
    sizes = np.maximum(sizes, 0.01 * sizes[0] + 1e-9) / len(poses) ** 0.5
    return mean, directions.T / np.sqrt(sizes * sizes.mean())


def _slowest_directions(cues: Floats, lengths: Sequence[int], fps: float) -> Floats:
    """TICA: the slowest directions first, each times its autocorrelation. It centres `cues`."""
    cues -= cues.mean(0, float)
    lag = max(round(_TICA_LAG * fps), 1)
    pieces = np.split(cues, np.cumsum(lengths)[:-1])
    lagged = sum((piece[:-lag].T @ piece[lag:]).astype(float) for piece in pieces)
    scatter = (cues.T @ cues).astype(float)
    ridge = (_TICA_RIDGE * np.trace(scatter) / len(scatter) + 1e-9) * np.eye(len(scatter))
    correlations, axes = linalg.eigh((lagged + np.transpose(lagged)) / 2, scatter + ridge)
    return np.asarray(axes * np.abs(correlations).clip(1e-3) * len(cues) ** 0.5)[:, ::-1]


def _travel_gains(change: Floats) -> Floats:
    """The factors that bring forward, sideways and turning steps to the size of z's."""
    squares = change**2
    squares = np.minimum(squares, np.quantile(squares, 0.99, 0)).mean(0)  # a rare leap is left out
    forward, sideways, turn = squares[-TRAVEL:]
    sizes = np.array([forward + sideways, forward + sideways, turn])  # the first two share a unit
    return _TRAVEL_GAIN * np.sqrt(_ratio(squares[:-TRAVEL].mean(), sizes))


def _ratio(top: float, bottom: Floats) -> Floats:
    return np.divide(top, bottom, np.zeros_like(bottom), where=bottom > 1e-20)
