"""Finding behaviours without labels: a start by k-means, and then soft EM."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from unbraid.shared.errors import InputError
from unbraid.shared.metrics import one_thread
from unbraid.shared.progress import track
from unbraid.sta.config import STAConfig
from unbraid.sta.following import Floats
from unbraid.sta.recipes.behaviour.features import TRAVEL, TrackClip, seen_pieces
from unbraid.sta.recipes.behaviour.fields import AffineFields
from unbraid.sta.recipes.behaviour.markov import Posterior, learned_transitions
from unbraid.sta.recipes.behaviour.model import BehaviourModel, Gaussians
from unbraid.sta.recipes.behaviour.sample import PIECE, Sample, take_sample, thinned

_MOST_PAIRS = 150_000  # more change little, and take memory
_DIRECTIONS = 8  # of the descriptor of keypoints
_RESTARTS = 6
_TRIAL_ROUNDS = 3  # of EM, after which the restarts are compared
_KMEANS_PAIRS = 15_000
# Independent looks a second: about one for each span that the cues are averaged over.
_LOOKS = 3.0
_LOOKS_AT_CROPS_FROM_ABOVE = 10.0
_SHRINKAGE = 0.001  # of the covariance of keypoints' descriptors; that of crops is a sphere
# The shares of a step's variance that the fields predict, at which they count not at all and fully.
_RHYTHM = (0.3, 0.5)
_DEAD = 0.002  # a state with a smaller share of the pairs is started again


@dataclass(frozen=True)
class Discovery:
    """The steps of fitting an untaught model to a sample."""

    sample: Sample
    config: STAConfig

    @classmethod
    def of(cls, clips: Sequence[TrackClip], fps: float, config: STAConfig) -> "Discovery":
        """Sample some clips."""
        pieces = seen_pieces(clips, PIECE)
        pieces = [pieces[number] for number in thinned(pieces, _MOST_PAIRS)]
        return cls(take_sample(pieces, fps, config, _DIRECTIONS), config)

    def start(self) -> BehaviourModel:
        """The best of several starts: the one that is likeliest after a few rounds of EM."""
        starts: list[BehaviourModel] = []
        trials: list[Posterior] = []
        seeds = [
            int(np.random.default_rng([self.config.seed, number]).integers(2**31))
            for number in range(_RESTARTS)
        ]
        for seed in track(seeds, "Starting", _RESTARTS):
            # All get the first one's weight of the fields, or their likelihoods would not compare.
            model = self._kmeans_start(seed, starts[0].dynamics if starts else None)
            starts.append(model)
            for _ in range(_TRIAL_ROUNDS):
                model, expected = self.step(model)
            trials.append(expected)

        winner = int(np.argmax([trial.log_likelihood for trial in trials]))
        best = starts[winner]
        if not best.fields.fields.any():  # where they count for nothing, only the winner gets them
            best = replace(self._kmeans_start(seeds[winner], None), dynamics=0.0)
        paths = [trial.states.argmax(1) for trial in trials]
        agreement = np.mean([adjusted_rand_score(*two) for two in itertools.combinations(paths, 2)])
        return self.sample.with_examples(replace(best, agreement=float(agreement)))

    def resume(self, model: BehaviourModel) -> BehaviourModel:
        """The model to go on from. One of an earlier release passes on its states alone."""
        if not model.from_earlier_release:
            return model
        pieces = self.sample.pieces
        evidence = np.concatenate([model.evidence(model.features.steps(p)) for p in pieces])
        return self._model_of(self.sample.posterior(model, evidence).states, None)

    def step(self, model: BehaviourModel) -> tuple[BehaviourModel, Posterior]:
        """One round of EM: the new model, and the posterior under the old one."""
        steps = self.sample.steps
        expected = self.sample.posterior(model, model.evidence(steps))
        weights = expected.states.copy()
        for dead in np.flatnonzero(weights.mean(0) < _DEAD):  # it takes half of the largest state
            largest = weights.sum(0).argmax()
            half = steps.descriptor[:, 0] > model.gaussians.centres[largest, 0]
            weights[half, dead] = weights[half, largest]
            weights[half, largest] = 0
        fields = model.fields
        if model.dynamics:
            fields = AffineFields.fitted(steps, weights, fields)
        transitions = learned_transitions(expected.switches, model.features.fps)
        gaussians = self._gaussians(weights)
        return replace(model, gaussians=gaussians, fields=fields, transitions=transitions), expected

    def finish(self, model: BehaviourModel) -> BehaviourModel:
        """Fit the fields to the final states, and apply `--bout-seconds`."""
        steps = self.sample.steps
        weights = self.sample.posterior(model, model.evidence(steps)).states
        model = replace(model, fields=AffineFields.fitted(steps, weights, model.fields))
        if self.config.bout_seconds:
            model = self.sample.paced(model, model.evidence(steps), self.config.bout_seconds)
        return model

    def _kmeans_start(self, seed: int, dynamics: float | None) -> BehaviourModel:
        descriptor = self.sample.steps.descriptor
        count = self.config.fields
        some = descriptor[:: -(-len(descriptor) // _KMEANS_PAIRS)]
        if len(np.unique(some, axis=0)) < count:
            raise InputError(f"This footage has too little motion for {count} --fields.")
        with one_thread():
            kmeans = KMeans(count, n_init=2, random_state=seed).fit(some)
            model = self._model_of(np.eye(count)[kmeans.predict(descriptor)], dynamics)
        variance = max(kmeans.inertia_ / some.size, 1e-9)
        spheres = Gaussians(model.gaussians.centres, np.eye(some.shape[1]) / variance**0.5)
        return replace(model, gaussians=spheres)

    def _model_of(self, weights: Floats, dynamics: float | None) -> BehaviourModel:
        """The model whose states hold the pairs by `weights`. None lets them set `dynamics`."""
        sample = self.sample
        if dynamics == 0:
            fields = AffineFields.still(sample.steps, weights.shape[1])
        else:
            fields = AffineFields.fitted(sample.steps, weights)
        from_above = sample.of_crops and sample.pieces[0].source.turns
        looks = _LOOKS_AT_CROPS_FROM_ABOVE if from_above else _LOOKS
        model = sample.new_model(self._gaussians(weights), fields, looks)
        return replace(model, dynamics=self._rhythm(model) if dynamics is None else dynamics)

    def _gaussians(self, weights: Floats) -> Gaussians:
        shrinkage = 1 if self.sample.of_crops else _SHRINKAGE
        return Gaussians.fitted(self.sample.steps.descriptor, weights, shrinkage)

    def _rhythm(self, model: BehaviourModel) -> float:
        """The weight of the fields, by how much of a step they predict. It needs no labels."""
        steps = self.sample.steps
        states = model.gaussians.distances(steps.descriptor).argmin(1)
        wanted = steps.change[:, :-TRAVEL]
        error = 0.0
        for state, field in enumerate(model.fields.fields):
            own = states == state
            error += np.square(wanted[own] - steps.history[own] @ field[:, :-TRAVEL]).sum()
        explained = 1 - error / max(np.square(wanted).sum(), 1e-20)
        return float(np.interp(explained, _RHYTHM, (0, 1)))
