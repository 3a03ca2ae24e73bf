"""A run's subtypes: what defines them, so that they mean the same for any patient."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.scaling import Scaling
from unbraid.sepclr.geometry import Floats, Labels, Mask
from unbraid.sepclr.inference import TrainedSepCLR
from unbraid.sepclr.recipes.inputs import flattened
from unbraid.sepclr.subtyping._axes import Axes
from unbraid.sepclr.subtyping._borders import FEWEST_SUBJECTS, subject_counts
from unbraid.sepclr.subtyping._explanations import Explanation, explain_subtypes, explained_by
from unbraid.sepclr.subtyping._partition import Partition
from unbraid.sepclr.subtyping._search import Evidence, Search
from unbraid.sepclr.subtyping._space import SalientSpace, Sample
from unbraid.shared.errors import InputError
from unbraid.shared.metrics import one_thread

Source = Literal["features", "patches", "codes"]

_MOST_ROWS = 10_000  # of each side; more would not move a centre
MOST_KEPT_CLUSTERS = 10
"""Up to this `--k`, a run knows what explains its clusters, and a packed run has them."""


class Cuts(Protocol):
    """Answers `--k`."""

    def cut(self, count: int) -> Partition:
        """That many clusters, whatever the evidence."""

    def shareable(self) -> "KeptCuts":
        """The cuts that a packed run may hold."""


@dataclass(frozen=True)
class KeptCuts:
    """The clusters for each k, as a packed run keeps them."""

    partitions: Mapping[int, Partition]

    def cut(self, count: int) -> Partition:
        """That many clusters."""
        if count not in self.partitions:
            raise InputError(
                f"This packed run keeps no {count} subtypes: one would show fewer than "
                f"{FEWEST_SUBJECTS} subjects. --k may be one of {sorted(self.partitions)}."
            )
        return self.partitions[count]

    def shareable(self) -> "KeptCuts":
        """Itself."""
        return self


@dataclass(frozen=True)
class SampleCuts:
    """Clusters the run's own patients when it is asked to."""

    sample: Sample
    has_subtypes: bool

    def cut(self, count: int) -> Partition:
        """That many clusters."""
        search = Search(self.sample)
        with one_thread():
            return search.judge(search.cut(count), has_subtypes=self.has_subtypes)

    def shareable(self) -> KeptCuts:
        """The cuts in which every cluster has enough subjects to hide each of them."""
        search = Search(self.sample)
        subjects = self.sample.subjects[self.sample.is_target]
        partitions = {}
        for count in range(2, min(MOST_KEPT_CLUSTERS, search.distinct_patients) + 1):
            classifier = search.cut(count)
            labels = classifier.labels(self.sample.patients)
            if subject_counts(labels, subjects, count).min() >= FEWEST_SUBJECTS:
                partitions[count] = search.judge(classifier, has_subtypes=self.has_subtypes)
        return KeptCuts(partitions)


@dataclass(frozen=True)
class Definition:
    """Everything that sorting patients needs beside the model.

    Attributes:
        source: What stands for a sample: a table's scaled features, an image's pooled patches,
            or the model's salient codes.
        scaling: For `features`. It is fitted to everyone, and not just to the training rows.
        space: Turns those vectors into the codes that give severity and the `axes`.
        chosen: The groups that the evidence backs, if any.
        cuts: Gives any other number of clusters.
        evidence: For each k that was tried.
        axes: Along which the patients differ from each other by degree.
        doubts: What explains the `finding`, the `chosen` groups, or the cut for a k such as `3`.
        joined_by: The covariates for whose sake clusters were joined.
        stands_out: Whether the held-out targets stood out from the controls, if that was tested.
    """

    source: Source
    scaling: Scaling | None
    space: SalientSpace
    chosen: Partition | None
    cuts: Cuts
    evidence: Sequence[Evidence]
    axes: Axes
    doubts: Mapping[str, Explanation] = field(default_factory=dict)
    joined_by: Sequence[str] = ()
    stands_out: bool | None = None

    def vectors(self, model: TrainedSepCLR, cohort: Cohort) -> Floats:
        """What stands for each row of `cohort`, `(M, P)`."""
        return _vectors(self.source, self.scaling, model, cohort)

    def doubt(self, name: str) -> Explanation:
        """One of `doubts`, or an empty one."""
        return self.doubts.get(name, Explanation())

    def with_finding(self, stands_out: bool, doubt: Explanation) -> "Definition":
        """The same, with the outcome of the test on held-out subjects."""
        return replace(self, stands_out=stands_out, doubts={**self.doubts, "finding": doubt})


def define(model: TrainedSepCLR, cohort: Cohort, unseen: Mask) -> Definition:
    """Find the subtypes of a cohort.

    For the recipes `cohort` and `patches` they come from a linear space that is fitted to everyone,
    so that they depend on no split and on no seed. Other models' own codes are clustered.

    Args:
        model: A trained run.
        cohort: With controls and patients.
        unseen: The rows that the model was not trained on, `(M,)`.

    Returns:
        The definition.
    """
    reasons = model.inputs.preprocessing.unusable(cohort)
    check_usable(cohort, reasons)
    rows = defining_rows(cohort, reasons == "")
    cohort = cohort.subset(rows)
    source = _source(model)
    scaling = None
    if source == "features":
        scaling = Scaling.fit(cohort, np.ones(len(cohort), bool), model.config.transform)
    judges = np.ones(len(cohort), bool)
    if not model.config.rigid and can_define(cohort, unseen[rows]):
        judges = unseen[rows]
    sample = sample_of(cohort, _vectors(source, scaling, model, cohort), judges, source == "codes")
    if source == "patches":
        sample = sample.of_pooled_patches()
    with one_thread():
        return _define(sample, cohort, source, scaling)


def sample_of(cohort: Cohort, vectors: Floats, judges: Mask, learned: bool) -> Sample:
    """Gather what a `Search` needs. Subjects are numbered as they come, whatever their names."""
    _, first_rows, index = np.unique(cohort.subjects, return_index=True, return_inverse=True)
    subjects = np.argsort(np.argsort(first_rows))[index]
    confounders = {name: column for name, column in cohort.others.items() if not column.salient}
    return Sample(vectors, cohort.is_target, subjects, judges, learned, confounders)


def _define(sample: Sample, cohort: Cohort, source: Source, scaling: Scaling | None) -> Definition:
    search = Search(sample)

    def doubt_of(labels: Labels) -> Explanation:
        return explain_subtypes(cohort, np.where(cohort.is_target, labels, -1))

    doubts = {}
    if cohort.others:
        for count in range(2, min(MOST_KEPT_CLUSTERS, search.distinct_patients) + 1):
            doubts[f"{count}"] = doubt_of(search.cut(count).labels(sample.vectors))
    chosen = search.chosen()
    if chosen is None:
        doubts["chosen"] = explained_by(cohort, search.confounders())
    else:
        doubts["chosen"] = doubt_of(chosen.classifier.labels(sample.vectors))
    space, controls = search.space, search.controls
    if not sample.learned:
        space, controls = space.for_severity(controls)
    return Definition(
        source=source,
        scaling=scaling,
        space=space,
        chosen=chosen,
        cuts=SampleCuts(sample, chosen is not None),
        evidence=search.evidence(),
        axes=Axes.fit(space.codes(sample.patients), controls),
        doubts=doubts,
        joined_by=search.confounders() if chosen else (),
    )


def _source(model: TrainedSepCLR) -> Source:
    config = model.config
    has_linear_start = config.recipe in {"cohort", "patches"} and model.own_encoder is None
    if has_linear_start or config.method == "linear":
        if config.encoder == "patches":
            return "patches"
        if model.inputs.preprocessing.kind == "table":
            return "features"
    return "codes"


def _vectors(
    source: Source, scaling: Scaling | None, model: TrainedSepCLR, cohort: Cohort
) -> Floats:
    model.inputs.check_kind(cohort)
    if scaling is not None:
        return table_vectors(scaling, cohort)
    if source == "patches":
        return flattened(model.inputs(cohort)).astype(float)
    return model.learned_codes(model.inputs(cohort)).salient.astype(float)


def table_vectors(scaling: Scaling, cohort: Cohort) -> Floats:
    """The scaled features, in which a column of categories counts once, however many it has."""
    vectors = scaling(cohort)
    if vectors.shape[1] < len(scaling.kept):  # they are principal components
        return vectors
    names = np.array(cohort.features)[scaling.kept]
    for column, words in cohort.schema.levels.items():
        indicators = np.isin(names, [f"{column}={word}" for word in words])
        vectors[:, indicators] /= np.sqrt(max(indicators.sum(), 1))
    return vectors


def defining_rows(cohort: Cohort, usable: Mask) -> Labels:
    """The usable rows in the order of their hashes, so that the file's own order has no say."""
    order = np.argsort(cohort.digests, kind="stable")
    sides = (usable & side for side in (~cohort.is_target, cohort.is_target))
    return np.concatenate([order[side[order]][:_MOST_ROWS] for side in sides])


def check_usable(cohort: Cohort, reasons: NDArray[np.str_]) -> None:
    """Refuse a cohort in which too few subjects of a side give any evidence."""
    if not can_define(cohort, reasons == ""):
        causes = Counter(reasons[reasons != ""].tolist()).most_common(1)
        why = "".join(f" Of {count} row(s), this holds: {cause}." for cause, count in causes)
        raise InputError(f"{cohort.origin} has too few usable controls or patients.{why}")


def can_define(cohort: Cohort, rows: Mask) -> bool:
    """Whether these rows have three subjects of each side, which a variance needs."""
    sides = (cohort.is_target, ~cohort.is_target)
    return all(len(np.unique(cohort.subjects[rows & side])) >= 3 for side in sides)
