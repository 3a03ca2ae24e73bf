"""A folder of photos beside a folder of label PNGs."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from unbraid.shared.data._files import (
    LABEL_ENDING,
    LABEL_WORDS,
    announce_unread,
    list_files,
    without_labels,
)
from unbraid.shared.data.images._reading import IMAGE_SUFFIXES, read_instances
from unbraid.shared.data.images._sets import GroundTruthMasks, ImageFiles, ImageSet
from unbraid.shared.data.images.layouts._layout import Layout, Request
from unbraid.shared.errors import InputError, Limits, warn

_LABEL_FOLDER = re.compile(rf"(.*[^a-z]|.*(?-i:[a-z](?=[A-Z])))?({LABEL_WORDS})([^a-z].*)?", re.I)


class LabelledImages(ImageFiles):
    """Photos, each with the PNG of the same name in another folder."""

    has_truth = True

    def __init__(self, root: Path, labels: dict[str, Path], limits: Limits) -> None:
        super().__init__(root, list(labels), limits)
        self._labels = labels

    def truth(self, index: int) -> GroundTruthMasks:
        instances, ignore = read_instances(self._labels[self.names[index]], self.limits)
        return GroundTruthMasks(instances, ignore=ignore)


class LabelFolder(Layout):
    description = "a folder of images beside one of label PNGs, such as masks/"

    def open(self, path: Path, request: Request) -> ImageSet | None:
        folders = sorted(path.glob("[!.]*/")) if path.is_dir() else []
        for labels in (folder for folder in folders if _LABEL_FOLDER.fullmatch(folder.name)):
            for photos in (f for f in folders if not _LABEL_FOLDER.fullmatch(f.name)):
                names = list_files(photos, IMAGE_SUFFIXES)
                if _pairs(names, labels):
                    found = ImageFiles(photos, names, request.limits)
                    if request.purpose == "eval":
                        return with_label_folder(found, labels, request.limits)
                    others = [f for f in list_files(path, IMAGE_SUFFIXES) if not _under(f, labels)]
                    warn(f"{path}: {labels.name}/ is taken for masks, and is not read.")
                    announce_unread(path, IMAGE_SUFFIXES)
                    return ImageFiles(path, without_labels(path, others), request.limits)
        return None


def with_label_folder(images: ImageSet, labels: Path, limits: Limits) -> ImageSet:
    """Those of `images` that have a PNG of their name in `labels`, with it as their truth."""
    names = [images.name(index) for index in range(len(images))]
    if images.folder is None or not (pairs := _pairs(names, labels)):
        raise InputError(
            f"--labels: {labels} has no PNG that is named as a photo of {images.origin} is, such "
            f"as {PurePosixPath(names[0]).with_suffix('.png')}."
        )
    if lacking := [name for name in names if name not in pairs]:
        warn(f"{len(lacking)} photo(s), such as {lacking[0]}, have no label in {labels}: left out.")
    return LabelledImages(images.folder, pairs, limits)


def _under(name: str, folder: Path) -> bool:
    return name.startswith(f"{folder.name}/")


def _pairs(names: Sequence[str], labels: Path) -> dict[str, Path]:
    """`a.jpg` goes with `a.jpg.png`, `a.png`, or one such as `a_mask.png`."""
    files = {name[: -len(".png")]: labels / name for name in list_files(labels, [".png"])}
    files = {LABEL_ENDING.sub("", stem): file for stem, file in files.items()} | files
    found = {name: files.get(name) or files.get(name.rpartition(".")[0]) for name in names}
    return {name: file for name, file in found.items() if file is not None}
