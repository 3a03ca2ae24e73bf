"""Which file in a folder holds the labels of which photo."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from unbraid.shared.data._files import list_files
from unbraid.shared.data._label_names import BY_PRODUCT, FALSE_ENDING, LABEL_FOLDER, unmarked
from unbraid.shared.data.images._reading import IMAGE_SUFFIXES
from unbraid.shared.data.images._sets import ImageSet
from unbraid.shared.data.images.labels._outline_files import OUTLINE_SUFFIXES, is_outline_file
from unbraid.shared.errors import InputError, note
from unbraid.shared.outputs import unchanged_outputs

_PHOTO_WORD = re.compile(r"^(?:image|img|raw)s?[ _.-]|[ _.-](?:image|img|raw)s?$", re.I)
_PHOTO_FOLDERS = frozenset({"images", "imgs", "photos"})


@dataclass
class PhotoLabels:
    """The files that label one photo.

    Attributes:
        objects: One file with all its objects, or a numbered mask for each.
        not_objects: An image in which false objects are painted.
    """

    objects: list[Path] = field(default_factory=list)
    not_objects: Path | None = None


@dataclass
class Pairs:
    """The labels of each photo that has any, by its index; and files that fit no photo."""

    labels: dict[int, PhotoLabels]
    unmatched: list[str]


def pair_labels(photos: ImageSet, folder: Path, files: Sequence[str] | None = None) -> Pairs:
    """Match the label files in `folder`, or just these `files` of it, to photos by their names."""
    if files is None:
        files = list_files(folder, IMAGE_SUFFIXES | OUTLINE_SUFFIXES)
    index = _PhotoIndex([photos.name(number) for number in range(len(photos))])
    found: dict[int, list[str]] = defaultdict(list)
    unmatched = []
    for name in _label_files(folder, files):
        number = index.find(name)
        if number is None:
            unmatched.append(name)
        elif not _is_the_photo(folder / name, photos, number):
            found[number].append(name)
    if photos.folder is not None:  # a photo whose name is too common to match is still no label
        own = {(photos.folder / photos.name(number)).resolve() for number in range(len(photos))}
        unmatched = [name for name in unmatched if (folder / name).resolve() not in own]
    labels = {
        number: _choose(folder, found[number], photos.name(number)) for number in sorted(found)
    }
    return Pairs(labels, unmatched)


def _stem(name: str) -> str:
    return name.removesuffix(PurePosixPath(name).suffix)


def _is_marked(name: str) -> bool:
    """Whether its name says that it is a label, as `a_mask.png` does."""
    stem = PurePosixPath(name).stem
    return unmarked(stem) != stem


def _is_outlines(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in OUTLINE_SUFFIXES


def _label_files(folder: Path, files: Iterable[str]) -> list[str]:
    """Leave out other tools' by-products, and the photos that lie beside files of outlines."""
    kept = [name for name in files if not BY_PRODUCT.search(_stem(name))]
    kept = [name for name in kept if not _is_outlines(name) or is_outline_file(folder / name)]
    if any(PurePosixPath(name).suffix.lower() in (".json", ".txt") for name in kept):
        return [name for name in kept if _is_outlines(name) or _is_marked(name)]
    return [name for name in kept if _is_marked(name) or not _in_photo_folder(name)]


def _in_photo_folder(name: str) -> bool:
    parts = PurePosixPath(name).parts
    return len(parts) > 1 and parts[0].lower() in _PHOTO_FOLDERS


class _PhotoIndex:
    """Finds a photo by its name, its stem, or its stem less a word such as `image`."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._by_path: dict[str, set[int]] = defaultdict(set)
        self._by_file: dict[str, set[int]] = defaultdict(set)
        for number, name in enumerate(names):
            folder, _, file = name.rpartition("/")
            for spelling in (file, _stem(file), _PHOTO_WORD.sub("", _stem(file))):
                self._by_path[_key(folder, spelling)].add(number)
                self._by_file[spelling.casefold()].add(number)

    def find(self, label: str) -> int | None:
        """The number of the one photo that a label file's name fits."""
        folder, _, file = label.rpartition("/")
        # Cellpose adds its ending to that of a label file which it has corrected.
        spellings = (file, _stem(file), unmarked(_stem(file)), unmarked(unmarked(_stem(file))))
        for spelling in spellings:
            if numbers := self._by_path.get(_key(folder, spelling)):
                return _only(numbers)
        for spelling in spellings:
            numbers = self._by_file.get(spelling.casefold(), set())
            numbers = {n for n in numbers if _may_share_folder(folder, self._names[n])}
            if numbers:
                return _only(numbers)
        return None


def _only(numbers: set[int]) -> int | None:
    return min(numbers) if len(numbers) == 1 else None


def _folders(folder: str) -> list[str]:
    """Its parts, less those such as `images` and `masks` in which a photo and its label differ."""
    parts = (part for part in folder.split("/") if part and not LABEL_FOLDER.fullmatch(part))
    return [part.casefold() for part in parts if part.lower() not in _PHOTO_FOLDERS]


def _key(folder: str, file: str) -> str:
    return "/".join([*_folders(folder), file.casefold()])


def _may_share_folder(label_folder: str, photo: str) -> bool:
    """`day1/a.png` is not labelled by `day2/a.png`, but may be by `a.png` or `all/day1/a.png`."""
    photo_folders = _folders(photo.rpartition("/")[0])
    return all(
        a == b for a, b in zip(_folders(label_folder)[::-1], photo_folders[::-1], strict=False)
    )


def _is_the_photo(file: Path, photos: ImageSet, number: int) -> bool:
    if photos.folder is None:
        return False
    photo = photos.folder / photos.name(number)
    return photo.is_file() and (photo.samefile(file) or filecmp.cmp(file, photo, shallow=False))


def _choose(folder: Path, names: Sequence[str], photo: str) -> PhotoLabels:
    """Of several files for one photo, the user's win over ours, and marked over plain ones."""
    marks = [name for name in names if FALSE_ENDING.search(_stem(name))]
    rivals = [name for name in names if name not in marks]
    chosen = rivals
    if len(rivals) > 1:
        ours = unchanged_outputs(folder / name for name in rivals)
        chosen = [name for name in rivals if folder / name not in ours] or rivals
        chosen = [name for name in chosen if _is_marked(name) or _is_outlines(name)] or chosen
        # Cellpose saves ROIs beside its masks, and the masks are the more exact.
        chosen = [name for name in chosen if not name.lower().endswith(".zip")] or chosen
    if len({_stem(name) for name in chosen}) == 1 and not any(map(_is_outlines, chosen)):
        chosen = [max(chosen, key=lambda name: (folder / name).stat().st_mtime_ns)]
    one_each = len({re.sub(r"\d+$", "", _stem(name)) for name in chosen}) == 1
    if len(chosen) > 1 and (not one_each or any(map(_is_outlines, chosen))):
        raise InputError(
            f"{folder}: both {chosen[0]} and {chosen[1]} could be the labels of {photo}. Keep one "
            "of them there."
        )
    if len(chosen) < len(rivals):
        note(f"{folder}: where a photo has several label files, the corrected or newest is read.")
    return PhotoLabels([folder / name for name in chosen], folder / marks[0] if marks else None)
