"""The patients by whom a run's subtypes are defined."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from unbraid.sepclr.clusters import ControlCentroid, Partition, subject_means, weigh
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.results import Evidence
from unbraid.sepclr.subtyping._explanations import Explanation, explain_subtypes
from unbraid.shared.errors import InputError
from unbraid.shared.training import read_tensors, write_tensors

_FILE = "subtypes.safetensors"
_ENOUGH_UNSEEN, _FEWEST_POOLED = 200, 5  # subjects
_MOST_POOLED = 10  # subtypes


class Reference(NamedTuple):
    """The salient codes of a cohort's targets, and where its controls lie.

    Attributes:
        codes: A row per target, `(N, D)`.
        subjects: The number of each one's subject, `(N,)`.
        judges: The rows that may vouch for subtypes, `(N,)`.
        centroid: Of the controls.
        p_value: Of the finding, or NaN if nobody was held out.
        doubts: What explains the finding away, as `finding`; and the subtypes, by their number.
    """

    codes: NDArray[Any]
    subjects: NDArray[np.intp]
    judges: NDArray[np.bool_]
    centroid: ControlCentroid
    p_value: float
    doubts: Mapping[str, Explanation] = MappingProxyType({})

    @classmethod
    def of(
        cls,
        salient: NDArray[Any],
        cohort: Cohort,
        unseen: NDArray[np.bool_],
        *,
        rigid: bool,
        p_value: float = np.nan,
    ) -> "Reference":
        """Gather it from the codes of a whole cohort.

        Args:
            salient: `(M, D)`.
            cohort: With both groups.
            unseen: The rows that were not trained on, `(M,)`.
            rigid: The model is linear or nearly so. Any other can clump the rows that it was
                trained on, and so those have no say.
            p_value: Of the finding.

        Returns:
            The reference.
        """
        target = cohort.is_target
        subjects, judges = (
            np.unique(cohort.subjects[target], return_inverse=True)[1],
            unseen[target],
        )
        if not judges.any() or (rigid and len(set(subjects[judges])) < _ENOUGH_UNSEEN):
            judges = np.ones(len(subjects), bool)
        return cls(salient[target], subjects, judges, ControlCentroid.of(salient[~target]), p_value)

    def evidence(self, seed: int) -> list[Evidence]:
        """What speaks for each number of subtypes. Too few subjects give an empty list."""
        means = subject_means(self.codes[self.judges], self.subjects[self.judges])
        return weigh(means, self.centroid, seed)

    def partition(self, count: int, seed: int) -> Partition:
        """That many subtypes, with their refits."""
        points = self.centroid.directions(self.codes)
        return self._fit(count, seed).refitted(points, self.subjects, seed)

    def _fit(self, count: int, seed: int) -> Partition:
        if not 2 <= count <= len(np.unique(self.codes, axis=0)):
            raise InputError(f"--k must be from 2 to the number of targets, {len(self.codes)}.")
        return Partition.fit(self.centroid.directions(self.codes), count, seed)

    def labels(self, count: int, seed: int) -> NDArray[np.intp]:
        """Each row's subtype, of that many."""
        return self._fit(count, seed).labels(self.centroid.directions(self.codes))

    def doubted(self, cohort: Cohort, finding: Explanation, seed: int) -> "Reference":
        """With what the columns of its own `cohort` explain, for patients who come without them."""
        most = min(_MOST_POOLED, len(np.unique(self.codes, axis=0))) * bool(cohort.others)
        doubts = {
            f"{k}": explain_subtypes(cohort, self.labels(k, seed)) for k in range(2, most + 1)
        }
        return self._replace(doubts=doubts | {"finding": finding})

    def pooled(self, seed: int) -> "Pooled":
        """What `subtypes` needs, without any row. No subtype of a few subjects is kept."""
        evidence, partitions = self.evidence(seed), {}
        most = max(_MOST_POOLED, len(evidence) + 1)
        for count in range(2, min(most, len(np.unique(self.codes, axis=0))) + 1):
            labels = self.labels(count, seed)
            if min(len(set(self.subjects[labels == k])) for k in range(count)) >= _FEWEST_POOLED:
                partitions[count] = self.partition(count, seed)
        return Pooled(evidence, partitions, self.centroid, self.p_value, self.doubts)

    def save(self, folder: Path, step: int) -> None:
        """Keep it in a run, for the model of that `step`."""
        rows = {"codes": self.codes, "subjects": self.subjects, "judges": self.judges}
        _save(folder, step, self, rows)

    @classmethod
    def load(cls, folder: Path, step: int) -> "Reference | Pooled | None":
        """That of a run's model of that `step`, if it has one."""
        if not (folder / _FILE).exists():
            return None
        tensors, facts = read_tensors(folder / _FILE)
        saved = {name: tensor.numpy() for name, tensor in tensors.items()}
        centroid = ControlCentroid(saved.pop("origin"), float(saved.pop("unit")))
        p_value = float(saved.pop("p_value"))
        doubts = {name: Explanation(*parts) for name, parts in facts.get("doubts", {}).items()}
        if "evidence" in saved:
            return Pooled.of(saved, centroid, p_value)._replace(doubts=doubts)
        found = cls(**saved, centroid=centroid, p_value=p_value, doubts=doubts)
        return found if facts["step"] == step else None


class Pooled(NamedTuple):
    """A `Reference` as a packed run keeps it: the evidence, and the centres for each k."""

    weighed: list[Evidence]
    partitions: dict[int, Partition]
    centroid: ControlCentroid
    p_value: float
    doubts: Mapping[str, Explanation] = MappingProxyType({})

    @classmethod
    def of(
        cls, saved: dict[str, NDArray[Any]], centroid: ControlCentroid, p_value: float
    ) -> "Pooled":
        """From the arrays that `save` wrote."""
        weighed = [Evidence(int(k), *rest) for k, *rest in saved["evidence"].tolist()]
        partitions = {
            len(centres): Partition(
                centres,
                float(saved[f"variance_{len(centres)}"]),
                saved.get(f"refits_{len(centres)}"),
            )
            for name, centres in saved.items()
            if name.startswith("centres_")
        }
        return cls(weighed, partitions, centroid, p_value)

    def evidence(self, seed: int) -> list[Evidence]:
        """What spoke for each number of subtypes."""
        return self.weighed

    def partition(self, count: int, seed: int) -> Partition:
        """That many subtypes."""
        if count not in self.partitions:
            raise InputError(
                f"This packed run keeps no {count} subtypes: one would show fewer than "
                f"{_FEWEST_POOLED} subjects. --k may be one of {sorted(self.partitions)}."
            )
        return self.partitions[count]

    def pooled(self, seed: int) -> "Pooled":
        """Itself."""
        return self

    def save(self, folder: Path, step: int) -> None:
        """Keep it in a run, for the model of that `step`."""
        arrays: dict[str, Any] = {"evidence": np.reshape(self.weighed, (-1, len(Evidence._fields)))}
        for count, partition in self.partitions.items():
            parts = partition._asdict().items()
            arrays |= {f"{name}_{count}": value for name, value in parts if value is not None}
        _save(folder, step, self, arrays)


def _save(folder: Path, step: int, kept: Reference | Pooled, arrays: dict[str, Any]) -> None:
    arrays = arrays | kept.centroid._asdict() | {"p_value": kept.p_value}
    tensors = {name: torch.tensor(np.asarray(value)) for name, value in arrays.items()}
    write_tensors(folder / _FILE, tensors, {"step": step, "doubts": dict(kept.doubts)})
