"""Columns of words, in which each thing gets one spelling."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from unbraid.shared.data.tables._marks import is_unknown
from unbraid.shared.errors import warn

# In a word of under four letters, case can be the meaning, as in the genotypes AA, Aa and aa.
_LONG_WORD = re.compile(r"[^\W\d_]{4}[^./\\]*\.?")
_CHANGES_SHOWN = 6


def one_spelling(path: Path, name: str, cells: Sequence[str]) -> list[str | None]:
    """Merge words that differ only in their Unicode form, their case or a last full stop.

    Returns:
        The commonest spelling of each cell of the column `name`, or None where it is unknown.
    """
    counts = Counter(cells)
    known = [cell for cell, _ in counts.most_common() if cell and not is_unknown(cell)]
    # An accent may be one character or two, and a letter full-width.
    commonest_form: dict[str, str] = {}
    usual_form = {
        cell: commonest_form.setdefault(unicodedata.normalize("NFKC", cell), cell) for cell in known
    }
    sizes = Counter[str]()
    for cell, form in usual_form.items():
        sizes[form] += counts[cell]

    merged = _case_variants(sizes)
    if merged:
        changes = [f"{other} as {usual}" for other, usual in merged.items()]
        warn(f"{path}: in the column {name}, read {', '.join(changes[:_CHANGES_SHOWN])}.")
    spelling = {cell: merged.get(form, form) for cell, form in usual_form.items()}
    return [spelling.get(cell) for cell in cells]


def _case_variants(sizes: Counter[str]) -> dict[str, str]:
    """The commonest spelling of each word that has another."""
    spellings = defaultdict(list)
    for word in sorted(sizes, key=lambda word: (sizes[word], word), reverse=True):
        in_plain_case = word in (word.lower(), word.upper(), word.title(), word.capitalize())
        if in_plain_case and _LONG_WORD.fullmatch(word):
            spellings[word.casefold().removesuffix(".")].append(word)
    return {other: usual for usual, *others in spellings.values() for other in others}
