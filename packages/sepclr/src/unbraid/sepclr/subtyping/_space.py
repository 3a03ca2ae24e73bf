"""The space in which subtypes are found, and the subjects that it is fitted to."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from unbraid.sepclr.data.cohort import Attribute
from unbraid.sepclr.geometry import ControlCentroid, Floats, Labels, Mask, directions
from unbraid.sepclr.linear import whitener

_SHRINKAGE = 0.3  # of the controls' covariance; with less, a few dozen controls give noisy axes
_DIMENSIONS = 16  # half as many lose the subtypes of a questionnaire
_SEVERITY_DIMENSIONS = 8  # the later ones are mostly noise, which would dilute a distance
_FOLDS = 5
_SATURATION = 1.5  # the squared severity from which a direction counts more than a length
LEARNED_SATURATION = 8.0
"""The same for a network's codes, in which the controls have been drawn together."""


@dataclass(frozen=True)
class SalientSpace:
    """s = (x - origin) @ axes, in units of the median control's distance from the origin."""

    origin: Floats
    axes: Floats
    saturation: float

    @classmethod
    def around(cls, centroid: ControlCentroid) -> "SalientSpace":
        """The space of codes that a model has made already."""
        axes = np.eye(len(centroid.origin)) / centroid.unit
        return cls(centroid.origin, axes, LEARNED_SATURATION)

    def for_severity(self, controls: Floats) -> tuple["SalientSpace", Floats]:
        """Its leading dimensions alone, and the `controls`' codes in those, in their own unit."""
        leading = controls[:, :_SEVERITY_DIMENSIONS]
        unit = float(np.median(np.linalg.norm(leading, axis=1))) or 1.0
        return replace(self, axes=self.axes[:, :_SEVERITY_DIMENSIONS] / unit), leading / unit

    def codes(self, vectors: Floats) -> Floats:
        """From `(M, P)` to `(M, D)`."""
        return np.asarray((vectors - self.origin) @ self.axes)

    def severity(self, vectors: Floats) -> Floats:
        """Each row's distance from the controls, `(M,)`. The median control has 1."""
        return np.asarray(np.linalg.norm(self.codes(vectors), axis=1))

    def directions(self, vectors: Floats) -> Floats:
        """The points `(M, D)` that are clustered."""
        return directions(self.codes(vectors), self.saturation)


@dataclass(frozen=True)
class Sample:
    """The controls and the patients by whom subtypes are defined.

    Attributes:
        vectors: A row for each sample, `(M, P)`.
        is_target: `(M,)`.
        subjects: The number of each row's subject, `(M,)`.
        judges: The rows that may vouch for subtypes, `(M,)`. A network can draw its training rows
            into clumps, and so those have no say.
        learned: Whether `vectors` are a model's salient codes. Otherwise they are features, and
            the salient space is fitted to them here.
        confounders: Columns such as site or age, which should not be what tells subtypes apart.
        appearance: For pooled patches, the columns that describe the image as a whole.
    """

    vectors: Floats
    is_target: Mask
    subjects: Labels
    judges: Mask
    learned: bool
    confounders: Mapping[str, Attribute] = field(default_factory=dict)
    appearance: slice | None = None

    def of_pooled_patches(self) -> "Sample":
        """The same, for vectors whose second half is an image's mean token."""
        return replace(self, appearance=slice(self.vectors.shape[1] // 2, None))

    @property
    def patients(self) -> Floats:
        """The patients' vectors."""
        return self.vectors[self.is_target]

    def subset(self, rows: Labels) -> "Sample":
        """These rows only."""
        return Sample(
            self.vectors[rows],
            self.is_target[rows],
            self.subjects[rows],
            self.judges[rows],
            self.learned,
            {name: column.subset(rows) for name, column in self.confounders.items()},
            self.appearance,
        )

    def resampled(self, random: np.random.Generator) -> "Sample":
        """A bootstrap sample of the subjects of each side. Each draw is a subject of its own."""
        draws = []
        for side in (~self.is_target, self.is_target):
            rows = np.flatnonzero(side)
            rows = rows[np.argsort(self.subjects[rows], kind="stable")]
            rows_by_subject = np.split(rows, np.flatnonzero(np.diff(self.subjects[rows])) + 1)
            picks = random.integers(len(rows_by_subject), size=len(rows_by_subject))
            draws += [rows_by_subject[pick] for pick in picks]
        subjects = np.repeat(np.arange(len(draws)), [len(rows) for rows in draws])
        return replace(self.subset(np.concatenate(draws)), subjects=subjects)

    def fit_space(self) -> tuple[SalientSpace, Floats]:
        """Whiten by the controls, and keep the patients' leading uncentred components.

        Returns:
            The space; and the controls' codes `(N, D)` as they would be for new controls, since
            whitening draws in the very rows that it was fitted to.
        """
        controls = self.vectors[~self.is_target]
        if self.learned:
            space = SalientSpace.around(ControlCentroid.of(controls))
            return space, space.codes(controls)
        origin = controls.mean(0)
        whitening = whitener(controls, _SHRINKAGE)
        targets = (self.patients - origin) @ whitening
        components = np.linalg.eigh(targets.T @ targets).eigenvectors[:, ::-1][:, :_DIMENSIONS]
        unseen = _whitened_out_of_fold(controls, self.subjects[~self.is_target]) @ components
        unit = float(np.median(np.linalg.norm(unseen, axis=1))) or 1.0
        return SalientSpace(origin, whitening @ components / unit, _SATURATION), unseen / unit


def _whitened_out_of_fold(controls: Floats, subjects: Labels) -> Floats:
    """Centre and whiten each control by the subjects of the other folds."""
    folds = np.unique(subjects, return_inverse=True)[1] % _FOLDS
    whitened = np.empty_like(controls)
    for fold in np.unique(folds):
        others = controls[folds != fold]
        centred = controls[folds == fold] - others.mean(0)
        whitened[folds == fold] = centred @ whitener(others, _SHRINKAGE)
    return whitened
