"""The models of behaviours that earlier releases stored. Only their runs need this code.

Format 3 took every nth keypoint for the posture, and answered for footage unlike its own. Format 2
also had other cues, a fixed cost for a switch, and pairs at rest.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from unbraid.sta.annotations import NO_STATE
from unbraid.sta.following import Floats
from unbraid.sta.recipes.behaviour.cues import Moments
from unbraid.sta.recipes.behaviour.features import FeatureMap
from unbraid.sta.recipes.behaviour.markov import States, posterior, runs
from unbraid.sta.recipes.behaviour.model import Arrays, BehaviourModel, build_from

_MOST_POINTS = 16


@dataclass(frozen=True, kw_only=True)
class _Format3Model(BehaviourModel):
    from_earlier_release: ClassVar[bool] = True


def earlier_model(arrays: Arrays, fps: float) -> BehaviourModel:
    """The model of a run of format 2 or 3."""
    count = arrays["mean"].size // 2
    arrays = {**arrays, "points": np.arange(0, count, math.ceil(count / _MOST_POINTS))}
    arrays |= dict.fromkeys(("discriminant", "bias", "other", "margins"), np.zeros((), int))
    if "transitions" in arrays:
        return _Format3Model.from_arrays(arrays)

    states, width = arrays["centres"].shape
    switch = np.exp(-min(arrays["cost"].item(), 200)) * (1 - np.eye(states)) + np.eye(states)
    spread = arrays["spread"].item()
    lacking = ("build", "solid", "social", "dynamics", "agreement", "fitted")
    arrays = dict.fromkeys(lacking, np.zeros(())) | arrays
    arrays |= {
        "fps": np.array(fps),
        "metric": np.eye(width) / np.sqrt(spread),
        "familiar": np.array(arrays["familiar"].item() / spread),
        "transitions": switch / switch.sum(1),
        "temperature": np.ones(()),
    }
    model = _Format2Model.from_arrays(arrays | {"projection": np.zeros(())})
    features = build_from(_Format2Features, arrays, {"projection": np.eye(width)})
    return dataclasses.replace(model, features=features)


@dataclass(frozen=True)
class _Format2Features(FeatureMap):
    window: float
    brisk: float
    weights: Floats

    def cues(self, moments: Moments) -> Floats:
        from scipy import ndimage

        def around(values: Floats) -> Floats:
            return np.asarray(ndimage.uniform_filter1d(values.astype(float), int(self.window), 0))

        if self.brisk:
            squares = np.square(around(moments.pairs(moments.track.rates)) * (1, 1, 1 / 3))
            travel = 1 - self.brisk**2 / (squares.sum(1, keepdims=True) + self.brisk**2)
        else:
            travel = around(moments.pairs(moments.track.travel) ** 2).clip(0) ** 0.25
            travel = travel * np.sqrt(self.gains)
        parts = around(moments.squares).clip(0) ** 0.25, travel, around(moments.z[:-1])
        return np.hstack([part * weight for part, weight in zip(parts, self.weights, strict=True)])


@dataclass(frozen=True, kw_only=True)
class _Format2Model(_Format3Model):
    """Attributes: the `cost` of a switch; the activity of `still` pairs, and of `idle` bouts."""

    cost: float
    still: float
    idle: Floats

    def path(self, scores: Floats, activity: Floats) -> tuple[Floats, States]:
        quiet, lengths = runs((activity <= self.still).astype(np.intp))
        resting = np.repeat((quiet > 0) & (lengths >= min(2, len(scores))), lengths)
        labels, lengths = runs(np.where(resting, NO_STATE, viterbi(scores, self.cost)))
        for bout, own in enumerate(np.split(activity, lengths.cumsum()[:-1])):
            idle = self.idle[labels[bout]]
            if idle > 0 and np.median(own) <= idle:
                labels[bout] = NO_STATE
        states = np.repeat(labels, lengths)

        probability = posterior(scores, self.transitions).states.clip(1e-3)
        probability /= np.maximum(probability.sum(1, keepdims=True), 1)
        stirring = 0.99 * (activity / max(self.still, 1e-30)).clip(max=1)
        probability *= np.where(states == NO_STATE, stirring, 1)[:, None]
        chosen = states[:, None] == np.arange(len(self))
        return np.where(chosen, probability + 1, probability) / 2, states


def viterbi(scores: Floats, cost: float) -> States:
    """The states `(n,)` with the greatest sum of `scores` `(n, K)`, less `cost` for each switch."""
    totals = np.empty(scores.shape)
    total = np.zeros(scores.shape[1])
    for row, kept in zip(scores, totals, strict=True):
        total = np.add(np.maximum(total, max(total.tolist()) - cost), row, out=kept)
    best = totals.argmax(1).tolist()
    stays = (totals >= totals.max(1, keepdims=True) - cost).tolist()
    states = np.empty(len(scores), np.intp)
    state = best[-1]
    for moment in reversed(range(len(scores))):
        if not stays[moment][state]:
            state = best[moment]
        states[moment] = state
    return states
