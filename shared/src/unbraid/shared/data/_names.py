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
_SUFFIXES = (
    r"csv|tsv|txt|xlsx|parquet|h5|hdf5|h5ad|np[yz]|slp|analysis|keypoints|predictions|gz|bam|sam|cram"
    r"|fastq|fq|cel|counts|nii|mg[hz]|dcm|dicom|ima|png|jpe?g|tiff?|bmp|webp|heic|gif"
    r"|mp4|m4v|mov|avi|mkv|webm|mpe?g|wmv|mts|ts|h264|seq"
)
# What follows a name in a file's: its suffixes, and what DeepLabCut and aligners add.
_ENDINGS = re.compile(
    r"(?:(?:DLC|DeepCut)_?[A-Za-z].*shuffle\d.*|[._]?Aligned\..*|[._]sorted\..*"
    rf"|(?i:\.(?:{_SUFFIXES}))+)$"
)
_SLEAP_PROJECT = re.compile(r"^[^/]*\.\d{3}_(?=.*\.analysis)")


def bare_name(name: str) -> str:
    """A path without its suffixes, or what DeepLabCut or an aligner has added to it."""
    return _ENDINGS.sub("", name) or name


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).translate(_LOOK_ALIKE).casefold().strip()


def _loose(name: str) -> str:
    """As R renames a column, and with no leading zeros."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"^x(?=\d)", "", re.sub(r"[\W_]", ".", name)))


def _file(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2]


def _stem(name: str) -> str:
    return _plain(bare_name(_SLEAP_PROJECT.sub("", _file(name))))


def _participant(name: str) -> str:
    found = re.search(r"(?:^|/)sub-([^\W_]+)", plain := _plain(name))
    return _loose(found[1] if found else plain)


def _same_folders(first: str, second: str) -> bool:
    """Whether those of one path are the last of the other's."""
    folders = (_plain(name).split("/")[-2::-1] for name in (first, second))
    return all(own == other for own, other in zip(*folders, strict=False))


_FORMS: Sequence[Callable[[str], str]] = (
    str,
    _plain,
    lambda name: _plain(_file(name)),
    _stem,
    lambda name: _loose(_plain(name)),
    lambda name: _loose(_stem(name)),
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

    def look(form: Callable[[str], str], theirs: Callable[[str], str], anywhere: bool) -> None:
        index, taken = defaultdict(list), {one for some in found.values() for one in some}
        for one in (one for one in known if one not in taken or not (people or anywhere)):
            index[theirs(one)].append(one)
        options = {
            name: tuple(k for k in index.get(form(name), ()) if anywhere or _same_folders(name, k))
            for name in left
        }
        rivals = Counter(options.values())
        alone = people and not anywhere
        found.update({n: [*o] for n, o in options.items() if o and not (alone and rivals[o] > 1)})
        left[:] = [name for name in left if name not in found]

    for form in _FORMS:
        if left:
            look(form, form, False)
    if people and left:
        look(lambda n: _participant(n) if "sub-" in n else "", _participant, True)
        look(lambda n: _plain(n).rpartition("/")[0].rpartition("/")[2], _plain, True)
    elif left:  # the table was made on another disk, or a tracker has put more after the name
        look(_stem, _stem, True)
        look(_stem, lambda name: _stem(name).partition(".")[0], True)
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
