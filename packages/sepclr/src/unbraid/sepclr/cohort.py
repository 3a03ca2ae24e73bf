"""A user's cohort: who is a control, who is a patient, and what is known about them."""

import hashlib
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unbraid.sepclr._sources import Source, files_of, open_source
from unbraid.sepclr.config import Columns
from unbraid.shared.data import ArrayVolumes, ImageSet, VolumeFiles, check_images
from unbraid.shared.errors import InputError, InputWarning, Limits

__all__ = ["Attribute", "Cohort", "read_cohort"]

Kind = Literal["table", "images", "volumes"]

_CONTROLS = {"control", "controls", "background", "healthy", "normal", "hc", "0", "false"}
_MOST_CODES = 12  # a column of whole numbers with no more values than this is taken for categories


class Attribute(NamedTuple):
    """Something known about each sample."""

    values: NDArray[Any]
    """Text for categories, and floats for numbers."""
    known: NDArray[np.bool_]
    categorical: bool
    salient: bool
    """Whether it belongs in the salient space, and not in the common one."""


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
        return _listed(f"{name} ({count})" for name, count in Counter(self.groups.tolist()).items())


def read_cohort(
    data: Any,
    columns: Columns,
    *,
    labelled: bool = True,
    usual_id: str | None = None,
    skip_bad: bool = False,
    max_pixels: int = Limits.max_pixels,
) -> Cohort:
    """Read and check a cohort. Unless it is `labelled`, only its samples and ids are looked at.

    `usual_id` is a column to take the ids from if the data has it, and `columns` names none.
    """
    as_text = [columns.id or usual_id or "id", columns.subject or "subject", columns.path or "path"]
    source = open_source(data, as_text, max_pixels)
    if columns.id is None and usual_id in source.table:
        columns = columns.replace(id=usual_id)
    table = _Table(source, columns, labelled)
    samples: ImageSet | NDArray[np.float64] | None = source.samples
    if samples is None and table.path is not None:
        names = [name.replace("\\", "/") for name in table.text(table.path)]
        samples = files_of(source.root, names, max_pixels)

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
    if both := sorted(set(subjects[is_target]) & set(subjects[~is_target])):
        _warn(f"{source.origin}: {_listed(both)} is in both groups. Its rows are kept together.")
    return Cohort(
        *(source.origin, kind, samples, features, ids, digests, skipped),
        *(subjects, table.subject is not None, groups, is_target),
        table.attributes(groups, is_target) if labelled else {},
        table.supervised,
        np.char.lower(table.text(table.split)) == "train" if table.split else None,
    )


def _warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=3)


def _listed(names: Iterable[str], most: int = 30) -> str:
    every = list(names)
    shown = every if len(every) <= most else [*every[: most - 8], "...", *every[-7:]]
    return ", ".join(shown)


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip(" .,;").removesuffix("s")


def _as_text(column: pd.Series) -> NDArray[np.str_]:
    """Missing cells become empty, and 1.0 becomes 1."""
    cells = ("" if pd.isna(cell) else cell for cell in column)
    return np.array([str(int(c) if isinstance(c, float) and c.is_integer() else c) for c in cells])


class _Table:
    """A source's table, with the columns that the user named looked up."""

    def __init__(self, source: Source, columns: Columns, labelled: bool) -> None:
        self.origin, self.rows, self.columns = source.origin, source.table, columns
        self.path = None
        if source.samples is None and not columns.features:
            self.path = self.find("--path", columns.path, "path")
        self.id = self.find("--id", columns.id, "id") or self.path
        facts = columns if labelled else Columns()
        self.group = self.find("--group", facts.group, "group", "labels")
        self.subject = self.find("--subject", facts.subject, "subject")
        self.split = self.find("--split", facts.split)
        self.covariates = self.all("--covariates", facts.covariates)
        self.supervised = self.all("--attributes", facts.attributes)
        self.salient = self.supervised + self.all("--probe", facts.probe)
        if facts.subject_pattern and not self.subject:
            raise InputError("--subject-pattern needs --subject, the column that it applies to.")
        if twice := set(self.covariates) & set(self.salient):
            raise InputError(f"{_listed(twice)} cannot be in both --covariates and --probe.")

    def find(self, flag: str, name: str | None, *defaults: str) -> str | None:
        """The named column, or else one of the usual name, if there is one."""
        if name is not None:
            return self.all(flag, [name])[0]
        return next((c for d in defaults for c in self.rows.columns if c.lower() == d), None)

    def all(self, flag: str, names: Sequence[str]) -> list[str]:
        present = list(self.rows.columns)
        folded = {column.casefold(): column for column in present}
        found = []
        for given in names:
            for name in [given] if given in self.rows else given.split(","):
                if name not in self.rows and name.casefold() not in folded:
                    raise InputError(
                        f"{flag}: {self.origin} has no column {name}. It has {_listed(present)}."
                    )
                found.append(name if name in self.rows else folded[name.casefold()])
        return list(dict.fromkeys(found))

    def row_name(self, place: int) -> str:
        name = f"row {self.rows.index[place] + 1}"
        return f"{name} ({self.rows[self.id].iloc[place]})" if self.id else name

    def text(self, name: str) -> NDArray[np.str_]:
        values = _as_text(self.rows[name])
        if len(blank := np.flatnonzero(values == "")):
            raise InputError(
                f"{self.origin}: {self.row_name(blank[0])} has no {name}, as do {len(blank) - 1} "
                "more. Fill them in or remove them."
            )
        return values

    def feature_names(self) -> list[str]:
        if self.columns.features:
            names = self.all("--features", self.columns.features)
            if self.group in names and self.columns.group:
                raise InputError(f"--features cannot hold {self.group}, the column of groups.")
            return names
        taken = {self.id, self.group, self.subject, self.split, *self.covariates, *self.salient}
        numeric = self.rows.select_dtypes(["number", "bool"]).columns
        if names := [name for name in numeric if name not in taken]:
            return names
        raise InputError(
            f"{self.origin} has no numeric columns to learn from. Name them with --features, or a "
            f"column of files with --path. It has {_listed(self.rows.columns)}."
        )

    def numbers(self, names: list[str]) -> NDArray[np.float64]:
        for name in self.rows[names].select_dtypes(exclude=["number", "bool"]):
            stray = pd.to_numeric(self.rows[name], errors="coerce").isna() & self.rows[name].notna()
            if stray.any():
                raise InputError(
                    f"{self.origin}: the feature {name} must hold numbers, but "
                    f"{self.row_name(stray.argmax())} has {self.rows[name][stray].iloc[0]!r}."
                )
        values = np.array(self.rows[names].astype(float), order="C")
        return np.where(np.isfinite(values), values, np.nan)

    def ids(self) -> NDArray[np.str_]:
        ids = self.text(self.id) if self.id else np.array(self.rows.index, str)
        name, count = Counter(ids.tolist()).most_common(1)[0]
        if count > 1:
            kept = "" if self.subject else " Rows with one id are taken for one subject."
            _warn(f"{self.origin}: ids repeat; {name} is on {count} rows.{kept}")
        return ids

    def subjects(self) -> NDArray[np.str_]:
        assert self.subject is not None
        values, pattern = self.text(self.subject), self.columns.subject_pattern
        if pattern is None:
            return values
        matches = [re.search(pattern, value) for value in values]
        for value, match in zip(values, matches, strict=True):
            if not (match and match[0]):
                raise InputError(f"--subject-pattern {pattern} matches nothing in {value}.")
        return np.array([match[match.lastindex or 0] for match in matches if match])

    def groups(self) -> tuple[NDArray[np.str_], NDArray[np.bool_]]:
        if self.group is None:
            raise InputError(
                f"{self.origin} has no groups. Name their column with --group, or keep each "
                f"group's files in a subfolder. Its columns are {_listed(self.rows.columns)}."
            )
        stored = self.text(self.group)
        class_names = self.rows.attrs.get("class_names", {}) if self.group == "labels" else {}
        names = {str(number): name for number, name in class_names.items()}
        groups = np.array([names.get(value, value) for value in stored])
        sizes = Counter(groups.tolist())
        census = f"Its groups are {_listed(f'{name} ({n})' for name, n in sizes.items())}."

        wanted = list(self.columns.background)
        if not wanted:
            wanted = [value for value in np.unique(stored).tolist() if value.lower() in _CONTROLS]
            if len(wanted) != 1:
                raise InputError(
                    f"--background: say which group of {self.origin} is the controls. {census}"
                )
        background = set()
        for name in (names.get(value, value.strip()) for value in wanted):
            found = (
                [name] if name in sizes else [g for g in sizes if g.casefold() == name.casefold()]
            )
            if not found:
                raise InputError(f"--background: {self.origin} has no group {name}. {census}")
            background.update(found)
        if background == set(sizes):
            raise InputError(f"{self.origin} has no group besides the background. {census}")
        for name in sizes.keys() - background:
            for twin in (control for control in background if _plain(control) == _plain(name)):
                _warn(f"{self.origin}: {name} counts as a target group. Is it a slip for {twin}?")
        return groups, ~np.isin(groups, list(background))

    def attributes(
        self, groups: NDArray[np.str_], is_target: NDArray[np.bool_]
    ) -> dict[str, Attribute]:
        found = {}
        if self.group and len(set(groups[is_target])) > 1:
            found[self.group] = Attribute(groups, np.ones(len(groups), bool), True, True)
        for name in (*self.salient, *self.covariates):
            column = self.rows[name]
            present = column.dropna()
            categorical = column.dtype.kind not in "iuf" or (
                present.nunique() <= _MOST_CODES and (present % 1 == 0).all()
            )
            values = _as_text(column) if categorical else column.to_numpy(float, na_value=np.nan)
            known = values != "" if categorical else np.isfinite(values)
            found.setdefault(
                name, Attribute(values, known, bool(categorical), name in self.salient)
            )
        return found
