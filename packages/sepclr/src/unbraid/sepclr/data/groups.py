"""Which rows are controls, which are patients, and which are neither."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np
from numpy.typing import NDArray

from unbraid.sepclr.data.codes import CODES
from unbraid.sepclr.data.cohort import Flags, listed
from unbraid.sepclr.data.columns import CohortTable
from unbraid.sepclr.data.sources import as_text
from unbraid.shared.data import is_missing
from unbraid.shared.errors import InputError, warn

_CONTROLS = re.compile(r"controls?|background|healthy|normal|hc|0|false|no[_ -].*", re.IGNORECASE)
_UNDECIDED = frozenset({"n.a", "not known", "unk", "tbd", "pending", *map(str, CODES)})
_SURVEY_CODES = frozenset({"77", "88", "98", "99", "777", "888"})
_TYPO_SHARE = 0.25  # of the controls' rows; a larger group is no slip of the hand
_STRAY_SHARE = 0.03  # likewise, for another word for a control, which a real group might have
_SHORTEST_TYPO = 5  # letters; in shorter words one letter is the meaning, as in MCI and SCI


def read_groups(
    table: CohortTable, left_out: Collection[str] = ()
) -> tuple[NDArray[np.str_], Flags]:
    """Read the column of groups. Rows that are neither controls nor targets leave the table.

    Args:
        table: The cohort's.
        left_out: The groups that a run left out of its training.

    Returns:
        Each row's group, and whether that is a target.
    """
    flags = table.columns
    groups = _Groups(table)
    background = groups.resolve("--background", flags.background or groups.usual(), flags.target)
    targets = groups.resolve("--target", flags.target, background)
    if targets & background:
        raise InputError(f"--target: {min(targets & background)} is the background.")
    others = [
        name for name in dict.fromkeys(groups.of_rows.tolist()) if name not in background | targets
    ]

    if table.optional:  # whoever has no diagnosis yet is the very one who is asked about
        dropped = [name for name in others if name in left_out]
        if {*groups.of_rows} <= {*dropped, *background}:  # they are all that is asked about
            dropped = []
    elif targets:
        dropped = others
    else:
        dropped = [name for name in others if _says_nothing(name, groups.sizes)]
    for name in others:
        if name not in dropped:
            _refuse_typo(table.origin, name, background, groups.sizes)

    kept = ~np.isin(groups.of_rows, dropped)
    if not kept.all():
        names = listed(name or "blank" for name in dropped)
        say = table.notes.append if targets and not table.optional else table.warn
        say(f"{(~kept).sum()} row(s) of the group(s) {names} are left out.")
        table.rows = table.rows[kept]
        table.left_out = [name for name in dropped if name]
    is_target = ~np.isin(groups.of_rows[kept], list(background))
    if not table.optional and not is_target.any():
        raise InputError(f"{table.origin} has no group besides the background. {groups.census}")
    return groups.of_rows[kept], is_target


class _Groups:
    """A table's column of groups, in which other spellings of a named group are mended."""

    def __init__(self, table: CohortTable) -> None:
        if table.group is None:
            raise InputError(
                f"{table.origin} has no groups. Name their column with --group, or keep each "
                "group's files in a subfolder. If the groups are in another table, give that as "
                "--phenotypes. If features are in rows, pass --transpose. Its columns are "
                f"{listed(table.rows, 12)}."
            )
        may_be_blank = table.columns.target or table.optional
        stored = as_text(table.rows[table.group]) if may_be_blank else table.text(table.group)
        class_names = table.rows.attrs.get("class_names", {}) if table.group == "labels" else {}
        self.table = table
        self.class_names: dict[str, str] = {str(label): name for label, name in class_names.items()}
        self.of_rows = np.array([self.class_names.get(value, value) for value in stored])
        self.sizes = Counter(self.of_rows.tolist())
        self.census = f"Its groups are {listed(f'{g} ({n})' for g, n in self.sizes.items())}."

    def resolve(self, flag: str, given: Iterable[str], others: Collection[str]) -> set[str]:
        """The groups that a flag means. Those that the other flag names are never respelt."""
        found = set()
        for value in given:
            name = self.class_names.get(value, value.strip())
            alike = {g for g in self.sizes if g == name or (_same(g, name) and g not in others)}
            if not alike and not self.table.optional:
                raise InputError(f"{flag}: {self.table.origin} has no group {name}. {self.census}")
            if name not in self.sizes:
                name = min(alike, default=name)
            elif twins := sorted(alike - {name}):
                self.table.warn(f"The group {listed(twins)} is read as {name}.")
            self.of_rows[np.isin(self.of_rows, list(alike))] = name
            found.add(name)
        return found

    def usual(self) -> list[str]:
        """The controls' group, where no flag names it."""
        found: list[str] = []
        for name, _ in self.sizes.most_common():
            if _CONTROLS.fullmatch(_plain(name)) and not any(_same(name, g) for g in found):
                found.append(name)
        origin = self.table.origin
        if not found and "0" in self.class_names:
            found = [self.class_names["0"]]
            if not self.table.optional:
                warn(f"{origin}: label 0, {found[0]}, is taken for the --background.")
        if len(found) != 1 and not self.table.optional:
            raise InputError(
                f"--background: say which group of {origin} is the controls. {self.census}"
            )
        return found


def _plain(name: str) -> str:
    return " ".join(
        unicodedata.normalize("NFKC", name).casefold().strip(" .,;:!?*_()[]'\"").split()
    )


def _says_nothing(name: str, groups: Collection[str]) -> bool:
    """Whether a group is a mark for no value. `none` may be a treatment."""
    if name in _SURVEY_CODES:
        rest = set(groups) - _SURVEY_CODES
        return len(rest) > 1 and all(len(group) == 1 for group in rest)
    return _plain(name) in _UNDECIDED or (
        bool(name) and is_missing(name) and name.lower() != "none"
    )


def _same(one: str, other: str) -> bool:
    """Whether two names differ only by case, spaces, a stop at an end, or a plural."""
    first, second = (re.sub(r"(?<=[a-z]{4})s$", "", _plain(name)) for name in (one, other))
    return bool(first) and first == second


def _refuse_typo(origin: str, name: str, background: set[str], sizes: Counter[str]) -> None:
    """A small group that is much like the controls may be a slip, or another diagnosis."""
    for control in background:
        is_rare = sizes[name] <= _TYPO_SHARE * sizes[control]
        is_stray = sizes[name] <= _STRAY_SHARE * sizes[control] and len(control) >= _SHORTEST_TYPO
        means_control = _plain(name).startswith(_plain(control)) or _CONTROLS.fullmatch(
            _plain(name)
        )
        if (is_stray and means_control) or (is_rare and _one_letter_apart(name, control)):
            raise InputError(
                f"{origin}: {sizes[name]} row(s) are in the group {name}, which is much like the "
                f"controls' {control}. Correct them. Or in training, name that group in "
                "--background or in --target."
            )


def _one_letter_apart(name: str, control: str) -> bool:
    """Whether the words in which two names differ are long, and the same but for one letter."""
    own_words, their_words = ({*re.findall(r"[^\W_]+", _plain(text))} for text in (name, control))
    own = "".join(sorted(own_words - their_words))
    theirs = "".join(sorted(their_words - own_words))
    if not (own + theirs).isalpha() or len(theirs) < _SHORTEST_TYPO:
        return False
    blocks = difflib.SequenceMatcher(None, own, theirs).get_matching_blocks()
    return sum(block.size for block in blocks) >= max(len(own), len(theirs)) - 1
