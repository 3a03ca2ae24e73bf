"""STA's equation of motion with affine fields, of which one is on at a time."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from unbraid.sta.following import Floats
from unbraid.sta.recipes.behaviour.features import DELAYS, Steps

_LEAST_SPEED = 0.05  # a behaviour that is on never reads as off
_SPEED_SPREAD = 0.3  # the standard deviation of the speed's prior
_FREEDOM = 5.0  # of Student's noise; tracking errors give heavy tails
_RIDGE = 30.0  # in pairs: how strongly each field is drawn to the one that fits all
_LEAST_WEIGHT = 1e-3  # a pair with less is left out of a field's regression, for speed
_NOISE_RIDGE = 1e-3  # of the noise's mean variance


class Fit(NamedTuple):
    """How each field fits each pair, `(n, K)`."""

    speed: Floats
    """The likeliest speed."""
    misfit: Floats
    """The squared error that is left at that speed, in units of the noise."""
    log_likelihood: Floats


@dataclass(frozen=True)
class AffineFields:
    """[Δz, travel] = g W_k [z_t, z_t-2, z_t-4, 1] + noise, with a speed g ~ Normal(1, 0.3²).

    Attributes:
        fields: W, `(K, 3 L + 1, L + 3)`.
        whitener: The inverse root of the noise's covariance, `(L + 3, L + 3)`.
        usual: Each field's median speed in training, `(K,)`.
    """

    fields: Floats
    whitener: Floats
    usual: Floats

    @classmethod
    def still(cls, steps: Steps, count: int) -> Self:
        """Fields that predict no motion."""
        size = steps.change.shape[1]
        return cls(np.zeros((count, steps.history.shape[1], size)), np.eye(size), np.ones(count))

    @classmethod
    def fitted(cls, steps: Steps, weights: Floats, before: "AffineFields | None" = None) -> Self:
        """Fit each field by ridge regression, towards the field that fits all pairs.

        Args:
            steps: The n pairs.
            weights: How far each belongs to each field, `(n, K)`.
            before: Earlier fields, which give each pair's speed and discount outliers.

        Returns:
            The fields.
        """
        speeds = np.ones_like(weights)
        trusted = weights
        if before is not None:
            speeds, misfit, _ = before.fit(steps)
            trusted = weights * (_FREEDOM + steps.change.shape[1]) / (_FREEDOM + misfit)
        zero = np.zeros((steps.history.shape[1], steps.change.shape[1]))
        pooled, _ = _regress(steps, trusted.sum(1), np.ones(len(weights)), zero)
        solved = [_regress(steps, *own, pooled) for own in zip(trusted.T, speeds.T, strict=True)]
        fields = np.stack([field for field, _ in solved])
        noise = np.sum([scatter for _, scatter in solved], axis=0) / weights.sum()
        noise += (_NOISE_RIDGE * np.trace(noise) / len(noise) + 1e-12) * np.eye(len(noise))
        whitener = np.linalg.cholesky(np.linalg.inv(noise))

        speeds = cls(fields, whitener, np.ones(len(fields))).fit(steps).speed
        members = weights >= np.minimum(weights.max(0), 0.5)
        usual = [np.median(speeds[members[:, k], k]) for k in range(len(fields))]
        return cls(fields, whitener, np.array(usual))

    def fit(self, steps: Steps) -> Fit:
        """Find the speed at which each field best explains each pair."""
        wanted = steps.change @ self.whitener
        moves = steps.history @ (self.fields @ self.whitener)
        along = np.einsum("knd,nd->kn", moves, wanted)
        size = np.einsum("knd,knd->kn", moves, moves)
        speed = ((along + _SPEED_SPREAD**-2) / (size + _SPEED_SPREAD**-2)).clip(_LEAST_SPEED)
        misfit = (np.square(wanted).sum(-1) + speed * (speed * size - 2 * along)).clip(0)
        noise = -(_FREEDOM + wanted.shape[-1]) / 2 * np.log1p(misfit / _FREEDOM)
        prior = -(((speed - 1) / _SPEED_SPREAD) ** 2) / 2
        return Fit(speed.T, misfit.T, (noise + prior + np.linalg.slogdet(self.whitener)[1]).T)

    def play(self, history: Floats, moves: Floats, part: str) -> Floats:
        """Follow the fields from one `history`.

        Args:
            history: A row of `Steps.history`.
            moves: The speed of each field in each step, `(T, K)`. 1 is the usual speed.
            part: `both`, or only the `potential` or the `rotational` part of each field.

        Returns:
            z, `(T + 1, L)`.
        """
        delayed = history[:-1].reshape(len(DELAYS), -1)
        size = delayed.shape[1]
        fields = self.fields[..., :size]
        rotation = np.zeros_like(fields)  # of a linear field, it is the skew-symmetric part
        rotation[:, :size] = (fields[:, :size] - fields[:, :size].swapaxes(1, 2)) / 2
        followed = {"both": fields, "potential": fields - rotation, "rotational": rotation}[part]

        path = [delayed[np.searchsorted(DELAYS, ago)] for ago in range(max(DELAYS), -1, -1)]
        for speeds in moves:
            now = np.concatenate([*(path[-1 - delay] for delay in DELAYS), [1]])
            path.append(path[-1] + speeds * self.usual @ (now @ followed))
        return np.stack(path[max(DELAYS) :])


def _regress(steps: Steps, weight: Floats, speed: Floats, prior: Floats) -> tuple[Floats, Floats]:
    """One field by weighted ridge regression towards `prior`, and the scatter of its residuals."""
    used = weight > _LEAST_WEIGHT
    design = steps.history[used] * speed[used, None]
    wanted = steps.change[used]
    weighted = design.T * weight[used]
    ridge = _RIDGE * np.eye(design.shape[1])
    field = np.linalg.solve(weighted @ design + ridge, weighted @ wanted + ridge @ prior)
    residuals = wanted - design @ field
    return field, (residuals.T * weight[used]) @ residuals
