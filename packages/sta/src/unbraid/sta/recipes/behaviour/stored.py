"""A run's weights as a model, in whichever format they were stored."""

import dataclasses
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from unbraid.sta.following import Floats
from unbraid.sta.recipes.behaviour.cues import Moments
from unbraid.sta.recipes.behaviour.model import SwitchingFields
from unbraid.sta.recipes.behaviour.paths import States, posterior, runs, viterbi

_REST = -1


def stored_model(tensors: dict[str, Tensor], fps: float) -> SwitchingFields:
    """The inverse of `as_module`, from its state."""
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    if "transitions" in arrays:
        return SwitchingFields(**arrays)
    count, width = arrays["centres"].shape
    switch = np.exp(-min(float(arrays["cost"]), 200)) * (1 - np.eye(count)) + np.eye(count)
    spread = arrays.pop("spread")
    blank = {field.name: np.zeros(()) for field in dataclasses.fields(SwitchingFields)}
    return _HardFields(**blank | arrays).replace(
        fps=fps,
        metric=np.eye(width) / np.sqrt(spread),
        familiar=arrays["familiar"] / spread,
        transitions=switch / switch.sum(1),
        temperature=1,
    )


@dataclass(frozen=True)
class _HardFields(SwitchingFields):
    """A model of format 2, which has other descriptors, a cost for a switch, and pairs at rest."""

    window: Floats
    brisk: Floats
    weights: Floats
    cost: Floats
    still: Floats
    idle: Floats

    def cues(self, moments: Moments) -> Floats:
        from scipy import ndimage

        def around(values: Floats) -> Floats:
            return np.asarray(ndimage.uniform_filter1d(values.astype(float), int(self.window), 0))

        travel = around(moments.frames(moments.track.travel) ** 2).clip(0) ** 0.25
        travel = travel * np.sqrt(self.gains)
        if self.brisk:
            squares = np.square(around(moments.frames(moments.track.rates)) * (1, 1, 1 / 3))
            travel = 1 - self.brisk**2 / (squares.sum(1, keepdims=True) + self.brisk**2)
        parts = around(moments.squares).clip(0) ** 0.25, travel, around(moments.z[:-1])
        return np.hstack([part * weight for part, weight in zip(parts, self.weights, strict=True)])

    def decode(self, scores: Floats, activity: Floats) -> tuple[Floats, States]:
        quiet, lengths = runs((activity <= self.still).astype(np.intp))
        resting = np.repeat((quiet > 0) & (lengths >= min(2, len(scores))), lengths)
        labels, lengths = runs(np.where(resting, _REST, viterbi(scores, float(self.cost))))
        for bout, own in enumerate(np.split(activity, lengths.cumsum()[:-1])):
            if self.idle[labels[bout]] > 0 and np.median(own) <= self.idle[labels[bout]]:
                labels[bout] = _REST
        states, chances = np.repeat(labels, lengths), posterior(scores, self.transitions).states
        chances = chances.clip(1e-3) / np.maximum(chances.clip(1e-3).sum(1, keepdims=True), 1)
        stirring = 0.99 * (activity / max(float(self.still), 1e-30)).clip(max=1)
        chances *= np.where(states != _REST, 1, stirring)[:, None]
        return (chances + (states[:, None] == np.arange(scores.shape[1]))) / 2, states
