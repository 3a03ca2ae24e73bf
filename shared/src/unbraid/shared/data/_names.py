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
    r"|mp4|m4v|mov|avi|mkv|webm|mpe?g|wmv|mts|ts|h264|seq|nwb|raw|mzml|mzxml|wiff2?|dia|htrms"
)
# "DLC" may be in the video's own name or in the project's too, so DeepLabCut's scorer starts at
# the one before a known network, or else at the last.
_NETWORK = r"(?i:resnet|mob(?:ile)?net|eff(?:icient)?net|dlcrnet|hrnet|dekr|rtmpose)"
_SCORER = rf"(?:DLC|DeepCut)_?(?:{_NETWORK}|(?![^/\\]*(?:DLC|DeepCut)))[^/\\]*shuffle\d"
_DEEPLABCUT = rf"{_SCORER}|_DLC_3D|_superanimal_"
_ALIGNER = r"[._]?Aligned\.|[._]sorted\."
# What follows a name in a file's: its suffixes, and what DeepLabCut and aligners add. No part of
# it lies in the name of a folder. Bruker's .d is one only in lower case.
_ENDINGS = re.compile(rf"(?:(?:{_DEEPLABCUT}|{_ALIGNER})[^/\\]*|(?:\.(?i:{_SUFFIXES})|\.d)+)$")
_SLEAP_PROJECT = re.compile(r"^[^/]*\.\d{3}_(?=.*\.analysis)")


def bare_name(name: str) -> str:
    """A path without its suffixes, or what DeepLabCut or an aligner has added to it."""
    return _ENDINGS.sub("", name) or name


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).translate(_LOOK_ALIKE).casefold().strip()


def _loose(name: str) -> str:
    """As R renames a column, and with no leading zeros."""
    dotted = re.sub(r"[\W_]", ".", name)
    without_prefix = re.sub(r"^x(?=\d)", "", dotted)
    return re.sub(r"(?<!\d)0+(?=\d)", "", without_prefix)


def _file(name: str) -> str:
    return name.replace("\\", "/").rpartition("/")[2]


def _stem(name: str) -> str:
    return _plain(bare_name(_SLEAP_PROJECT.sub("", _file(name))))


def _participant(name: str) -> str:
    """The label of a BIDS name such as `sub-01_T1w`, or else the whole name."""
    plain = _plain(name)
    found = re.search(r"(?:^|/)sub-([^\W_]+)", plain)
    return _loose(found[1] if found else plain)


def _folder(name: str) -> str:
    return _plain(name).rpartition("/")[0].rpartition("/")[2]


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
    matcher = _Matcher(names, known)
    for form in _FORMS:
        matcher.match(form, form, same_folders=True, one_to_one=people)
    if people:
        matcher.match(lambda name: _participant(name) if "sub-" in name else "", _participant)
        matcher.match(_folder, _plain)
    else:  # the table was made on another disk, or a tracker has put more after the name
        matcher.match(_stem, _stem)
        matcher.match(_stem, lambda name: _stem(name).partition(".")[0])
    return matcher.found


class _Matcher:
    """Matches names in rounds, each of which looks only at those that are left."""

    def __init__(self, names: Iterable[str], known: Iterable[str]) -> None:
        self.left = list(dict.fromkeys(names))
        self.known = list(dict.fromkeys(known))
        self.found: dict[str, list[str]] = {}

    def match(
        self,
        own_form: Callable[[str], str],
        known_form: Callable[[str], str],
        *,
        same_folders: bool = False,
        one_to_one: bool = False,
    ) -> None:
        """Match the names whose `own_form` is the `known_form` of a known one."""
        if not self.left:
            return
        # Two spellings of one video's path may mean one file. Any other match is used up.
        may_share = same_folders and not one_to_one
        taken = set() if may_share else {name for some in self.found.values() for name in some}
        by_form = defaultdict(list)
        for name in self.known:
            if name not in taken:
                by_form[known_form(name)].append(name)
        options = {}
        for name in self.left:
            alike = by_form.get(own_form(name), [])
            options[name] = tuple(k for k in alike if not same_folders or _same_folders(name, k))
        claims = Counter(options.values())
        for name, matches in options.items():
            if matches and not (one_to_one and claims[matches] > 1):
                self.found[name] = list(matches)
        self.left = [name for name in self.left if name not in self.found]


def distinct_names(names: Sequence[str]) -> list[str]:
    """With `-1`, `-2` and so on after each repeat, as of a gene's symbol."""
    given = set(names)
    repeats = Counter[str]()
    found: dict[str, None] = {}
    for name in names:
        own = name
        while own in found or (own != name and own in given):
            repeats[name] += 1
            own = f"{name}-{repeats[name]}"
        found[own] = None
    return list(found)
