"""A user's cohort: who is a control, who is a patient, and what is known about them."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.columns import Attribute, CohortTable, listed
from unbraid.sepclr.data.sources import files_of, open_source
from unbraid.shared.data import ArrayVolumes, ImageSet, VolumeFiles, check_images
from unbraid.shared.errors import Limits, warn

__all__ = ["Attribute", "Cohort", "read_cohort"]

Kind = Literal["table", "images", "volumes"]


@dataclass(frozen=True)
class Cohort:
    """Samples and their facts, a row each."""

    origin: str
    kind: Kind
    samples: ImageSet | NDArray[np.float64]
    """Images or volumes, or a table's features with NaN for what is missing."""
    features: list[str]
    ids: NDArray[np.str_]
    digests: list[str]
    """A hash of each sample, by which a row that was trained on is recognised."""
    skipped: list[str]
    subjects: NDArray[np.str_]
    has_subjects: bool
    """Whether the subjects have names of the user's, and not just row numbers."""
    groups: NDArray[np.str_]
    is_target: NDArray[np.bool_]
    attributes: dict[str, Attribute] = field(default_factory=dict)
    supervised: list[str] = field(default_factory=list)
    """The attributes that each have a salient coordinate, in the order of those."""
    given_split: NDArray[np.bool_] | None = None
    """The rows that the user marked for training."""

    def __len__(self) -> int:
        return len(self.ids)

    def subset(self, rows: NDArray[np.intp]) -> "Cohort":
        """These rows only."""
        samples = self.samples
        return replace(
            self,
            samples=samples.subset(rows.tolist())
            if isinstance(samples, ImageSet)
            else samples[rows],
            digests=[self.digests[row] for row in rows],
            attributes={
                name: attribute._replace(values=attribute.values[rows], known=attribute.known[rows])
                for name, attribute in self.attributes.items()
            },
            given_split=None,
            **{
                name: getattr(self, name)[rows]
                for name in ("ids", "subjects", "groups", "is_target")
            },
        )

    def census(self) -> str:
        """The groups and their sizes."""
        return listed(f"{name} ({count})" for name, count in Counter(self.groups.tolist()).items())


def read_cohort(
    data: Any,
    columns: Columns,
    *,
    labelled: bool = True,
    usual_id: str | None = None,
    skip_bad: bool = False,
    limits: Limits | None = None,
) -> Cohort:
    """Read and check a cohort. Unless it is `labelled`, only its samples and ids are looked at.

    `usual_id` is a column to take the ids from if the data has it, and `columns` names none.
    """
    limits = limits or Limits()
    as_text = [columns.id or usual_id or "id", columns.subject or "subject", columns.path or "path"]
    source = open_source(data, as_text, limits)
    if columns.id is None and usual_id in source.table:
        columns = columns.replace(id=usual_id)
    table = CohortTable(source, columns, labelled)
    samples: ImageSet | NDArray[np.float64] | None = source.samples
    if samples is None and table.path is not None:
        names = [name.replace("\\", "/") for name in table.text(table.path)]
        samples = files_of(source.root, names, limits)

    kind: Kind
    if isinstance(samples, ImageSet):
        kind = "volumes" if isinstance(samples, VolumeFiles | ArrayVolumes) else "images"
        features, checked = [], check_images(samples, skip_bad=skip_bad)
        samples, skipped, digests = checked.images, checked.skipped, list(checked.digests.values())
        table.rows = table.rows.iloc[list(checked.digests)]
    else:
        kind, skipped, features = "table", [], table.feature_names()
        samples = table.numbers(features)
        digests = [hashlib.sha256(row.tobytes()).hexdigest()[:16] for row in samples]

    ids = table.ids()
    groups, is_target = table.groups() if labelled else (np.full(len(ids), ""), ids == "")
    subjects = table.subjects() if labelled and table.subject else ids
    if labelled and not table.subject:
        table.warn_of_repeats()
    # In a table of whole numbers, two people may well give the same answers.
    if labelled and (isinstance(samples, ImageSet) or (samples % 1 > 0).any(0).sum() > 2):
        subjects = _join_copies(source.origin, subjects, digests)
    if both := sorted(set(subjects[is_target]) & set(subjects[~is_target])):
        warn(f"{source.origin}: {listed(both)} is in both groups. Its rows are kept together.")
    return Cohort(
        *(source.origin, kind, samples, features, ids, digests, skipped),
        *(subjects, bool(table.subject or table.id), groups, is_target),
        table.attributes(groups, is_target) if labelled else {},
        table.supervised,
        np.char.lower(table.text(table.split)) == "train" if table.split else None,
    )


def _join_copies(origin: str, subjects: NDArray[np.str_], digests: list[str]) -> NDArray[np.str_]:
    """Subjects that share a sample become one, so that no copy of a training sample is scored."""
    names, subject = np.unique(subjects, return_inverse=True)
    sample = np.unique(digests, return_inverse=True)[1] + len(names)
    links = coo_array((np.ones(len(sample)), (subject, sample)), shape=(sample.max() + 1,) * 2)
    family = connected_components(links, directed=False)[1][: len(names)]
    _, first, index = np.unique(family, return_index=True, return_inverse=True)
    joined: NDArray[np.str_] = names[first][index][subject]
    if len(copies := np.flatnonzero(joined != subjects)):
        warn(
            f"{origin}: {len(names) - len(first)} subject(s) repeat another's data, such as "
            f"{subjects[copies[0]]} and {joined[copies[0]]}. Each such pair counts as one."
        )
    return joined
