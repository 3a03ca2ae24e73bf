"""Finding the columns that the user means, and reading them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.sources import Source
from unbraid.shared.data import is_id_name
from unbraid.shared.errors import InputError, warn
from unbraid.shared.progress import log

_CONTROLS = re.compile(r"controls?|background|healthy|normal|hc|0|false|no[_ -].*", re.IGNORECASE)
_SUBJECTS = ("subject", "subject_id", "patient_id", "participant_id")
_PEOPLE = re.compile(r"subj|patient|participant|person|donor|mouse|animal|^folder$", re.IGNORECASE)
_PLACES = re.compile(r"site|centre|center|scanner|batch|plate|hospital", re.IGNORECASE)
_MOST_CODES = 12  # a column of whole numbers with no more values than this is taken for categories


class Attribute(NamedTuple):
    """Something known about each sample."""

    values: NDArray[Any]
    """Text for categories, and floats for numbers."""
    known: NDArray[np.bool_]
    categorical: bool
    salient: bool
    """Whether it belongs in the salient space, and not in the common one."""


def listed(names: Iterable[str], most: int = 30) -> str:
    """Names with commas, less the middle of a long list."""
    every = list(names)
    shown = every if len(every) <= most else [*every[: most - 8], "...", *every[-7:]]
    return ", ".join(shown)


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip(" .,;").removesuffix("s")


def _as_text(column: pd.Series) -> NDArray[np.str_]:
    """Missing cells become empty, and 1.0 becomes 1."""
    cells = ("" if pd.isna(cell) else cell for cell in column)
    return np.array([str(int(c) if isinstance(c, float) and c.is_integer() else c) for c in cells])


class CohortTable:
    """A source's table, with the columns that the user named looked up."""

    def __init__(self, source: Source, columns: Columns, labelled: bool) -> None:
        self.origin, self.rows, self.columns = source.origin, source.table, columns
        self.path = None
        if source.samples is None and not columns.features:
            self.path = self.find("--path", columns.path, "path")
        self.id = self.find("--id", columns.id, "id") or self.path
        facts = columns if labelled else Columns()
        self.group = self.find("--group", facts.group, "group", "labels")
        self.subject = self.find("--subject", facts.subject, *_SUBJECTS)
        self.split = self.find("--split-column", facts.split_column)
        self.covariates = self.all("--covariates", facts.covariates)
        self.supervised = self.all("--attributes", facts.attributes)
        self.salient = self.supervised + self.all("--probe", facts.probe)
        self.categorical = self.all("--categorical", facts.categorical)
        if facts.subject_pattern and not self.subject:
            raise InputError("--subject-pattern needs --subject, the column that it applies to.")
        if twice := set(self.covariates) & set(self.salient):
            raise InputError(f"{listed(twice)} cannot be in both --covariates and --probe.")

    def find(self, flag: str, name: str | None, *defaults: str) -> str | None:
        """The named column, or else one of the usual name, if there is one."""
        if name is not None:
            return self.all(flag, [name])[0]
        return next((c for d in defaults for c in self.rows.columns if c.lower() == d), None)

    def all(self, flag: str, names: Sequence[str]) -> list[str]:
        """The columns that `names` mean, in any case. Unknown ones are refused under `flag`."""
        present = list(self.rows.columns)
        folded = {column.casefold(): column for column in present}
        found = []
        for given in names:
            for name in [given] if given in self.rows else given.split(","):
                if name not in self.rows and name.casefold() not in folded:
                    raise InputError(
                        f"{flag}: {self.origin} has no column {name}. It has {listed(present)}."
                    )
                found.append(name if name in self.rows else folded[name.casefold()])
        return list(dict.fromkeys(found))

    def row_name(self, place: int) -> str:
        """What to call a row in a message."""
        name = f"row {self.rows.index[place] + 1}"
        return f"{name} ({self.rows[self.id].iloc[place]})" if self.id else name

    def text(self, name: str) -> NDArray[np.str_]:
        """A column as text, in which no cell may be blank."""
        values = _as_text(self.rows[name])
        if len(blank := np.flatnonzero(values == "")):
            raise InputError(
                f"{self.origin}: {self.row_name(blank[0])} has no {name} ({len(blank)} such "
                "row(s) in all). Fill it in or remove the row."
            )
        return values

    def feature_names(self) -> list[str]:
        """The columns to learn from."""
        if self.columns.features:
            names = self.all("--features", self.columns.features)
            if self.group in names:
                raise InputError(f"--features cannot hold {self.group}, the column of groups.")
            for name in set(names) & {*self.covariates, *self.salient}:
                warn(f"{name} is a feature too, so it proves nothing that it can be read back.")
            return names
        taken = {self.id, self.group, self.subject, self.split, *self.covariates, *self.salient}
        free = [name for name in self.rows.columns if name not in taken]
        numeric = self.rows[free].select_dtypes("number")
        counters = (numeric.diff().iloc[1:] == 1).all()
        if names := [name for name in numeric if not (counters[name] or is_id_name(name))]:
            log.info(f"Features: {listed(names, 12)}.")
            if unused := sorted(set(free) - set(names), key=free.index):
                log.info(f"Left out, as text, ids or row counters: {listed(unused)}.")
            return names
        raise InputError(
            f"{self.origin} has no numeric columns to learn from. Name them with --features, or a "
            f"column of files with --path. It has {listed(self.rows.columns)}."
        )

    def numbers(self, names: list[str]) -> NDArray[np.float64]:
        """Those columns as `(M, F)`, with NaN for what is missing."""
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
        """Each row's id, or its number."""
        ids = self.text(self.id) if self.id else np.array(self.rows.index, str)
        name, count = Counter(ids.tolist()).most_common(1)[0]
        if count > 1:
            kept = "" if self.subject else " Rows with one id are taken for one subject."
            warn(f"{self.origin}: ids repeat; {name} is on {count} rows.{kept}")
        return ids

    def warn_of_repeats(self) -> None:
        """Point out a column that looks like one of subjects with several rows each."""
        for name in self.rows.columns:
            if name not in (self.id, *self.covariates) and (
                is_id_name(name) or _PEOPLE.search(name)
            ):
                count = self.rows[name].nunique()
                if (
                    _MOST_CODES < count < self.rows[name].count()
                    and self.rows[name].dtype.kind != "f"
                ):
                    warn(
                        f"{self.origin}: {name} has {count} values on {len(self.rows)} rows. If "
                        f"they are subjects, pass --subject {name}, or the scores will be too good."
                    )

    def subjects(self) -> NDArray[np.str_]:
        """Each row's subject, after any `--subject-pattern`."""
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
        """Each row's group, and whether that is a target."""
        if self.group is None:
            raise InputError(
                f"{self.origin} has no groups. Name their column with --group, or keep each "
                f"group's files in a subfolder. Its columns are {listed(self.rows.columns)}."
            )
        stored = self.text(self.group)
        class_names = self.rows.attrs.get("class_names", {}) if self.group == "labels" else {}
        names = {str(number): name for number, name in class_names.items()}
        groups = np.array([names.get(value, value) for value in stored])
        sizes = Counter(groups.tolist())
        census = f"Its groups are {listed(f'{name} ({n})' for name, n in sizes.items())}."

        wanted = list(self.columns.background)
        if not wanted:
            wanted = [name for name in sizes if _CONTROLS.fullmatch(name)]
            if not wanted and "0" in names:
                wanted = [names["0"]]
                warn(f"{self.origin}: label 0, {wanted[0]}, is taken for the --background.")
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
                warn(f"{self.origin}: {name} counts as a target group. Is it a slip for {twin}?")
        return groups, ~np.isin(groups, list(background))

    def attributes(
        self, groups: NDArray[np.str_], is_target: NDArray[np.bool_]
    ) -> dict[str, Attribute]:
        """The columns to probe for, by name."""
        found = {}
        if self.group and len(set(groups[is_target])) > 1:
            found[self.group] = Attribute(groups, np.ones(len(groups), bool), True, True)
        for name in (*self.salient, *self.covariates):
            column = self.rows[name]
            present = column.dropna()
            coded = present.nunique() <= _MOST_CODES or _PLACES.search(name)
            categorical = (
                name in self.categorical
                or column.dtype.kind not in "iuf"
                or (coded and (present % 1 == 0).all())
            )
            values = _as_text(column) if categorical else column.to_numpy(float, na_value=np.nan)
            known = values != "" if categorical else np.isfinite(values)
            found.setdefault(
                name, Attribute(values, known, bool(categorical), name in self.salient)
            )
        return found
