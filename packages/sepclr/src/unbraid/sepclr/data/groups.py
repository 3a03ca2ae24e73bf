"""Which rows are controls, which are patients, and which are neither."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from unbraid.sepclr.data.columns import CohortTable, listed
from unbraid.sepclr.data.sources import as_text
from unbraid.sepclr.data.suspects import CODES
from unbraid.shared.data import is_missing
from unbraid.shared.errors import InputError, warn

_CONTROLS = re.compile(r"controls?|background|healthy|normal|hc|0|false|no[_ -].*", re.IGNORECASE)
_TYPO_SHARE = 0.25  # of the controls' rows; a larger group is no slip of the hand
_STRAY_SHARE = 0.03  # likewise, for another word for a control, which a real group might have
_SHORTEST_TYPO = 5  # letters; in shorter words one letter is the meaning, as in MCI and SCI


def read_groups(
    table: CohortTable, left_out: Collection[str] = ()
) -> tuple[NDArray[np.str_], NDArray[np.bool_]]:
    """Each row's group, and whether that is a target. Rows that are neither leave the table.

    A run passes the groups that it has `left_out`.
    """
    flags, origin = table.columns, table.origin
    if table.group is None:
        raise InputError(
            f"{origin} has no groups. Name their column with --group, or keep each "
            f"group's files in a subfolder. They may be in a table of --phenotypes, and if "
            f"features are in rows, pass --transpose. Its columns are {listed(table.rows, 12)}."
        )
    lenient = flags.target or table.optional
    stored = as_text(table.rows[table.group]) if lenient else table.text(table.group)
    class_names = table.rows.attrs.get("class_names", {}) if table.group == "labels" else {}
    names = {str(number): name for number, name in class_names.items()}
    groups = np.array([names.get(value, value) for value in stored])
    sizes = Counter(groups.tolist())
    census = f"Its groups are {listed(f'{name} ({n})' for name, n in sizes.items())}."

    def meant(flag: str, given: Iterable[str], others: Collection[str] = ()) -> set[str]:
        found = set()
        for name in (names.get(value, value.strip()) for value in given):
            alike = {g for g in sizes if g == name or (_same(g, name) and g not in others)}
            if not (alike or table.optional):
                raise InputError(f"{flag}: {origin} has no group {name}. {census}")
            if name in sizes and (twins := sorted(alike - {name})):
                table.warn(f"The group {listed(twins)} is read as {name}.")
            groups[np.isin(groups, list(alike))] = chosen = (
                name if name in sizes else min(alike, default=name)
            )
            found.add(chosen)
        return found

    background = meant(
        "--background", flags.background or _usual(table, sizes, names, census), flags.target
    )
    targets = meant("--target", flags.target, background)
    if targets & background:
        raise InputError(f"--target: {min(targets & background)} is the background.")
    others = [name for name in dict.fromkeys(groups.tolist()) if name not in background | targets]
    if table.optional:  # whoever has no diagnosis yet is the very one who is asked about
        dropped = [*{*left_out} & {*others}]
        dropped *= not np.isin(groups, [*dropped, *background]).all()
    else:
        dropped = others if targets else [name for name in others if _says_nothing(name)]
    for name in (name for name in others if name not in dropped):
        _refuse_typo(table, name, background, sizes)
    if count := int((gone := np.isin(groups, dropped)).sum()):
        note = (
            f"{count} row(s) of the group(s) {listed(g or 'blank' for g in dropped)} are left out."
        )
        (table.notes.append if targets and not table.optional else table.warn)(note)
        table.rows, groups, table.left_out = (
            table.rows[~gone],
            groups[~gone],
            [*filter(None, dropped)],
        )
    if not table.optional and np.isin(groups, list(background)).all():
        raise InputError(f"{origin} has no group besides the background. {census}")
    return groups, ~np.isin(groups, list(background))


def _usual(
    table: CohortTable, sizes: Counter[str], names: Mapping[str, str], census: str
) -> list[str]:
    """The controls' group, where no flag names it."""
    usual = [name for name, _ in sizes.most_common() if _CONTROLS.fullmatch(_plain(name))]
    wanted = [name for n, name in enumerate(usual) if not any(_same(name, g) for g in usual[:n])]
    if not wanted and "0" in names:
        wanted = [names["0"]]
        if not table.optional:
            warn(f"{table.origin}: label 0, {wanted[0]}, is taken for the --background.")
    if len(wanted) != 1 and not table.optional:
        raise InputError(
            f"--background: say which group of {table.origin} is the controls. {census}"
        )
    return wanted


def _plain(name: str) -> str:
    return " ".join(
        unicodedata.normalize("NFKC", name).casefold().strip(" .,;:!?*_()[]'\"").split()
    )


def _says_nothing(name: str) -> bool:
    """Whether a group is a mark for no value. `none` may be a treatment."""
    if _plain(name) in {"n.a", "not known", "unk", "tbd", "pending", *map(str, CODES)}:
        return True
    return bool(name) and is_missing(name) and name.lower() != "none"


def _same(one: str, other: str) -> bool:
    """Whether two names differ only by case, spaces, a stop at an end, or a plural."""
    first, second = (re.sub(r"(?<=[a-z]{4})s$", "", _plain(name)) for name in (one, other))
    return first == second != ""


def _refuse_typo(table: CohortTable, name: str, background: set[str], sizes: Counter[str]) -> None:
    """One letter from a control's name may be a slip, or another diagnosis."""
    for control in background:
        words = [set(re.findall(r"[^\W_]+", _plain(text))) for text in (name, control)]
        own, theirs = ("".join(sorted(a - b)) for a, b in (words, words[::-1]))
        rare = sizes[name] <= _TYPO_SHARE * sizes[control]
        spelt = (own + theirs).isalpha() and len(theirs) >= _SHORTEST_TYPO
        shared = sum(
            size for *_, size in difflib.SequenceMatcher(None, own, theirs).get_matching_blocks()
        )
        stray = sizes[name] <= _STRAY_SHARE * sizes[control] and len(control) >= _SHORTEST_TYPO
        stray &= _plain(name).startswith(_plain(control)) or bool(_CONTROLS.fullmatch(_plain(name)))
        if stray or (rare and spelt and shared >= max(len(own), len(theirs)) - 1):
            raise InputError(
                f"{table.origin}: {sizes[name]} row(s) are in the group {name}, which is much "
                f"like the controls' {control}. Correct them. Or in training, name that "
                "group in --background or in --target."
            )
