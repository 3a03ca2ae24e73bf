"""Choosing one quantity among the several that an assay's software reports for each sample."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from unbraid.shared.data._names import match_names
from unbraid.shared.errors import InputError, note

# What MaxQuant, FragPipe, DIA-NN, Spectronaut, Proteome Discoverer, Olink, RNA counters and
# clinical data standards call their measurement. The first that a table has is read.
_PREFERRED = (
    *("npx", "lfq intensity", "maxlfq intensity", "pg maxlfq", "pg quantity"),
    *("abundances normalized", "normalized abundance", "reporter intensity corrected"),
    *("reporter intensity", "intensity", "abundance", "ibaq", "peak area", "area"),
    *("expected count", "numreads", "read count", "counts", "count", "tpm", "fpkm", "rpkm", "cpm"),
    *("aval", "lbstresn", "concentration", "conc", "expression", "value", "result", "ct", "cq"),
)
# What they report beside it. These are read only if they are asked for.
_AUXILIARY = (
    *("peptides", "unique peptides", "razor unique peptides", "sequence coverage", "ms ms count"),
    *("identification type", "reporter intensity count", "unique intensity", "total intensity"),
    *("maxlfq unique intensity", "maxlfq total intensity", "razor intensity", "spectral count"),
    *("unique spectral count", "total spectral count", "abundances count", "found in sample"),
    *("pg qvalue", "pg ibaq", "pg issinglehit", "detection pval", "detection p value"),
)
_SEPARATORS = r"[\W_]+"


@dataclass(frozen=True)
class Samples:
    """The columns that hold one quantity."""

    names: dict[int, str]
    """The name of the sample in each column, by that column's place."""
    quantity: str | None = None


def choose_quantity(headings: Collection[str], wanted: str | None = None) -> str | None:
    """The heading that is the `wanted` quantity, or by default the usual one. None if none is."""
    by_words = {_words(heading): heading for heading in headings}
    choices = _PREFERRED if wanted is None else [_words(wanted)]
    return next((by_words[words] for words in choices if words in by_words), None)


def find_samples(
    origin: str, headings: Mapping[int, str], wanted: str | None, known: Collection[str]
) -> Samples:
    """Find which columns of numbers are samples, from headings such as `LFQ intensity S01`.

    Args:
        origin: What messages call the table.
        headings: Those of the columns that may be samples, by their places.
        wanted: The quantity to read. By default the usual one.
        known: Names of samples from another table, which may be empty.

    Returns:
        The columns, with the names of their samples.
    """
    families = _by_quantity(headings, wanted)
    named_in_full = _matched(headings, known)
    are_named_in_full = _cover(named_in_full, headings, known)
    if are_named_in_full and wanted is None:
        chosen = next((name for name, some in families.items() if named_in_full <= {*some}), None)
    else:
        chosen = choose_quantity(families, wanted)
        if families and not chosen:
            problem = f"has no {wanted}" if wanted else "has no usual quantity"
            raise InputError(f"{origin} {problem}. Give --quantity one of {', '.join(families)}.")

    names = dict(headings)
    if chosen:
        _note_others(origin, chosen, families)
        keep_whole = are_named_in_full and named_in_full & families[chosen].keys()
        names = {p: headings[p] for p in families[chosen]} if keep_whole else families[chosen]
    if known and not _cover(_matched(names, known), names, known):
        names = _around_names(origin, names, known)
    return Samples(names, chosen)


def _words(text: str) -> str:
    return re.sub(_SEPARATORS, " ", text).strip().casefold()


def _matched(headings: Mapping[int, str], known: Collection[str]) -> set[int]:
    matches = match_names(headings.values(), known, people=True) if known else {}
    return {place for place, heading in headings.items() if heading in matches}


def _cover(matched: Collection[int], headings: Collection[int], known: Collection[str]) -> bool:
    """Whether enough headings are known names for that to be no accident."""
    return len(matched) > 0 and 2 * len(matched) >= min(len(headings), len(known))


def _by_quantity(headings: Mapping[int, str], wanted: str | None) -> dict[str, dict[int, str]]:
    """For each quantity that headings begin or end with, the rest of each heading."""
    phrases = {*_PREFERRED, *_AUXILIARY, _words(wanted or "")} - {"", "ct", "cq"}  # CT is a control
    longest_first = sorted(phrases, key=lambda phrase: (-len(phrase), phrase))
    quantity = "|".join(_SEPARATORS.join(phrase.split()) for phrase in longest_first)
    patterns = [
        re.compile(rf"(?P<quantity>(?:{quantity})\)?){_SEPARATORS}(?P<sample>.+)", re.I),
        re.compile(rf"(?P<sample>.+?){_SEPARATORS}(?P<quantity>{quantity})\W*", re.I),
    ]
    families: dict[str, dict[int, str]] = defaultdict(dict)
    for place, heading in headings.items():
        found = next(filter(None, (pattern.fullmatch(heading) for pattern in patterns)), None)
        if found and _words(heading) not in phrases:
            families[found["quantity"]][place] = found["sample"]
    # A few samples may be called `Area 1` or the like, among many that are not.
    is_usual = 2 * sum(map(len, families.values())) > len(headings)
    if not is_usual and not (wanted and choose_quantity(families, wanted)):
        return {}
    # Summaries such as `iBAQ peptides` or `Combined Spectral Count` belong to no sample.
    largest = max(map(len, families.values()))
    return {name: family for name, family in families.items() if 2 * len(family) >= largest}


def _around_names(
    origin: str, headings: Mapping[int, str], known: Collection[str]
) -> dict[int, str]:
    """The columns whose headings hold a known name in the same surroundings, as `run3_S01_pos`."""
    longest_first = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    name_pattern = re.compile(rf"(?<![^\W_])(?:{longest_first})(?![^\W_])", re.I)
    families: dict[str, dict[int, str]] = defaultdict(dict)
    for place, heading in headings.items():
        names = name_pattern.findall(heading)
        if len(set(names)) == 1:
            surroundings = _words(re.sub(r"\b\d+\b", " ", _words(name_pattern.sub(" ", heading))))
            families[surroundings][place] = names[0]
    whole = {name: some for name, some in families.items() if _cover(some, headings, known)}
    if len(whole) > 1:
        raise InputError(
            f"{origin} has several columns for each sample. Give --quantity one of "
            f"{', '.join(whole)}."
        )
    named = {
        place: name for family in (whole or families).values() for place, name in family.items()
    }
    if len(set(named.values())) < len(named):  # they cannot be told apart
        return dict(headings)
    return {place: named.get(place, heading) for place, heading in headings.items()}


def _note_others(origin: str, chosen: str, families: Collection[str]) -> None:
    others = ", ".join(name for name in families if name != chosen)
    choice = f" --quantity chooses another: {others}." if others else ""
    note(f"{origin}: each sample's {chosen} is read.{choice}")
