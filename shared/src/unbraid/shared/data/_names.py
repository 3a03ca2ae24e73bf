"""Matching the names of samples and videos between one file and another."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

_LOOK_ALIKE = str.maketrans(
    "АВЕКМНОРСТХаеорсхΑΒΕΖΗΙΚΜΝΟΡΤΧο‐‑‒–—−\\",
    "ABEKMHOPCTXaeopcxABEZHIKMNOPTXo------/",
    "\u200b\u00ad\ufeff",
)
# What follows a name in a file's: suffixes, and what trackers and aligners add.
_ENDINGS = re.compile(
    r"(?:(?:DLC|DeepCut)_?[A-Za-z].*|[._]?Aligned\..*|[._]sorted\..*"
    r"|(?:\.(?:[A-Za-z][A-Za-z0-9]{0,3}|analysis|keypoints|predictions|dicom|parquet))+)$"
)
_SLEAP_EXPORT = re.compile(r"^[^/]*\.\d{3}_(?=.*\.analysis)")


def bare_name(name: str) -> str:
    """A path without its suffixes, or what DeepLabCut, SLEAP or an aligner has added to it."""
    folder, slash, file = name.replace("\\", "/").rpartition("/")
    return folder + slash + (_ENDINGS.sub("", _SLEAP_EXPORT.sub("", file)) or file)


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).translate(_LOOK_ALIKE).casefold().strip()


def _loose(name: str) -> str:
    """As R renames a column, and with no leading zeros."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"^x(?=\d)", "", re.sub(r"[\W_]", ".", name)))


def _tail(count: int, spelt: Callable[[str], str]) -> Callable[[str], str]:
    return lambda name: "/".join(map(spelt, _plain(bare_name(name)).split("/")[-count:]))


def _participant(name: str) -> str:
    found = re.search(r"(?:^|/)sub-([^\W_]+)", plain := _plain(name))
    return _loose(found[1] if found else plain)


_FORMS: Sequence[Callable[[str], str]] = (
    str,
    _plain,
    *(lambda name, n=n: "/".join(_plain(name).split("/")[-n:]) for n in (3, 2, 1)),
    *(_tail(n, str) for n in (3, 2, 1)),
    lambda name: _loose(_plain(name)),
    _tail(1, _loose),
)


def match_names(
    names: Iterable[str], known: Iterable[str], *, people: bool = False
) -> dict[str, list[str]]:
    """Find what each name means among those of another file.

    Exact names come first. Then letter case and look-alike characters are passed over; then folders
    and suffixes; then leading zeros and R's renaming.

    Args:
        names: To be looked up.
        known: To be looked among.
        people: The `names` are of different samples, so no two take one match by their spelling.
            Several may be one person's, by a BIDS name or by the name of their folder.

    Returns:
        The matches of each name that has any. More than one means that it is ambiguous.
    """
    left, known = list(dict.fromkeys(names)), list(dict.fromkeys(known))
    found: dict[str, list[str]] = {}

    def look(form: Callable[[str], str], theirs: Callable[[str], str], alone: bool) -> None:
        index, taken = defaultdict(list), {one for some in found.values() for one in some}
        for one in (one for one in known if not (people and one in taken)):
            index[theirs(one)].append(one)
        keys = {name: form(name) for name in left}
        rivals = Counter(keys.values())
        for name, key in keys.items():
            if key in index and not (alone and rivals[key] > 1):
                found[name] = index[key]
        left[:] = [name for name in left if name not in found]

    for form in _FORMS:
        if left:
            look(form, form, people)
    if people and left:
        look(lambda n: _participant(n) if "sub-" in n else "", _participant, False)
        look(lambda n: _plain(n).rpartition("/")[0].rpartition("/")[2], _plain, False)
    return found


def distinct_names(names: Sequence[str]) -> list[str]:
    """With `-1`, `-2` and so on after each repeat, as of a gene's symbol."""
    taken, repeats, found = set(names), Counter[str](), dict[str, None]()
    for name in names:
        own = name
        while own in found or (own != name and own in taken):
            repeats[name] += 1
            own = f"{name}-{repeats[name]}"
        found[own] = None
    return list(found)
