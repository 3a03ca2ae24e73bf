"""Columns of words: their order where one is given, and otherwise their categories."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from unbraid.sepclr.data.cohort import Floats, listed
from unbraid.sepclr.data.sources import as_text
from unbraid.shared.data import is_missing
from unbraid.shared.errors import InputError

_SEPARATOR = re.compile(r"\s*,\s*|(?<=\w)\s*<\s*(?=[^\W\d])")
_NUMBERED = re.compile(
    r"(\d+)(?:\s+|\s*[-=:.)/]\s*)[^\W\d].*|(\d+)\s*/\s*\d+"
)  # 3 From 10, 1=Never


def folded(word: str) -> str:
    """A word without its case, and with `Most-Often` the same as `most often`."""
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", word).casefold()


def words_of(column: pd.Series) -> list[str]:
    """The different words of a column, in alphabetical order."""
    return sorted(set(as_text(column).tolist()) - {""})


def holds_words(column: pd.Series) -> bool:
    """Whether a column is words, and not numbers with a stray cell."""
    if column.dtype.kind in "iufbM":
        return False
    numbers = pd.to_numeric(column.astype(object), errors="coerce")
    return bool(numbers.count() <= column.count() / 2)


def scales(order: Sequence[str]) -> list[list[str]]:
    """The lists of words in `--order`. Words that are given one by one are a single list."""
    lists = [_SEPARATOR.split(text.strip()) for text in order]
    if all(len(words) == 1 for words in lists):
        lists = [list(order)] if order else []
    for words in lists:
        if len({*map(folded, words)}) < max(len(words), 2):
            raise InputError(f"--order: {listed(words)} must be two or more different words.")
    return lists


def given_order(column: pd.Series, order: Sequence[str]) -> list[str]:
    """The first list of `--order` that has all the words of a column, or else an empty one."""
    if not order or not holds_words(column):
        return []
    own = {folded(word) for word in words_of(column)}
    for words in scales(order):
        strangers = own - {*map(folded, words)}
        if strangers != own and all(map(is_missing, strangers)):
            return words
    return []


def order_of(column: pd.Series, order: Sequence[str]) -> list[str]:
    """The words of a column from low to high, by `--order`, by its type or by their own numbers."""
    if words := given_order(column, order):
        return words
    own = words_of(column)
    for words in scales(order):
        known = {*map(folded, words)}
        strangers = [word for word in own if folded(word) not in known]
        if len(strangers) < len(own) / 2:
            raise InputError(
                f"--order: {column.name} also holds {listed(strangers, 9)}. Add that to the list, "
                "give another list, or name it with --missing."
            )
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        return [str(word) for word in column.cat.categories]
    return _by_own_numbers(own)


def ranks(text: NDArray[np.str_], order: Sequence[str]) -> Floats:
    """Each word's place in the order from 0, or NaN."""
    rank_of = {folded(word): rank for rank, word in enumerate(order)}
    words, places = np.unique(text, return_inverse=True)
    return np.array([rank_of.get(folded(word), np.nan) for word in words], float)[places]


def _by_own_numbers(words: Collection[str]) -> list[str]:
    matches = {word: _NUMBERED.fullmatch(word) for word in words}
    numbers = {word: int(match[1] or match[2]) for word, match in matches.items() if match}
    if len(set(numbers.values())) < max(len(words), 3):
        return []
    return sorted(words, key=numbers.__getitem__)
