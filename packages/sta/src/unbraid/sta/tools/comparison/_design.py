"""From a table of groups to who was observed, and which observations depend on each other."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from unbraid.shared.errors import InputError, warn
from unbraid.sta.annotations import Annotation
from unbraid.sta.data.tables import ANIMAL, SUBJECT, column, is_animal, needed, read_about

if TYPE_CHECKING:
    from pandas import DataFrame

_GROUP = ("group", "condition", "genotype", "treatment", "label")
_CAGE = ("cage", "litter")


@dataclass
class Observation:
    """Everything that was recorded of one subject in one group.

    Attributes:
        subject: Its name.
        group: The group, or in a repeated design the condition.
        annotations: One for each of its recordings.
        places: Its videos and cages, each as its kind and its name. Other subjects may share them.
    """

    subject: str
    group: str
    annotations: list[Annotation] = field(default_factory=list)
    places: set[tuple[str, str]] = field(default_factory=set)


@dataclass(frozen=True)
class Design:
    """What the test treats as independent.

    A block is a set of subjects that share videos or cages, or else one subject. A unit is all of
    a block's observations in one group. Blocks are independent of each other, and units are what
    the groups were assigned to.

    Attributes:
        names: Of the G groups.
        unit_of: The unit of each observation, `(observations,)`.
        group: Of each unit, `(units,)`.
        block: Of each unit, `(units,)`.
    """

    names: list[str]
    unit_of: NDArray[np.intp]
    group: NDArray[np.intp]
    block: NDArray[np.intp]

    @property
    def repeated(self) -> NDArray[np.bool_]:
        """Which units belong to a block that is in several groups, `(units,)`."""
        return np.asarray(np.bincount(self.block)[self.block] > 1)

    def strata(self) -> list[NDArray[np.intp]]:
        """The sets of units within which groups are permuted.

        Returns:
            The units of each block that is in several groups, and one set of all other units.
        """
        stratum = np.where(self.repeated, self.block, -1)
        return [np.flatnonzero(stratum == number) for number in np.unique(stratum)]

    def unit_means(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """From `(observations, M)` to `(units, M)`. NaN values are left out."""
        known = np.isfinite(values)
        sums = np.zeros((len(self.group), values.shape[1]))
        counts = np.zeros_like(sums)
        np.add.at(sums, self.unit_of, np.where(known, values, 0))
        np.add.at(counts, self.unit_of, known)
        return np.divide(sums, counts, np.full_like(sums, np.nan), where=counts > 0)

    def describe(self) -> str:
        """What is permuted, in a sentence or two."""
        pooled = len(self.group) < len(self.unit_of)
        blocks = "sets of animals" if pooled else "subjects"
        within = len(np.unique(self.block[self.repeated]))
        between = int((~self.repeated).sum())
        parts = []
        if within:
            parts.append(f"within each of {within} {blocks}")
        if between:
            parts.append(f"among {between} {blocks} that are in one group each")
        sentence = f"Groups were permuted {', and '.join(parts)}."
        if pooled:
            return f"Animals that share a video or a cage were averaged by group. {sentence}"
        return sentence


def design_of(observations: Sequence[Observation]) -> Design:
    """Find the blocks and the units of some observations."""
    linked = DisjointSet()
    for observation in observations:
        subject = ("subject", observation.subject)
        linked.add(subject)
        for place in sorted(observation.places):
            linked.add(place)
            linked.merge(subject, place)
    block_numbers: dict[tuple[str, str], int] = {}
    names = sorted({observation.group for observation in observations})
    cells = []
    for observation in observations:
        root = linked["subject", observation.subject]
        block = block_numbers.setdefault(root, len(block_numbers))
        cells.append((block, names.index(observation.group)))
    units, unit_of = np.unique(cells, axis=0, return_inverse=True)
    return Design(names, unit_of.ravel(), group=units[:, 1], block=units[:, 0])


@dataclass(frozen=True)
class _Headings:
    """The columns of a table of groups. Only the first is always there.

    Attributes:
        group: Has the groups.
        subject: Names an individual across videos.
        animal: Picks one of the animals within a video.
        cages: Name what several subjects share.
    """

    group: str
    subject: str | None
    animal: str | None
    cages: list[str]


def _headings(table: "DataFrame", path: str | os.PathLike[str], several_animals: bool) -> _Headings:
    others = [name for name in table.columns if name not in {"video", *ANIMAL, *SUBJECT, *_CAGE}]
    group = others[0] if len(others) == 1 else needed(table, _GROUP, "--groups", path)
    subject = column(table, SUBJECT)
    animal = column(table, ANIMAL)
    if animal is not None and not several_animals:
        # There is no animal to pick, so the column names the subject, unless it is our own 0.
        if subject is None and (table[animal].astype(str) != "0").any():
            subject = animal
        animal = None
    return _Headings(group, subject, animal, [name for name in _CAGE if name in table.columns])


def read_observations(
    annotations: Sequence[Annotation], path: str | os.PathLike[str]
) -> list[Observation]:
    """Gather the annotations of each subject in each group, as the table at `path` assigns them."""
    # This keeps the rows that are about these videos, and warns of a video that has none.
    table = read_about(path, "--groups", (annotation.video for annotation in annotations))
    several_animals = any(annotation.animal for annotation in annotations)
    headings = _headings(table, path, several_animals)

    observations: dict[tuple[str, str], Observation] = {}
    for annotation in annotations:
        title = annotation.video
        if several_animals:
            title += f", {annotation.animal_name or f'animal {annotation.animal}'}"
        rows = table[table["video"] == annotation.video]
        if rows.empty:
            continue
        if headings.animal is not None:
            rows = rows[is_animal(rows[headings.animal], annotation.animal, annotation.animal_name)]
        rows = rows.dropna(subset=headings.group)
        if rows.empty:
            warn(f"--groups: {path} gives no group to {title}, so it is left out.")
            continue
        if rows[headings.group].nunique() > 1:
            raise InputError(f"--groups: {path} gives {annotation.video} more than one group.")
        if not annotation.seen.any():
            warn(f"{title} is left out, since none of its time has an answer.")
            continue

        group = str(rows[headings.group].iloc[0])
        subject = title
        if headings.subject is not None and rows[headings.subject].notna().any():
            subject = str(rows[headings.subject].dropna().iloc[0])
        observation = observations.setdefault((subject, group), Observation(subject, group))
        observation.annotations.append(annotation)
        observation.places.add(("video", annotation.video))
        for heading in headings.cages:
            observation.places.update((heading, str(cage)) for cage in rows[heading].dropna())

    if not observations:
        raise InputError(f"--groups: {path} gives no group to any of these animals.")
    if len({observation.group for observation in observations.values()}) < 2:
        raise InputError(f"--groups: {path} puts all these animals in one group.")
    return list(observations.values())
