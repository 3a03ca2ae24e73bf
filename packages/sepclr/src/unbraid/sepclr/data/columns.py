"""Finding the columns that the user means, and reading them."""

import fnmatch
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unbraid.sepclr.config import Columns
from unbraid.sepclr.data import headings
from unbraid.sepclr.data.codes import code_bounds, find_codes, mask_codes, without_codes
from unbraid.sepclr.data.cohort import Attribute, Flags, Floats, listed
from unbraid.sepclr.data.sources import Source, as_text
from unbraid.sepclr.data.suspects import outliers
from unbraid.sepclr.data.words import given_order, ranks
from unbraid.shared.data import is_id_name
from unbraid.shared.errors import InputError, warn

_GROUPS = ("group", "labels")
_SUBJECTS = ("subject", "subject_id", "patient_id", "participant_id")
_MOST_OTHERS = 200  # columns; a table with more is an assay's, whose unused columns are features
_ROWS_PER_CATEGORY = 3  # a column of words with fewer is one of names
MOST_CATEGORIES = 12
"""A column of whole numbers with no more values than this is taken for categories."""


def find_names(flag: str, given: Sequence[str], present: Sequence[str], origin: str) -> list[str]:
    """The columns that are `given` in any case, in a list with commas, or by a pattern."""
    known = set(present)
    by_folded = {name.casefold(): name for name in present}
    found = []
    for text in given:
        for name in [text] if text in known else text.split(","):
            if name in known:
                found.append(name)
            elif name.casefold() in by_folded:
                found.append(by_folded[name.casefold()])
            elif matches := [column for column in present if fnmatch.fnmatchcase(column, name)]:
                found += matches
            else:
                raise InputError(
                    f"{flag}: {origin} has no column {name}. It has {listed(present)}."
                )
    return list(dict.fromkeys(found))


class CohortTable:
    """A source's table, with the columns that the user named looked up.

    Attributes:
        rows: The table. Rows that are left out leave it, and the others keep their index.
        notes: What was left out or repaired, for the report.
        optional: Whether it may lack controls, or targets, as a table of new patients does.
        left_out: The groups that `--target` has left out.
        irrelevant: Columns that say nothing about the samples, by what they are.
    """

    def __init__(self, source: Source, columns: Columns, labelled: bool | None) -> None:
        self.origin = source.origin
        self.rows = _without_marks(source.table, columns.missing)
        self.columns = columns
        self.notes: list[str] = []
        self.optional = labelled is None
        self.left_out: list[str] = []
        self.irrelevant = {**source.irrelevant, **headings.irrelevant_columns(list(self.rows))}

        self.path = None
        if source.samples is None and source.matrix is None and not columns.features:
            self.path = self._find("--path", columns.path, "path")
        self.id = self._find("--id", columns.id, "id") or self.path
        self.adjusted = self._find_all("--adjust", columns.adjust)
        facts = columns if labelled else Columns()
        if self.optional:  # the run's columns of groups and subjects, as far as it has them
            self.group = self._usual(*([columns.group] if columns.group else _GROUPS))
            self.subject = self._usual(*([columns.subject] if columns.subject else _SUBJECTS))
        else:
            self.group = self._find("--group", facts.group, *_GROUPS)
            self.subject = self._find("--subject", facts.subject, *_SUBJECTS)
        self.split = self._find("--split-column", facts.split_column)
        self.covariates = self._find_all("--covariates", (*facts.covariates, *facts.adjust))
        self.supervised = self._find_all("--attributes", facts.attributes)
        self.salient = self.supervised + self._find_all("--probe", facts.probe)
        self.categorical = self._find_all("--categorical", facts.categorical)
        self.outcome_is_time = {} if labelled is False else self._find_outcomes()
        if facts.subject_pattern and not self.subject:
            raise InputError("--subject-pattern needs --subject, the column that it applies to.")
        if twice := set(self.covariates) & set(self.salient):
            raise InputError(f"{listed(twice)} cannot be in both --covariates and --probe.")

    def warn(self, message: str) -> None:
        """Say it now, and keep it for the report."""
        self.notes.append(message)
        warn(f"{self.origin}: {message}")

    def row_name(self, place: int) -> str:
        """What to call a row in a message."""
        name = f"row {self.rows.index[place] + 1}"
        return f"{name} ({self.rows[self.id].iloc[place]})" if self.id else name

    def text(self, name: str) -> NDArray[np.str_]:
        """A column as text, in which no cell may be blank."""
        values = as_text(self.rows[name])
        blank = np.flatnonzero(values == "")
        if len(blank):
            raise InputError(
                f"{self.origin}: {self.row_name(blank[0])} has no {name} ({len(blank)} such "
                "row(s) in all). Fill it in or remove the row."
            )
        return values

    def roles(self) -> dict[str, str]:
        """What each named column is used as."""
        by_role: dict[str, Sequence[str | None]] = {
            "id": [self.id],
            "path": [self.path],
            "group": [self.group],
            "subject": [self.subject],
            "split": [self.split],
            "covariate": self.covariates,
            "adjusted for": self.adjusted,
            "outcome": list(self.outcome_is_time),
            "probed": self.salient,
            "supervises": self.supervised,
        }
        return {name: role for role, names in by_role.items() for name in names if name}

    def ids(self) -> NDArray[np.str_]:
        """Each row's id, or its number."""
        ids = self.text(self.id) if self.id else np.array(self.rows.index, str)
        name, count = Counter(ids.tolist()).most_common(1)[0]
        if count > 1:
            kept = "" if self.subject else " Rows with one id are taken for one subject."
            warn(f"{self.origin}: ids repeat; {name} is on {count} rows.{kept}")
        return ids

    def own_names(self, features: Sequence[str]) -> NDArray[np.str_] | None:
        """Without an `id`, the first column that gives each row a name of its own, if any does.

        Results are written under these names. They do not say who is who in another table, since
        two cohorts may both count from 1.
        """
        taken = {*features, *self.roles()} - {self.subject}
        for place, name in enumerate(self.rows):
            if name in taken:
                continue
            is_first_text = place == 0 and self.rows[name].dtype.kind not in "iufbM"
            if is_first_text or is_id_name(name) or headings.names_samples(name):
                names = as_text(self.rows[name])
                if len(set(names.tolist()) - {""}) == len(names):
                    return names
        return None

    def attributes(self, groups: NDArray[np.str_], is_target: Flags) -> dict[str, Attribute]:
        """The columns to probe for, by name."""
        found = {}
        if self.group and len(set(groups[is_target])) > 1:
            everyone = np.ones(len(groups), bool)
            found[self.group] = Attribute(groups, everyone, categorical=True, salient=True)
        for name in (*self.salient, *self.covariates):
            if name not in found:
                found[name] = self._winsorised(name, quiet=False)
        return found

    def outcomes(self) -> dict[str, Attribute]:
        """The columns of `--outcome`, by name. A time to an event is always a number."""
        return {
            name: self.attribute(name, categorical=False if is_time else None)._replace(
                salient=True
            )
            for name, is_time in self.outcome_is_time.items()
        }

    def others(self, features: Sequence[str]) -> dict[str, Attribute]:
        """Find the columns that might explain a result away.

        Returns:
            The covariates; whatever has a heading such as site or age, even as a feature; and every
            column that has no use. Those that surely would explain it away are not `salient`.
        """
        flags = self.columns
        probed = _folded([*flags.probe, *flags.attributes, flags.group or "group"])
        covariates = _folded([*flags.covariates, *flags.adjust])
        passed_over = {self.id, self.path, self.group, self.subject, self.split, *self.salient}
        passed_over.update(self.outcome_is_time, *self.irrelevant.values())
        used = set(features)
        found: dict[str, Attribute] = {}
        for name in self.rows.columns:
            if name in passed_over or name.casefold() in probed:
                continue
            is_named = name.casefold() in covariates or name in self.covariates
            # A feature such as hospital_days is no hospital.
            is_setting = (headings.is_setting if name in used else headings.mentions_setting)(name)
            is_unused = name not in used and len(found) < _MOST_OTHERS
            if not (is_named or is_setting or is_unused):
                continue
            column = self._winsorised(name, quiet=True)
            fits_heading = column.categorical or headings.mentions_amount(name)
            is_sure = is_named or (is_setting and fits_heading)
            kinds = len(np.unique(column.values[column.known]))
            are_names = column.categorical and kinds > column.known.sum() / _ROWS_PER_CATEGORY
            if kinds > 1 and not are_names:
                found[name] = column._replace(salient=not is_sure)
        return found

    def attribute(
        self, name: str, categorical: bool | None = None, quiet: bool = False
    ) -> Attribute:
        """One column, as categories or as numbers. A code such as -999 is unknown."""
        column = self.rows[name]
        salient = name in self.salient
        order = given_order(column, self.columns.order)
        if order and not categorical and name not in self.categorical:
            values = ranks(as_text(column), order)
            return Attribute(values, np.isfinite(values), categorical=False, salient=salient)
        if self._holds_categories(name) if categorical is None else categorical:
            text = as_text(column)
            return Attribute(text, text != "", categorical=True, salient=salient)
        values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
        measured = self._without_codes(values)
        coded = np.flatnonzero(np.isnan(measured) & ~np.isnan(values))
        if len(coded) and not quiet:
            self.warn(
                f"{name} is {values[coded[0]]:g} in {self.row_name(coded[0])}, which is taken for "
                f"a code for no value. {len(coded)} such cell(s) count as missing."
            )
        return Attribute(measured, np.isfinite(measured), categorical=False, salient=salient)

    def _without_codes(self, values: Floats) -> Floats:
        # A time of 0 is an event at the start, however far the other times are from it.
        codes = find_codes(values[:, None], (0, *self.columns.measured))
        measured = mask_codes(values[:, None], *codes)[:, 0]
        measured = without_codes(measured, code_bounds(measured))
        return np.where(np.isin(values, self.columns.measured), values, measured)

    def _holds_categories(self, name: str) -> bool:
        column = self.rows[name].dropna()
        if name in self.categorical or column.dtype.kind not in "iuf":
            return True
        has_few = column.nunique() <= MOST_CATEGORIES or headings.mentions_place(name)
        return bool(has_few and (column % 1 == 0).all())

    def _winsorised(self, name: str, quiet: bool) -> Attribute:
        """A number far beyond the rest of its column becomes the furthest of the others."""
        attribute = self.attribute(name, quiet=quiet)
        if attribute.categorical:
            return attribute
        far = outliers(attribute.values)
        if not far.any():
            return attribute
        if not quiet:
            self.warn(
                f"{name} is {attribute.values[far][0]:g} in {self.row_name(int(far.argmax()))}, "
                f"far beyond the other rows. {far.sum()} such cell(s) are clipped."
            )
        usual = attribute.values[attribute.known & ~far]
        return attribute._replace(values=attribute.values.clip(usual.min(), usual.max()))

    def _find_outcomes(self) -> dict[str, bool]:
        """Whether each column of `--outcome` is the first of a `TIME:EVENT`."""
        found: dict[str, bool] = {}
        for given in self.columns.outcome:
            parts = [given] if self._usual(given) else given.split(":", 1)
            if self.optional and not all(map(self._usual, parts)):  # new patients have none yet
                continue
            for place, part in enumerate(parts):
                is_time = len(parts) == 2 and place == 0
                found |= dict.fromkeys(self._find_all("--outcome", [part]), is_time)
        return found

    def _usual(self, *names: str) -> str | None:
        """The first of these that is a column, in any case."""
        present = self.rows.columns
        return next((c for name in names for c in present if c.lower() == name.lower()), None)

    def _find(self, flag: str, name: str | None, *defaults: str) -> str | None:
        """The named column, or else one of the usual name, if there is one."""
        return self._usual(*defaults) if name is None else self._find_all(flag, [name])[0]

    def _find_all(self, flag: str, names: Sequence[str]) -> list[str]:
        try:
            return find_names(flag, names, list(self.rows.columns), self.origin) if names else []
        except InputError as error:
            if self.rows.shape[1] and self.rows.iloc[:, 0].isin(names).any():
                raise InputError(f"{error} That is a row, so change --transpose.") from None
            raise


def _without_marks(table: pd.DataFrame, missing: Sequence[str]) -> pd.DataFrame:
    """Apply `--missing` by value, so that -9999 is also -9999.0."""
    if not missing:
        return table
    numbers = pd.to_numeric(pd.Series(missing), errors="coerce").dropna().tolist()
    return table.mask(table.isin([*missing, *numbers]))


def _folded(names: Sequence[str]) -> set[str]:
    return set(",".join(names).casefold().split(","))
