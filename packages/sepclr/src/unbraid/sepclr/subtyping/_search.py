"""How many subtypes a cohort has, and a verdict on each.

For each k, k-means proposes clusters, and those with no border between them are joined. Unless
some k has a border that no single cloud could give, there are no subtypes. Otherwise the groups
that best describe the patients for their number are kept.
"""

import functools
import itertools
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse.csgraph import connected_components

from unbraid.sepclr.geometry import Floats, Labels, Mask, squared_distances, subject_means
from unbraid.sepclr.subtyping._borders import (
    FEWEST_SUBJECTS,
    UNIFORM_SEPARATION,
    Borders,
    spanned_by_controls,
    subject_counts,
)
from unbraid.sepclr.subtyping._explanations import explains_border
from unbraid.sepclr.subtyping._partition import (
    STARTS,
    Classifier,
    Group,
    Partition,
    Verdict,
    jaccard,
)
from unbraid.sepclr.subtyping._space import Sample
from unbraid.shared.errors import InputError

_MOST_PATIENTS = 3000  # rows that are clustered; a subtype of 1% still has 30 of them
_ROWS_PER_CLUSTER = 8  # on average, at the least
_ALWAYS_TRIED = 12  # clusters
_MOST_CLUSTERS = 30
_PATIENCE = 3  # beyond those always tried, the search goes on while the best k is this recent
_SURE_LEVEL = 0.01  # strict, since several k are tried
_LIKELY_LEVEL = 0.05
_SURE_CONTROL_GAP = 0.65  # at the rule's looser limit, one cohort in twenty has its sites pass
_STABLE = 0.75  # Jaccard index, from which a cluster is commonly held to be stable
_DISSOLVED = 0.5  # below this, a refit's cluster has most of its members from elsewhere
_CONTROL_SHIFT = 2.0  # standard deviations of the controls, within which a centre lies among them
_CONTROL_SEVERITY = 1.5  # a median above this is too widely scattered to pass for controls
_REACH = 4.0  # times the squared distance that 99% of the cohort's own patients keep within


@dataclass(frozen=True)
class Rule:
    """The thresholds that were chosen on real tables, by `sepclr reproduce subtypes`.

    Attributes:
        gaussian_separation: What k-means reaches by cutting a bell-shaped cloud. It is above the
            2.65 of theory, since k-means picks the best of many cuts.
        same_direction: From this cosine on, two clusters may be slices of a continuum, which are
            as flat as a uniform cloud.
        most_control_gap: A border is not specific to patients if the controls have this much of it.
        cost: Each further group must lower the log of the scatter within groups by this much.
    """

    gaussian_separation: float = 3.0
    same_direction: float = 0.7
    most_control_gap: float = 0.75
    cost: float = 0.06


@dataclass(frozen=True)
class Evidence:
    """What became of `k` clusters.

    Attributes:
        k: Their number.
        separated: How many groups are left once those without a sure border are joined.
        specific: The same, once those are joined too that controls or a covariate account for.
        groups: How many are left if likely borders count as well.
        explained: The share of the patients' scatter that lies between those groups.
    """

    k: int
    separated: int
    specific: int
    groups: int
    explained: float


@dataclass(frozen=True)
class _Candidate:
    """K clusters of the patients, with the `(K, K)` facts on each pair of them."""

    classifier: Classifier
    labels: Labels
    borders: Borders
    too_small: Mask
    confounded: dict[str, Mask]


class Search:
    """The clusterings of one sample. Each is made when it is first needed.

    Attributes:
        rule: The thresholds.
        space: Fitted to the whole sample.
        controls: The codes of the controls that may judge, as they would be for new controls.
        sample: The rows that are clustered.
    """

    def __init__(self, sample: Sample) -> None:
        self.rule = Rule()
        self.space, controls = sample.fit_space()
        self.controls = controls[sample.judges[~sample.is_target]]
        self.sample = _thinned(sample)
        self._codes = self.space.codes(self.sample.patients)
        self._points = self.space.directions(self.sample.patients)
        self._judges = self.sample.judges[self.sample.is_target]
        self._subjects = self.sample.subjects[self.sample.is_target][self._judges]
        self._candidates: dict[int, _Candidate] = {}

    @functools.cached_property
    def distinct_patients(self) -> int:
        """How many different rows the patients have, which is the most clusters there can be."""
        return len(np.unique(self._points, axis=0))

    def evidence(self) -> list[Evidence]:
        """What speaks for each k. Too few patients give an empty list."""
        if len(np.unique(self._subjects)) < 2 * FEWEST_SUBJECTS:
            return []
        most = min(_MOST_CLUSTERS, self.distinct_patients, len(self._subjects) // _ROWS_PER_CLUSTER)
        found: list[Evidence] = []
        for count in range(2, most + 1):
            if count > _ALWAYS_TRIED and self._best(found) + _PATIENCE < count:
                break
            found.append(self._evidence(count))
        return found

    def choose(self) -> Classifier | None:
        """The groups that the evidence backs, if there are any."""
        count = self._best(self.evidence())
        if not count:
            return None
        candidate = self._candidate(count)
        return replace(candidate.classifier, groups=self._likely_groups(candidate))

    def chosen(self) -> Partition | None:
        """The same with their verdicts: the subtypes from the largest down, and then the others."""
        classifier = self.choose()
        if classifier is None:
            return None
        partition = self.judge(classifier, has_subtypes=True, is_chosen=True)
        return _subtypes_first(partition, classifier.labels(self.sample.patients))

    def cut(self, count: int) -> Classifier:
        """That many clusters from the largest down, whatever the evidence."""
        if not 2 <= count <= self.distinct_patients:
            raise InputError(
                f"--k must be from 2 to the number of targets, {self.distinct_patients}."
            )
        candidate = self._candidate(count)
        sizes = np.bincount(candidate.labels, minlength=count)
        return replace(candidate.classifier, groups=_ranks(-sizes))

    def confounders(self) -> list[str]:
        """The columns that account for a border at some k that is otherwise sure and specific."""
        names: dict[str, None] = {}
        for candidate in self._candidates.values():
            sure = self._p_sure(candidate) < _SURE_LEVEL
            if self._joined(candidate, sure).max() > 0:
                names |= {n: None for n, pairs in candidate.confounded.items() if pairs[sure].any()}
        return list(names)

    def judge(
        self, classifier: Classifier, *, has_subtypes: bool, is_chosen: bool = False
    ) -> Partition:
        """Give a verdict on each group. A group is one cluster, or several that were joined.

        Args:
            classifier: From `cut` or `choose`.
            has_subtypes: Whether the cohort has a sure border at any k. Only then is a likely
                border believed.
            is_chosen: Whether it is from `choose`. Its k was then not fixed, so each refit also
                tries k + 1 clusters.

        Returns:
            The groups, with their refits.
        """
        patients = self.sample.patients
        labels = classifier.labels(patients)
        n_clusters = len(classifier.centres)
        n_groups = int(classifier.groups.max()) + 1
        tried = [n_clusters, n_clusters + 1] if is_chosen else [n_clusters]
        refits = classifier.refits(self.sample, tried)
        overlaps = [jaccard(labels, refit.labels(patients), n_groups, n_groups) for refit in refits]
        stability = np.mean(overlaps, 0).diagonal()  # a refit's groups have these groups' numbers

        candidate = self._candidate(n_clusters)
        p_sure = self._weakest_borders(classifier, self._p_sure(candidate))
        p_likely = p_sure
        if has_subtypes:
            p_likely = self._weakest_borders(classifier, self._p_likely(candidate))

        groups = []
        for label in range(n_groups):
            verdict: Verdict = "unconfirmed"
            if self._is_like_controls(self._codes[labels == label]):
                verdict = "like controls"
            elif p_sure[label] < _SURE_LEVEL and stability[label] >= _STABLE:
                verdict = "sure"
            elif p_likely[label] < _LIKELY_LEVEL and stability[label] >= _DISSOLVED:
                verdict = "likely"
            groups.append(Group(verdict, float(p_likely[label]), float(stability[label])))
        reach = _REACH * float(np.quantile(classifier.distances(patients).min(1), 0.99))
        return Partition(classifier, refits, groups, reach)

    def _candidate(self, count: int) -> _Candidate:
        if count not in self._candidates:
            patients = self.sample.patients
            classifier = Classifier.fit(self.space, patients, count, STARTS)
            labels = classifier.labels(patients)
            codes = self._codes[self._judges]
            judged = labels[self._judges]
            borders = Borders.between(codes, judged, self._subjects, self.controls, count)
            columns = self.sample.appearance
            if columns is not None:
                controls = self.sample.vectors[~self.sample.is_target]
                looks = (patients[:, columns], labels, controls[:, columns])
                borders.control_gap[spanned_by_controls(*looks, count)] = 1
            too_small = subject_counts(judged, self._subjects, count) < FEWEST_SUBJECTS
            confounded = self._confounded(labels, count)
            self._candidates[count] = _Candidate(classifier, labels, borders, too_small, confounded)
        return self._candidates[count]

    def _confounded(self, labels: Labels, count: int) -> dict[str, Mask]:
        """For each confounder, the pairs of clusters `(K, K)` that it tells apart."""
        found = {}
        for name, column in self.sample.confounders.items():
            among_targets = column.subset(np.flatnonzero(self.sample.is_target))
            pairs = np.zeros((count, count), bool)
            for first, second in itertools.combinations(range(count), 2):
                rows = np.flatnonzero((labels == first) | (labels == second))
                pairs[first, second] = explains_border(among_targets.subset(rows), labels[rows])
            found[name] = pairs | pairs.T
        return found

    def _p_sure(self, candidate: _Candidate) -> Floats:
        """The p-value of each border being no sure one. It is 1 if the controls have it too."""
        borders = candidate.borders
        specific = borders.control_gap < min(self.rule.most_control_gap, _SURE_CONTROL_GAP)
        return np.where(specific, borders.p_values(UNIFORM_SEPARATION), 1.0)

    def _p_likely(self, candidate: _Candidate) -> Floats:
        """The same for a likely border, which needs less if its sides differ in direction."""
        borders = candidate.borders
        in_line = borders.cosine >= self.rule.same_direction
        needed = np.where(in_line, UNIFORM_SEPARATION, self.rule.gaussian_separation)
        specific = borders.control_gap < self.rule.most_control_gap
        return np.where(specific, borders.p_values(needed), 1.0)

    def _unconfounded(self, candidate: _Candidate, apart: Mask) -> Mask:
        """Those pairs of `apart` whose border is no confounder's."""
        for pairs in candidate.confounded.values():
            apart = apart & ~pairs
        return apart

    def _joined(self, candidate: _Candidate, apart: Mask) -> Labels:
        """Each cluster's group, if all are joined that are not `apart`."""
        # A cluster that is too small to test joins the nearest large one, and links nothing else.
        small = candidate.too_small
        linked = ~apart & ~small & ~small[:, None]
        centres = candidate.classifier.centres
        nearest = np.where(small, np.inf, squared_distances(centres, centres)).argmin(1)
        linked[small, nearest[small]] = True
        return np.asarray(connected_components(linked, directed=False)[1], np.intp)

    def _likely_groups(self, candidate: _Candidate) -> Labels:
        likely = self._p_likely(candidate) < _LIKELY_LEVEL
        return self._joined(candidate, self._unconfounded(candidate, likely))

    def _evidence(self, count: int) -> Evidence:
        candidate = self._candidate(count)
        separated = self._joined(
            candidate, candidate.borders.p_values(UNIFORM_SEPARATION) < _SURE_LEVEL
        )
        sure = self._p_sure(candidate) < _SURE_LEVEL
        specific = self._joined(candidate, self._unconfounded(candidate, sure))
        groups = self._likely_groups(candidate)
        _, labels = np.unique(groups[candidate.labels], return_inverse=True)
        within = np.square(self._points - subject_means(self._points, labels)[labels]).sum()
        total = np.square(self._points - self._points.mean(0)).sum()
        return Evidence(
            k=count,
            separated=int(separated.max()) + 1,
            specific=int(specific.max()) + 1,
            groups=int(groups.max()) + 1,
            explained=float(1 - within / total),
        )

    def _best(self, evidence: list[Evidence]) -> int:
        """The k whose groups describe the patients best for their number, or 0 for none."""
        if not any(one.specific > 1 for one in evidence):
            return 0

        def loss(one: Evidence) -> float:
            return float(np.log(max(1 - one.explained, 1e-12)) + self.rule.cost * one.groups)

        return min((one for one in evidence if one.groups > 1), key=loss).k

    def _weakest_borders(self, classifier: Classifier, p_values: Floats) -> Floats:
        """Each group's greatest p-value over the borders between its clusters and the others."""
        candidate = self._candidate(len(classifier.centres))
        testable = ~candidate.too_small
        weakest = np.ones(classifier.groups.max() + 1)
        for label in range(len(weakest)):
            own = classifier.groups == label
            crossing = p_values[np.ix_(own & testable, ~own & testable)]
            if crossing.size:
                weakest[label] = crossing.max()
        return weakest

    def _is_like_controls(self, codes: Floats) -> bool:
        """Whether these patients lie among the controls, and are not much more scattered."""
        if not len(codes):
            return False
        centre = codes.mean(0)
        distance = float(np.linalg.norm(centre))
        spread = (self.controls @ centre).std() / max(distance, 1e-12)
        severity = np.median(np.linalg.norm(codes, axis=1))
        return bool(distance <= _CONTROL_SHIFT * spread and severity < _CONTROL_SEVERITY)


def _thinned(sample: Sample) -> Sample:
    """The sample with a random few thousand of its patients' rows, and as many controls'."""
    random = np.random.default_rng(0)
    sides = (np.flatnonzero(side) for side in (~sample.is_target, sample.is_target))
    kept = [random.permutation(rows)[:_MOST_PATIENTS] for rows in sides]
    return sample.subset(np.sort(np.concatenate(kept)))


def _ranks(keys: Floats | Labels) -> Labels:
    """Each value's place in ascending order."""
    return np.argsort(np.argsort(keys, kind="stable"))


def _subtypes_first(partition: Partition, labels: Labels) -> Partition:
    sizes = np.bincount(labels, minlength=len(partition.groups))
    is_subtype = [group.is_subtype for group in partition.groups]
    numbers = _ranks(np.where(is_subtype, -sizes, 0))

    def renumbered(classifier: Classifier) -> Classifier:
        return replace(classifier, groups=numbers[classifier.groups])

    return replace(
        partition,
        classifier=renumbered(partition.classifier),
        refits=[renumbered(refit) for refit in partition.refits],
        groups=[partition.groups[old] for old in np.argsort(numbers)],
    )
