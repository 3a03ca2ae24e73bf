"""STA's equation with affine fields, of which one is on at a time."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.sta.following import Floats
from unbraid.sta.recipes.behaviour.paths import REST, States, runs
from unbraid.sta.recipes.behaviour.steps import DELAYS, Steps, Stretch, steps_of

LEAST_SPEED = 0.05
_SPEED_SPREAD, _TAILS = 0.3, 5.0
_LEAST_REST = 2  # pairs; one alone is a repeated frame


@dataclass(frozen=True)
class SwitchingFields:
    """[Δz, travel] = g W_k [z_t, z_t-2, z_t-4, 1] + noise, beside a Gaussian over a descriptor.

    The speed g is Normal(1, 0.3²), and the noise is Student's. The descriptor says which parts of
    the subject move, how it travels and how it is posed.

    Attributes:
        mean: The mean pose, `(D,)`.
        build: What was taken from an animal's poses as its own, on average: `(D,)`, or 0.
        axes: From a pose to z, `(D, L)`.
        gains: Of the three channels of travel, beside z's.
        window: The pairs over which the descriptor is averaged.
        brisk: The pace that counts as half on the move. With 0, the descriptor has each channel
            of travel instead.
        weights: Of the descriptor's energy, travel and posture.
        centres: Each field's mean descriptor, `(K, F)`.
        spread: The descriptor's variance about those, over the weight of its evidence.
        fields: W, `(K, 3 L + 1, L + 3)`.
        whitener: The inverse root of the noise's covariance, `(L + 3, L + 3)`.
        dynamics: The weight of the fields' evidence.
        cost: Of a switch, in nats.
        still: The activity under which nothing moves.
        idle: For a field that in training held only the stirring of a subject at rest, the most
            activity that it usually had; for others 0. `(K,)`.
        usual: Each field's median speed in training, `(K,)`.
        examples: A history that is typical of each field, `(K, 3 L + 1)`.
        familiar: The usual distance of training descriptors from their nearest centre.
        agreement: The mean adjusted Rand index between the states of its restarts.
    """

    mean: Floats
    build: Floats
    axes: Floats
    gains: Floats
    window: Floats
    brisk: Floats
    weights: Floats
    centres: Floats
    spread: Floats
    fields: Floats
    whitener: Floats
    dynamics: Floats
    cost: Floats
    still: Floats
    idle: Floats
    usual: Floats
    examples: Floats
    familiar: Floats
    agreement: Floats

    def replace(self, **changes: Any) -> "SwitchingFields":
        """A copy with other values."""
        return dataclasses.replace(self, **{k: np.asarray(v, float) for k, v in changes.items()})

    def steps(self, stretch: Stretch) -> Steps:
        """What this model reads of a stretch."""
        return steps_of(stretch, self.mean, self.axes, int(self.window))

    def targets(self, steps: Steps) -> Floats:
        """What the fields predict, `(n, L + 3)`."""
        return np.asarray(steps.change * np.concatenate([np.ones(self.axes.shape[1]), self.gains]))

    def parts(self, steps: Steps) -> tuple[Floats, Floats, Floats]:
        """The descriptor's energy, travel and posture, before they are weighted."""
        if not self.brisk:
            return steps.energy, steps.travel * np.sqrt(self.gains), steps.posture
        squares = np.square(steps.pace)[:, None]
        return steps.energy, squares / (squares + self.brisk**2), steps.posture

    def descriptors(self, steps: Steps) -> Floats:
        """`(n, F)`."""
        return np.hstack([p * w for p, w in zip(self.parts(steps), self.weights, strict=True)])

    def distances(self, steps: Steps) -> Floats:
        """The squared distance of each descriptor from each centre, `(n, K)`."""
        found = self.descriptors(steps)
        squares = np.square(found).sum(1)[:, None] + np.square(self.centres).sum(1)
        return np.asarray(squares - 2 * found @ self.centres.T).clip(0)

    def fit_steps(self, steps: Steps) -> tuple[Floats, Floats, Floats]:
        """For each pair and field `(n, K)`: the best speed, its misfit, and its log likelihood."""
        wanted = self.targets(steps) @ self.whitener
        moves = steps.history @ (self.fields @ self.whitener)
        along, size = (moves * wanted).sum(-1), np.square(moves).sum(-1)
        speed = ((along + _SPEED_SPREAD**-2) / (size + _SPEED_SPREAD**-2)).clip(LEAST_SPEED)
        misfit = np.square(wanted - speed[..., None] * moves).sum(-1)
        score = -(_TAILS + wanted.shape[-1]) / 2 * np.log1p(misfit / _TAILS)
        score += np.linalg.slogdet(self.whitener)[1] - ((speed - 1) / _SPEED_SPREAD) ** 2 / 2
        return speed.T, misfit.T, score.T

    def trust(self, misfit: Floats) -> Floats:
        """The weight that Student's noise gives to a pair with this misfit."""
        return np.asarray((_TAILS + self.fields.shape[-1]) / (_TAILS + misfit))

    def scores(self, steps: Steps) -> tuple[Floats, Floats]:
        """The evidence for each field in each pair, and its speed: both `(n, K)`."""
        speed, _, fit = self.fit_steps(steps)
        return self.dynamics * fit - self.distances(steps) / (2 * self.spread), speed

    def rested(self, states: States, activity: Floats) -> States:
        """The same states, but `REST` wherever nothing moves."""
        quiet, lengths = runs((activity <= self.still).astype(np.intp))
        lasting = lengths >= min(_LEAST_REST, len(states))
        return np.where(np.repeat((quiet > 0) & lasting, lengths), REST, states)

    def calmed(self, states: States, activity: Floats) -> States:
        """The same states, but `REST` in each bout of an idle field that is as quiet as usual."""
        labels, lengths = runs(states)
        ends = lengths.cumsum()
        for bout in np.flatnonzero(self.idle[labels] > 0):
            if (
                np.median(activity[ends[bout] - lengths[bout] : ends[bout]])
                <= self.idle[labels[bout]]
            ):
                labels[bout] = REST
        return np.repeat(labels, lengths)

    def play(self, history: Floats, moves: Floats, part: str) -> Floats:
        """The poses `(T + 1, D)` that `moves` `(T, K)` lead through, from one `history`."""
        size = self.axes.shape[1]
        first = history[:-1].reshape(len(DELAYS), size)
        path = [first[np.searchsorted(DELAYS, ago)] for ago in range(max(DELAYS), -1, -1)]
        fields = self.fields[..., :size].copy()
        if part != "both":  # of a linear field, the gradient is the symmetric part
            rotation = (fields[:, :size] - fields[:, :size].swapaxes(1, 2)) / 2
            fields[:, :size] -= rotation
            if part == "rotational":
                fields = np.pad(rotation, ((0, 0), (0, fields.shape[1] - size), (0, 0)))
        for speeds in moves:
            now = np.concatenate([*(path[-1 - delay] for delay in DELAYS), [1]])
            path.append(path[-1] + speeds * self.usual @ (now @ fields))
        return np.asarray(self.mean + np.stack(path[max(DELAYS) :]) @ np.linalg.pinv(self.axes))

    def as_module(self) -> nn.Module:
        """Its arrays as the buffers of a module, which is how a run keeps a model."""
        module = nn.Module()
        for name, value in vars(self).items():
            module.register_buffer(name, torch.tensor(np.array(value, float)))
        return module

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "SwitchingFields":
        """The inverse of `as_module`, from its state."""
        return cls(**{name: tensor.numpy() for name, tensor in tensors.items()})
