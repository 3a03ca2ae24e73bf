"""Teaching: trees give the evidence for each behaviour, and a Markov chain joins it into bouts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.errors import InputError
from unbraid.shared.progress import log, track
from unbraid.sta.config import STAConfig
from unbraid.sta.following import Floats
from unbraid.sta.recipes.behaviour.fields import AffineFields
from unbraid.sta.recipes.behaviour.labelling import UNKNOWN
from unbraid.sta.recipes.behaviour.markov import Posterior, States, learned_transitions
from unbraid.sta.recipes.behaviour.model import (
    BehaviourModel,
    Gaussians,
    likeliest_taught,
    taught_evidence,
)
from unbraid.sta.recipes.behaviour.teaching.classifier import NO_OTHER, estimate_other, fit_trees
from unbraid.sta.recipes.behaviour.teaching.forest import (
    fit_forest,
    forest_features,
    smoothed_votes,
)
from unbraid.sta.recipes.behaviour.teaching.lesson import Lesson, moment_numbers
from unbraid.sta.recipes.behaviour.trees import Trees
from unbraid.sta.recipes.behaviour.validation import Validation, agreement_of

_LOOKS = 10.0  # independent votes of the trees in a second
_DISCRIMINANT_LOOKS = 3.0  # the same for the Gaussians, whose descriptor is smoother
_SHRINKAGE = 0.3  # of their covariance, which few bouts do not fix
# With few labels a linear discriminant carries over to new animals better than trees do.
_MOST_DISCRIMINANT = 0.4  # its weight beside the trees', were there no labels
_HALVING_SECONDS = 100.0  # of each label, at which that weight is halved
_CERTAIN = 30.0  # nats by which a pair's own label is favoured while the transitions are learned
_MOST_BIAS = 4.0  # nats for or against other
_BISECTIONS = 8
_MOST_MARGIN = 6.0  # nats
_MARGIN_SHARE = 0.5  # of the margin that suits the training animals; the whole of it overfits them
_FOLD_TREES = 30  # half the final model's, which saves a third of the time

FitTrees = Callable[[Floats, States, int, int, int], Trees]


class Teacher:
    """The steps of fitting a taught model to a lesson.

    The trees all but memorise the pairs that they are fitted to. So the transitions and the bias
    towards other are fitted to votes from cross-validation, which are as noisy as those on a new
    recording will be.

    Attributes:
        targets: What the trees are taught of each pair, or `UNKNOWN`. `(n,)`.
        count: The number of states: the labels, and other if there is any.
    """

    def __init__(self, lesson: Lesson, config: STAConfig) -> None:
        self.config = config
        self.sample = lesson.sample
        describe = self.sample.features.steps_and_tree_features
        self._features = np.concatenate([describe(piece)[1] for piece in self.sample.pieces])
        estimate = NO_OTHER
        if config.unlabelled in {"auto", "unknown"}:
            estimate = estimate_other(
                self._features,
                lesson.labels,
                moment_numbers(self.sample),
                lesson.other,
                config.seed,
            )
        # Many examples cover a recording as well as its scoring does, but their gaps are like them.
        has_gaps = np.any(lesson.truth != lesson.labels)
        if config.unlabelled == "auto" and has_gaps and not estimate.share:
            lesson = replace(lesson, scored=np.zeros_like(lesson.scored))
        self.lesson = lesson
        self._truth = lesson.truth
        self.targets = self._truth.copy()

        # The bias is set so that other gets `_other_share` of the pairs in `_calibrated`.
        if lesson.scored.any():
            self._calibrated = lesson.scored
            self._other_share = float(np.mean(self._truth[lesson.scored] == lesson.other))
        else:
            self.targets[estimate.rows] = lesson.other
            self._calibrated = lesson.labels == UNKNOWN
            self._other_share = estimate.share
        self.count = int(self.targets.max()) + 1
        if self.count < 2:
            raise InputError(
                f"--labels: nothing in these recordings can be told from {lesson.names[0]}. Label "
                "more of its bouts and some of `other`, or give --unlabelled other if you marked "
                "every bout."
            )
        log.info(self.describe_other())
        fit_fewer = partial(fit_trees, trees=_FOLD_TREES)
        votes = self._held_out_votes(fit_fewer, self._features, "Teaching")
        self._densities = self._held_out_densities()
        self._weight = _MOST_DISCRIMINANT / (1 + lesson.seconds_of_a_label / _HALVING_SECONDS)
        self._evidence = taught_evidence(votes, self._densities, self._weight)

    def describe_other(self) -> str:
        """What became of the unlabelled time, in a sentence or two."""
        if self.lesson.scored.any():
            return (
                "The labelled recordings are taken to be scored from end to end, so "
                f"{self._other_share:.0%} of their time is other. If the labels are only examples, "
                "give --unlabelled unknown."
            )
        if self.config.unlabelled == "taught":
            return "All the time is taken to be one of the labels."
        found = "Too little of the unlabelled time is clearly unlike them for it to be called other"
        if self._other_share:
            found = f"About {self._other_share:.0%} of the unlabelled time is unlike them, or other"
        return (
            f"The labels are taken to be examples. {found}. If you marked every bout, give "
            "--unlabelled other."
        )

    def start(self) -> BehaviourModel:
        """A linear discriminant of the labels, which the trees are to improve on."""
        weights = self._one_hot(self.targets)
        steps = self.sample.steps
        gaussians = Gaussians.fitted(steps.descriptor, weights, _SHRINKAGE)
        fields = AffineFields.fitted(steps, weights)
        model = self.sample.new_model(gaussians, fields, _DISCRIMINANT_LOOKS)
        return self.sample.with_examples(model)

    def with_trees(self, model: BehaviourModel) -> BehaviourModel:
        """The model whose evidence is the vote of trees that are fitted to all the targets."""
        trees = self._fit(fit_trees, self._features, self.targets)
        temperature = min(_LOOKS / model.features.fps, 1)
        model = replace(model, trees=trees, discriminant=self._weight, temperature=temperature)
        return self._calibrate(model)

    def step(self, model: BehaviourModel) -> tuple[BehaviourModel, Posterior]:
        """One round of EM for the transitions, in which labelled pairs keep their labels."""
        evidence = self._evidence + model.bias
        known = np.flatnonzero(self._truth != UNKNOWN)
        evidence[known] = -_CERTAIN / model.temperature
        evidence[known, self._truth[known]] = 0
        expected = self.sample.posterior(model, evidence)
        transitions = learned_transitions(expected.switches, model.features.fps)
        return replace(model, transitions=transitions), expected

    def finish(self, model: BehaviourModel) -> BehaviourModel:
        """Apply `--bout-seconds`, and calibrate other under the learned transitions."""
        if self.config.bout_seconds:
            model = self.sample.paced(model, self._evidence + model.bias, self.config.bout_seconds)
        model = self._calibrate(model)
        if self._other_share and self.lesson.scored.any():
            model = replace(model, other=self.lesson.other, margins=self._margins(model))
        return model

    def validate(self, model: BehaviourModel, start: BehaviourModel) -> Validation:
        """Score the model, its start and the baseline forest on the folds that each did not see."""
        lesson = self.lesson
        features = self.sample.features
        agreements = {}
        if lesson.folds.any():
            baseline = np.concatenate([forest_features(features, p) for p in self.sample.pieces])
            votes = self._held_out_votes(fit_forest, baseline, "Fitting the baseline")
            probabilities = {
                "model": model.with_margins(self._held_out_posterior(model)),
                "initialised": self.sample.posterior(start, self._densities).states,
                "forest": smoothed_votes(votes, self.sample.lengths, features.fps),
            }
            agreements = {
                row: agreement_of(own, lesson.labels, self._truth, lesson.other)
                for row, own in probabilities.items()
            }
        folds = len(np.unique(lesson.folds))
        counts = np.bincount(lesson.labels[lesson.labels != UNKNOWN])
        commonest = float(counts.max() / counts.sum())
        return Validation(agreements, commonest, folds, lesson.fold_unit, self.describe_other())

    def _fit(self, fit: FitTrees, features: Floats, targets: States) -> Trees:
        return fit(features, targets, self.count, self.lesson.other, self.config.seed)

    def _held_out_votes(self, fit: FitTrees, features: Floats, title: str) -> Floats:
        """Each pair's probabilities `(n, K)`, from trees that were fitted to the other folds."""
        folds = np.unique(self.lesson.folds)
        votes = np.empty((len(features), self.count))
        for fold in track(folds, title, len(folds)):
            held_out = self.lesson.folds == fold
            targets = self._targets_without(held_out)
            votes[held_out] = self._fit(fit, features, targets).probabilities(features[held_out])
        return votes

    def _held_out_densities(self) -> Floats:
        """Each pair's log densities `(n, K)`, under Gaussians from the other folds."""
        descriptor = self.sample.steps.descriptor
        evidence = np.empty((len(descriptor), self.count))
        for fold in np.unique(self.lesson.folds):
            held_out = self.lesson.folds == fold
            weights = self._one_hot(self._targets_without(held_out))
            gaussians = Gaussians.fitted(descriptor, weights, _SHRINKAGE)
            evidence[held_out] = gaussians.log_density(descriptor[held_out])
        return evidence

    def _targets_without(self, held_out: NDArray[np.bool_]) -> States:
        if held_out.all():  # there is one fold, so nothing can be held out
            return self.targets
        return np.where(held_out, UNKNOWN, self.targets)

    def _held_out_posterior(self, model: BehaviourModel) -> Floats:
        return self.sample.posterior(model, self._evidence + model.bias).states

    def _margins(self, model: BehaviourModel) -> Floats:
        """Keep plain behaviours from taking time from other, and subtle ones from losing it."""
        other = self.lesson.other
        probability = self._held_out_posterior(model)[self.lesson.scored]
        truth = self._truth[self.lesson.scored]
        likeliest = likeliest_taught(probability, other)
        margins = np.zeros(self.count)
        for state in np.unique(likeliest):
            own = probability[likeliest == state]
            log_odds = np.log(own[:, state]) - np.log(own[:, other])
            wanted = min(np.sum(truth == state) / len(own), 1)
            margins[state] = np.quantile(log_odds, 1 - wanted)  # gives it its true total time
        return np.asarray(_MARGIN_SHARE * margins.clip(-_MOST_MARGIN, _MOST_MARGIN))

    def _one_hot(self, targets: States) -> Floats:
        return np.asarray(targets[:, None] == np.arange(self.count), float)

    def _calibrate(self, model: BehaviourModel) -> BehaviourModel:
        """Bias the evidence so that other gets its share of held-out time, and budgets are fair."""
        other = self.lesson.other
        if not self._other_share:
            return model
        towards_other = (np.arange(self.count) == other).astype(float)
        low = -_MOST_BIAS
        high = _MOST_BIAS
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            states = self.sample.posterior(model, self._evidence + middle * towards_other).states
            if np.mean(states[self._calibrated].argmax(1) == other) > self._other_share:
                high = middle
            else:
                low = middle
        return replace(model, bias=(low + high) / 2 * towards_other)
