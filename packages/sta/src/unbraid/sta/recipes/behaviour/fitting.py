"""Fitting the switching fields: a start by k-means, then hard EM."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unbraid.shared.errors import InputError
from unbraid.shared.metrics import one_thread
from unbraid.sta.following import Floats
from unbraid.sta.recipes.behaviour.model import SwitchingFields
from unbraid.sta.recipes.behaviour.paths import REST, States, each_viterbi, runs
from unbraid.sta.recipes.behaviour.steps import Steps, Stretch, poses_of, smoothed, steps_of


class Viewpoint(NamedTuple):
    """What differs between a person from the side and an animal from above.

    Attributes:
        bout_seconds: Unless given.
        window: The seconds over which the descriptor is averaged.
        spreads: Of the descriptor's energy, travel and posture.
        paced: Whether its travel says only how surely the subject is on the move.
        dynamics: The weight of the fields' evidence.
    """

    bout_seconds: float
    window: float
    spreads: tuple[float, float, float]
    paced: bool
    dynamics: float


PERSON = Viewpoint(2.4, 0.5, (1.0, 0.7, 0.0), False, 1.0)
ANIMAL = Viewpoint(0.2, 0.2, (0.5, 0.7, 1.0), True, 0.1)

_EVIDENCE = 4.0  # about the number of the descriptor's free directions
_MOST_PAIRS, _PIECE, _POSES = 30_000, 1000, 6000
_TRAVEL_GAIN, _RIDGE = 1.5, 30.0
_SLOWEST = 0.02  # body lengths a second; below it, all speeds are alike
_STILL = 0.0005  # of the mean activity
_IDLE, _LEAST_REST = 0.02, 0.02
_MOST_COST = 3000.0


class Sample:
    """Up to 30,000 pairs from all over some stretches, and the model's part that they fix."""

    def __init__(
        self, stretches: Sequence[Stretch], fps: float, latent: int, viewpoint: Viewpoint
    ) -> None:
        pieces = [piece for stretch in stretches for piece in stretch.pieces(_PIECE)]
        pieces = pieces[:: -(-sum(piece.pairs for piece in pieces) // _MOST_PAIRS)]
        self.fps, self.lengths = fps, [piece.pairs for piece in pieces]
        stride = -(-sum(self.lengths) // _POSES)
        poses = [poses_of(*piece)[::stride] for piece in pieces]
        mean, axes = _components(np.concatenate(poses), latent)
        window = 2 * round(viewpoint.window * fps / 2 - 0.01) + 1
        self.steps = steps = Steps.joined([steps_of(p, mean, axes, window) for p in pieces])
        if not steps.activity.any():
            raise InputError("Nothing moves in this footage, so it has no behaviour to find.")
        # Forward and sideways travel share a unit. A rare leap must not set it.
        squares = np.minimum(steps.change**2, np.quantile(steps.change**2, 0.99, 0)).mean(0)
        sizes = np.array([squares[-3:-1].sum()] * 2 + [squares[-1]])
        gains = _TRAVEL_GAIN * np.sqrt(_ratio(squares[:-3].mean(), sizes))
        brisk = np.exp(_otsu(np.log(steps.pace + _SLOWEST))) if viewpoint.paced else 0
        empty = (field.name for field in dataclasses.fields(SwitchingFields))
        blank = SwitchingFields(**{name: np.zeros(()) for name in empty}).replace(
            mean=mean, axes=axes, gains=gains, window=window, brisk=brisk
        )
        spreads = np.array([part.var(0).sum() for part in blank.parts(steps)])
        self.blank = blank.replace(
            weights=viewpoint.spreads * np.sqrt(_ratio(1, spreads)),
            dynamics=viewpoint.dynamics,
            build=smoothed(np.mean([p.track.usual_pose * p.track.turns for p in pieces], 0)[None])[
                0
            ],
            still=_STILL * steps.activity.mean(),
        )

    def start(self, count: int, cost: float, seed: int) -> tuple[SwitchingFields, States]:
        """k-means on the descriptors of the pairs that move; then fields for those clusters."""
        from sklearn.cluster import KMeans

        moving = (
            self.blank.rested(np.zeros(sum(self.lengths), np.intp), self.steps.activity) != REST
        )
        descriptors = self.blank.descriptors(self.steps)
        if len(np.unique(descriptors[moving], axis=0)) < count:
            raise InputError(f"This footage has too little motion for {count} --fields.")
        with one_thread():
            kmeans = KMeans(count, n_init=2, random_state=seed).fit(descriptors[moving])
        spread = max(kmeans.inertia_ / moving.sum(), 1e-6) / _EVIDENCE
        model = self.blank.replace(centres=kmeans.cluster_centers_, spread=spread, cost=cost)
        states = self.clustered(model)
        return self.refit(model, states), states

    def clustered(self, model: SwitchingFields) -> States:
        """The states by the descriptors alone."""
        scores = -model.distances(self.steps) / (2 * model.spread)
        states = each_viterbi(scores, self.lengths, float(model.cost) / 4)
        return model.rested(states, self.steps.activity)

    def relabel(self, model: SwitchingFields) -> tuple[States, float]:
        """The E step. Also gives the loss: the negative score of those states, for each pair."""
        scores = model.scores(self.steps)[0]
        states = each_viterbi(scores, self.lengths, float(model.cost))
        total = scores[np.arange(len(states)), states].sum() - model.cost * len(runs(states)[0])
        return model.rested(states, self.steps.activity), float(-total / len(states))

    def refit(self, model: SwitchingFields, states: States) -> SwitchingFields:
        """The M step: each field by ridge regression towards the field that fits all."""
        history, targets = self.steps.history, model.targets(self.steps)
        count, rows, moving = len(model.centres), np.arange(len(states)), states != REST
        speed, trust = np.ones((2, len(states)))
        if model.fields.ndim:
            speeds, misfits, _ = model.fit_steps(self.steps)
            speed[:], trust[:] = speeds[rows, states], model.trust(misfits[rows, states])
        design, ridge = history * speed[:, None], _RIDGE * np.eye(history.shape[1])

        def solve(where: States, prior: Floats) -> tuple[Floats, Floats]:
            weighted = design[where].T * trust[where]
            gram, pull = weighted @ design[where] + ridge, weighted @ targets[where] + ridge @ prior
            field = np.linalg.solve(gram, pull)
            left = targets[where] - design[where] @ field
            return field, (left.T * trust[where]) @ left

        pooled = solve(rows[moving], np.zeros((history.shape[1], targets.shape[1])))[0]
        members = [rows[states == k] for k in range(count)]
        fields, scatters = map(np.stack, zip(*(solve(m, pooled) for m in members), strict=True))
        common = scatters.sum(0) / moving.sum()
        common += (1e-3 * np.trace(common) / len(common) + 1e-12) * np.eye(len(common))
        descriptors = model.descriptors(self.steps)
        kept = zip(members, model.centres, strict=True)
        centres = np.stack([descriptors[m].mean(0) if len(m) else centre for m, centre in kept])
        model = model.replace(
            fields=fields, whitener=np.linalg.cholesky(np.linalg.inv(common)), centres=centres
        )
        speeds, distances = model.fit_steps(self.steps)[0], model.distances(self.steps)
        typical = [m[distances[m, k].argmin()] if len(m) else 0 for k, m in enumerate(members)]
        return model.replace(
            idle=[self._stirring(m) if len(m) else 0 for m in members],
            usual=[np.median(speeds[m, k]) if len(m) else 1 for k, m in enumerate(members)],
            examples=history[typical],
            familiar=np.quantile(distances[moving].min(1), 0.95),
        )

    def _stirring(self, members: States) -> float:
        """How much these pairs move, if it is little and the subject at times rests. Else 0."""
        activity = self.steps.activity
        rests = (activity <= self.blank.still).mean() > _LEAST_REST
        idle = rests and np.median(activity[members]) < _IDLE * activity.mean()
        return float(np.quantile(activity[members], 0.95)) if idle else 0

    def paced(self, model: SwitchingFields, seconds: float) -> SwitchingFields:
        """With the cost of a switch at which the median bout lasts `seconds`, as near as may be."""
        scores, ends = model.scores(self.steps)[0], np.cumsum(self.lengths)[:-1]
        low, high = 0.1, _MOST_COST
        for _ in range(9):
            cost = (low * high) ** 0.5
            paths = np.split(each_viterbi(scores, self.lengths, cost), ends)
            usual = np.median(np.concatenate([runs(path)[1] for path in paths])) / self.fps
            low, high = (cost, high) if usual < seconds else (low, cost)
        return model.replace(cost=high)


def _otsu(values: Floats) -> float:
    """The threshold that leaves the most variance between the values on its two sides."""
    ordered, below = np.sort(values), np.arange(1, len(values))
    sums = ordered.cumsum()
    gaps = sums[:-1] / below - (sums[-1] - sums[:-1]) / below[::-1]
    return float(ordered[(below * below[::-1] * gaps**2).argmax() if len(below) else 0])


def _ratio(top: float, bottom: Floats) -> Floats:
    return np.divide(top, bottom, np.zeros_like(bottom), where=bottom > 1e-20)


def _components(poses: Floats, latent: int) -> tuple[Floats, Floats]:
    """The mean, and axes that divide each component by the root of its spread."""
    from sklearn.utils.extmath import randomized_svd

    mean = poses.mean(0, dtype=float)
    _, sizes, directions = randomized_svd(poses - mean, min(latent, *poses.shape), random_state=0)
    sizes = np.maximum(sizes, 0.01 * sizes[0] + 1e-9) / len(poses) ** 0.5
    return mean, directions.T / np.sqrt(sizes * sizes.mean())
