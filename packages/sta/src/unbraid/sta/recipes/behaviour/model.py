"""The model of behaviours: a hidden Markov chain, and the evidence for its states."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from unbraid.sta.data.clips import Clip
from unbraid.sta.following import Floats, Track
from unbraid.sta.recipes.behaviour.features import FeatureMap, Steps, pairs_of, seen_pieces
from unbraid.sta.recipes.behaviour.fields import AffineFields
from unbraid.sta.recipes.behaviour.markov import States, posterior
from unbraid.sta.recipes.behaviour.trees import Trees

_LEAST_VOTE = 0.001  # added to the trees' probabilities, so that no one pair can veto a state
_LEAST_GAUSSIAN = 0.01  # the same for the Gaussians', which are far too sure of themselves

Arrays = Mapping[str, NDArray[np.generic]]
Part = TypeVar("Part")


@dataclass(frozen=True)
class Gaussians:
    """A Gaussian over the descriptor for each state. They share one covariance.

    Attributes:
        centres: `(K, F)`.
        metric: The inverse root of the covariance, `(F, F)`.
    """

    centres: Floats
    metric: Floats

    @classmethod
    def fitted(cls, descriptor: Floats, weights: Floats, shrinkage: float) -> Self:
        """Fit them to pairs that belong to the states by `weights` `(n, K)`, which may be all 0.

        Returns:
            Gaussians whose covariance is drawn towards a sphere by the share `shrinkage`.
        """
        sizes = weights.sum(0) + 1e-9
        centres = weights.T @ descriptor / sizes[:, None]
        total = (descriptor.T * weights.sum(1)) @ descriptor
        within = (total - (centres.T * sizes) @ centres) / sizes.sum()
        sphere = (np.trace(within) / len(within) + 1e-9) * np.eye(len(within))
        covariance = (1 - shrinkage) * within + shrinkage * sphere
        return cls(centres, np.linalg.cholesky(np.linalg.inv(covariance)))

    def distances(self, descriptor: Floats) -> Floats:
        """The squared Mahalanobis distance of each pair from each centre, `(n, K)`."""
        points = descriptor @ self.metric
        centres = self.centres @ self.metric
        squares = np.square(points).sum(1)[:, None] + np.square(centres).sum(1)
        return np.asarray(squares - 2 * points @ centres.T).clip(0)

    def log_density(self, descriptor: Floats) -> Floats:
        """Up to a constant, `(n, K)`."""
        return np.asarray(np.linalg.slogdet(self.metric)[1] - self.distances(descriptor) / 2)


class Decoded(NamedTuple):
    """What a model makes of each of a track's n pairs. Unseen pairs hold no evidence."""

    states: States
    """`(n,)`."""
    probability: Floats
    """`(n, K)`."""
    speeds: Floats
    """`(n, K)`: were the state on. 1 is its usual speed."""
    distance: Floats
    """`(n,)`: the squared distance from the nearest centre, or NaN where it was not seen."""


@dataclass(frozen=True, kw_only=True)
class BehaviourModel:
    """A Markov chain over K behaviours.

    The evidence for a discovered behaviour is its Gaussian, and its field as far as `dynamics`
    says. That for a taught one is the vote of the `trees`, and its Gaussian as far as
    `discriminant` says.

    Attributes:
        features: How a track is described.
        gaussians: Where each behaviour lies among the descriptors.
        fields: How each moves the pose.
        transitions: The chance of each next state, `(K, K)`.
        temperature: The weight of one pair's evidence, which its neighbours mostly repeat.
        dynamics: The weight of the fields' evidence.
        trees: The classifier of a taught model.
        discriminant: The weight of the Gaussians' evidence beside theirs.
        bias: Added to a taught model's evidence for each state, `(K,)`.
        other: The state of the time that is none of the taught behaviours, if it has `margins`.
        margins: The log odds by which each behaviour must beat that state, `(K,)`; or 0.
        examples: A history that is typical of each behaviour, `(K, 3 L + 1)`.
        familiar: The squared distance from the nearest centre that few training pairs exceed.
        agreement: The mean adjusted Rand index between the states of its restarts.
        fitted: How many pairs it was fitted to.
    """

    from_earlier_release: ClassVar[bool] = False

    features: FeatureMap
    gaussians: Gaussians
    fields: AffineFields
    transitions: Floats
    temperature: float
    dynamics: float = 0.0
    trees: Trees | None = None
    discriminant: float = 0.0
    bias: Floats | float = 0.0
    other: int = 0
    margins: Floats | float = 0.0
    examples: Floats
    familiar: float
    agreement: float = 0.0
    fitted: float = 0

    def __len__(self) -> int:
        return len(self.transitions)

    def evidence(self, steps: Steps) -> Floats:
        """The log likelihood of each pair under each state's Gaussian and field, `(n, K)`."""
        evidence = self.gaussians.log_density(steps.descriptor)
        if self.dynamics:
            evidence += self.dynamics * self.fields.fit(steps).log_likelihood
        return evidence

    def decode(self, track: Track) -> Decoded:
        """Score a track a piece at a time, and find its likeliest states."""
        pairs = len(track) - 1
        evidence = np.zeros((pairs, len(self)))
        speeds = np.zeros((pairs, len(self)))
        activity = np.zeros(pairs)
        distance = np.full(pairs, np.nan)
        for piece in seen_pieces([Clip.whole(track)]):
            rows = pairs_of(piece)
            if self.trees is None:
                steps = self.features.steps(piece)
                evidence[rows] = self.evidence(steps)
            else:
                steps, features = self.features.steps_and_tree_features(piece)
                votes = self.trees.probabilities(features)
                densities = self.gaussians.log_density(steps.descriptor)
                evidence[rows] = taught_evidence(votes, densities, self.discriminant) + self.bias
            speeds[rows] = self.fields.fit(steps).speed / self.fields.usual
            activity[rows] = steps.activity
            distance[rows] = self.gaussians.distances(steps.descriptor).min(1)
        probability, states = self.path(self.temperature * evidence, activity)
        return Decoded(states, probability, speeds, distance)

    def path(self, scores: Floats, activity: Floats) -> tuple[Floats, States]:
        """The posterior `(n, K)` of one track's pairs, and the likeliest state of each."""
        probability = self.with_margins(posterior(scores, self.transitions).states)
        return probability, probability.argmax(1)

    def with_margins(self, probability: Floats) -> Floats:
        """Weigh other against the likeliest taught behaviour, which stays the likeliest one."""
        if not isinstance(self.margins, np.ndarray):
            return probability
        weighed = probability.copy()
        weighed[:, self.other] *= np.exp(self.margins[likeliest_taught(probability, self.other)])
        return np.asarray(weighed / weighed.sum(1, keepdims=True))

    def as_module(self) -> nn.Module:
        """All its arrays as the buffers of a module, which is how a run keeps a model."""
        module = nn.Module()
        for name, value in vars(self).items():
            if value is not None:
                arrays = vars(value) if dataclasses.is_dataclass(value) else {name: value}
                for key, array in arrays.items():
                    module.register_buffer(key, torch.tensor(np.array(array)))
        return module

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """The inverse of `as_module`."""
        parts = {
            "features": build_from(FeatureMap, arrays),
            "gaussians": build_from(Gaussians, arrays),
            "fields": build_from(AffineFields, arrays),
            "trees": build_from(Trees, arrays) if "roots" in arrays else None,
        }
        return build_from(cls, arrays, parts)


def likeliest_taught(probability: Floats, other: int) -> States:
    """The likeliest state of each pair `(n,)`, leaving the state `other` aside."""
    is_other = np.arange(probability.shape[1]) == other
    return np.asarray(np.where(is_other, -1, probability).argmax(1))


def taught_evidence(votes: Floats, log_densities: Floats, weight: float) -> Floats:
    """Join the trees' probabilities with the Gaussians', which get this `weight`: `(n, K)`."""
    densities = np.exp(log_densities - log_densities.max(1, keepdims=True))
    linear = densities / densities.sum(1, keepdims=True)
    return np.asarray(np.log(votes + _LEAST_VOTE) + weight * np.log(linear + _LEAST_GAUSSIAN))


def build_from(kind: type[Part], arrays: Arrays, parts: Mapping[str, object] | None = None) -> Part:
    """A dataclass from the arrays that have its fields' names, and any `parts` that are given."""
    values = dict(parts or {})
    for field in dataclasses.fields(kind):  # type: ignore[arg-type]
        if field.name not in values:
            array = arrays[field.name]
            values[field.name] = array if array.ndim else array.item()
    return kind(**values)
