"""Finding the columns that the user means, and reading them."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.sources import Source, as_text
from unbraid.sepclr.data.suspects import code_bounds, outliers, without_codes
from unbraid.shared.data import is_id_name
from unbraid.shared.errors import InputError, warn

_GROUPS = ("group", "labels")
_SUBJECTS = ("subject", "subject_id", "patient_id", "participant_id")
_PEOPLE = re.compile(r"subj|patient|participant|person|donor|mouse|animal|^folder$", re.IGNORECASE)
_PLACES = re.compile(r"site|centre|center|scanner|batch|plate|hospital", re.IGNORECASE)
_DONORS = re.compile(r"(?i)(subject|patient|participant|donor|individual|animal)[\W_]?(id)?")
_SETTINGS = {"site", "centre", "center", "scanner", "batch", "plate", "hospital", "clinic", "lab"}
_SETTINGS |= {"machine", "vendor", "manufacturer", "operator", "protocol", "platform", "lane"}
_SETTINGS |= {"device", "camera", "sex", "gender"}
_AMOUNTS = {"age", "date"}
_FILLERS = {"id", "code", "no", "number", "name", "years", "yrs", "in", "at", "scan", "baseline"}
_MOST_OTHERS = 200  # columns; a table with more is an assay's, whose unused columns are features
_MOST_CODES = 12  # a column of whole numbers with no more values than this is taken for categories
_FEWEST_SUBJECTS = 6  # of a side: four to train on, and two to hold out


class Attribute(NamedTuple):
    """Something known about each sample."""

    values: NDArray[Any]
    """Text for categories, and floats for numbers."""
    known: NDArray[np.bool_]
    categorical: bool
    salient: bool
    """Whether it belongs in the salient space, and not in the common one."""

    def subset(self, rows: NDArray[np.intp]) -> "Attribute":
        """These rows only."""
        return self._replace(values=self.values[rows], known=self.known[rows])


def listed(names: Iterable[str], most: int = 30) -> str:
    """Names with commas, less the middle of a long list."""
    every = list(names)
    shown = every if len(every) <= most else [*every[: most - 8], "...", *every[-7:]]
    return ", ".join(shown)


class CohortTable:
    """A source's table, with the columns that the user named looked up."""

    def __init__(self, source: Source, columns: Columns, labelled: bool) -> None:
        self.origin, self.rows, self.columns = source.origin, source.table, columns
        self.notes: list[str] = []
        """What was left out or repaired, for the report."""
        self.optional = False
        """Whether it may lack controls, or targets, as a table of new patients does."""
        self.left_out: list[str] = []
        """The groups that `--target` has left out."""
        self._mask_codes()
        self.path = None
        if source.samples is None and source.matrix is None and not columns.features:
            self.path = self.find("--path", columns.path, "path")
        self.id = self.find("--id", columns.id, "id") or self.path
        self.adjusted = self.all("--adjust", columns.adjust)
        facts = columns if labelled else Columns()
        self.group = self.find("--group", facts.group, *_GROUPS)
        self.subject = self.find("--subject", facts.subject, *_SUBJECTS)
        self.split = self.find("--split-column", facts.split_column)
        self.covariates = self.all("--covariates", (*facts.covariates, *facts.adjust))
        self.supervised = self.all("--attributes", facts.attributes)
        self.salient = self.supervised + self.all("--probe", facts.probe)
        self.categorical = self.all("--categorical", facts.categorical)
        if facts.subject_pattern and not self.subject:
            raise InputError("--subject-pattern needs --subject, the column that it applies to.")
        if twice := set(self.covariates) & set(self.salient):
            raise InputError(f"{listed(twice)} cannot be in both --covariates and --probe.")

    def find_optional(self) -> None:
        """Use the run's columns of groups and subjects, as far as this table has them."""
        wanted = self.columns
        self.group = self.find("", None, *([wanted.group.lower()] if wanted.group else _GROUPS))
        self.subject = self.find(
            "", None, *([wanted.subject.lower()] if wanted.subject else _SUBJECTS)
        )
        self.optional = True

    def warn(self, message: str) -> None:
        """Say it now, and keep it for the report."""
        self.notes.append(message)
        warn(f"{self.origin}: {message}")

    def _mask_codes(self) -> None:
        """Apply `--missing` by value, so that -9999 is also -9999.0."""
        if codes := list(self.columns.missing):
            numbers = pd.to_numeric(pd.Series(codes), errors="coerce").dropna().tolist()
            self.rows = self.rows.mask(self.rows.isin(codes + numbers))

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
                        + self._turned(name)
                    )
                found.append(name if name in self.rows else folded[name.casefold()])
        return list(dict.fromkeys(found))

    def _turned(self, name: str) -> str:
        among_rows = self.rows.shape[1] and (self.rows.iloc[:, 0].astype(str) == name).any()
        return " That is a row, so change --transpose." if among_rows else ""

    def row_name(self, place: int) -> str:
        """What to call a row in a message."""
        name = f"row {self.rows.index[place] + 1}"
        return f"{name} ({self.rows[self.id].iloc[place]})" if self.id else name

    def text(self, name: str) -> NDArray[np.str_]:
        """A column as text, in which no cell may be blank."""
        values = as_text(self.rows[name])
        if len(blank := np.flatnonzero(values == "")):
            raise InputError(
                f"{self.origin}: {self.row_name(blank[0])} has no {name} ({len(blank)} such "
                "row(s) in all). Fill it in or remove the row."
            )
        return values

    def roles(self) -> dict[str, str]:
        """What each named column is used as."""
        single = {"id": self.id, "path": self.path, "group": self.group, "subject": self.subject}
        several = {"covariate": self.covariates, "adjusted for": self.adjusted}
        several |= {"probed": self.salient, "supervises": self.supervised}
        found = {name: role for role, name in (single | {"split": self.split}).items() if name}
        return found | {name: role for role, names in several.items() for name in names}

    def ids(self) -> NDArray[np.str_]:
        """Each row's id, or its number."""
        ids = self.text(self.id) if self.id else np.array(self.rows.index, str)
        name, count = Counter(ids.tolist()).most_common(1)[0]
        if count > 1:
            kept = "" if self.subject else " Rows with one id are taken for one subject."
            warn(f"{self.origin}: ids repeat; {name} is on {count} rows.{kept}")
        return ids

    def find_repeats(self, is_target: NDArray[np.bool_], features: Sequence[str]) -> None:
        """Take a column whose heading names people, and whose values repeat, for the subjects'.

        If it is none, keeping its rows together costs little. If it is, scores would be too good.
        """
        taken = {*self.roles(), *features}
        for name in (name for name in self.rows.columns if name not in taken):
            column = self.rows[name]
            named = (is_id_name(name) or _PEOPLE.search(name)) and column.dtype.kind != "f"
            if named and column.notna().all() and 2 < column.nunique() < len(column):
                fewest = min(column[side].nunique() for side in (is_target, ~is_target))
                people = _DONORS.fullmatch(name)
                if people and fewest < _FEWEST_SUBJECTS:
                    self.warn(
                        f"{name} has only {column.nunique()} values, too few to hold some out. "
                        "Each row counts as a subject, so a finding may be about these few alone."
                    )
                elif fewest >= _FEWEST_SUBJECTS and (people or column.nunique() > _MOST_CODES):
                    self.subject = name
                    self.warn(
                        f"{name} has {column.nunique()} values on {len(column)} rows, so it is "
                        "taken for --subject, and its rows stay on one side of every split."
                    )
                    return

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

    def attributes(
        self, groups: NDArray[np.str_], is_target: NDArray[np.bool_]
    ) -> dict[str, Attribute]:
        """The columns to probe for, by name."""
        found = {}
        if self.group and len(set(groups[is_target])) > 1:
            found[self.group] = Attribute(groups, np.ones(len(groups), bool), True, True)
        for name in (*self.salient, *self.covariates):
            found.setdefault(name, self._winsorised(name))
        return found

    def others(self, features: Sequence[str]) -> dict[str, Attribute]:
        """The columns that might explain a result away. Those that surely would are not `salient`.

        They are the covariates; whatever has a heading such as site or age, even as a feature;
        and every column that has no use.
        """
        flags, own = self.columns, {self.id, self.path, self.group, self.subject, self.split}

        def among(name: str, given: Sequence[str]) -> bool:
            return name.casefold() in ",".join(given).casefold().split(",")

        found, used, said = dict[str, Attribute](), set(features), len(self.notes)
        for name in (name for name in self.rows.columns if name not in own):
            if among(name, (*flags.probe, *flags.attributes, flags.group or "group")):
                continue
            words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
            # A feature such as hospital_days is no hospital.
            plain = name not in used or words <= _SETTINGS | _AMOUNTS | _FILLERS
            named = among(name, (*flags.covariates, *flags.adjust))
            headed = plain and words & (_SETTINGS | _AMOUNTS)
            if named or headed or (name not in used and len(found) < _MOST_OTHERS):
                with warnings.catch_warnings(action="ignore"):
                    one = self._winsorised(name)
                sure = named or (headed and (one.categorical or words & _AMOUNTS))
                one = one._replace(salient=not sure)
                kinds = len(np.unique(one.values[one.known]))
                if kinds > 1 and not (one.categorical and kinds > one.known.sum() / 3):
                    found[name] = one
        del self.notes[said:]
        return found

    def _winsorised(self, name: str) -> Attribute:
        """A number far beyond the rest of its column becomes the furthest of the others."""
        attribute = self.attribute(name)
        if attribute.categorical or not (far := outliers(attribute.values)).any():
            return attribute
        self.warn(
            f"{name} is {attribute.values[far][0]:g} in {self.row_name(int(far.argmax()))}, far "
            f"beyond the other rows. {far.sum()} such cell(s) are clipped."
        )
        usual = attribute.values[attribute.known & ~far]
        return attribute._replace(values=attribute.values.clip(usual.min(), usual.max()))

    def attribute(self, name: str, categorical: bool | None = None) -> Attribute:
        """One column, as categories or as numbers. A code such as -999 is unknown."""
        column = self.rows[name]
        if categorical is None:
            present = column.dropna()
            few = present.nunique() <= _MOST_CODES or _PLACES.search(name)
            categorical = (
                name in self.categorical
                or column.dtype.kind not in "iuf"
                or bool(few and (present % 1 == 0).all())
            )
        if categorical:
            text = as_text(column)
            return Attribute(text, text != "", True, name in self.salient)
        values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
        measured = without_codes(values, code_bounds(values))
        if (coded := np.flatnonzero(np.isnan(measured) & ~np.isnan(values))).size:
            self.warn(
                f"{name} is {values[coded[0]]:g} in {self.row_name(coded[0])}, which is taken for "
                f"a code for no value. {len(coded)} such cell(s) count as missing."
            )
        return Attribute(measured, np.isfinite(measured), False, name in self.salient)
