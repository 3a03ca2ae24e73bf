"""Photos with a label file each: in a folder beside theirs, or right beside them."""

from collections.abc import Iterator
from pathlib import Path

from unbraid.shared.data._files import list_files
from unbraid.shared.data._label_names import LABEL_FOLDER
from unbraid.shared.data.images._image_files import ImageFiles
from unbraid.shared.data.images._reading import IMAGE_SUFFIXES
from unbraid.shared.data.images._sets import ImageSet
from unbraid.shared.data.images.labels._labelled import LabelledImages
from unbraid.shared.data.images.labels._pairing import Pairs, pair_labels
from unbraid.shared.data.images.layouts._folder import open_folder
from unbraid.shared.data.images.layouts._layout import Layout, Request
from unbraid.shared.errors import warn


class LabelFiles(Layout):
    description = "images with label images, LabelMe, YOLO or ImageJ files, as in masks/"

    def open(self, path: Path, request: Request) -> ImageSet | None:
        if not path.is_dir():
            return None
        for photos, labels in _neighbours(path, request):
            listed = ImageFiles(photos, list_files(photos, IMAGE_SUFFIXES))
            if not pair_labels(listed, labels).labels:
                continue
            if request.purpose != "eval":
                warn(f"{path}: {labels.name}/ is taken for masks, and not for samples.")
                return open_folder(path, request, left_out=f"{labels.name}/")
            images = open_folder(photos, request)
            return _scored(images, pair_labels(images, labels), labels, request)
        if request.purpose != "eval" or not list_files(path, IMAGE_SUFFIXES):
            return None
        images = open_folder(path, request)
        pairs = pair_labels(images, path)
        return _scored(images, pairs, path, request) if pairs.labels else images


def _neighbours(path: Path, request: Request) -> Iterator[tuple[Path, Path]]:
    """Each folder that may hold photos, with each that may hold their labels."""
    folders = sorted(path.glob("[!.]*/"))
    for labels in folders:
        if LABEL_FOLDER.fullmatch(labels.name):
            yield from ((f, labels) for f in folders if not LABEL_FOLDER.fullmatch(f.name))
    if request.purpose == "eval" and path.parent.name == "images":  # as in YOLO's images/val
        for name in ("labels", "masks"):
            labels = path.parent.with_name(name) / path.name
            if labels.is_dir():
                yield path, labels


def _scored(images: ImageSet, pairs: Pairs, folder: Path, request: Request) -> ImageSet:
    announce_unpaired(images, pairs, folder)
    return LabelledImages(images, pairs.labels, request.limits)


def announce_unpaired(
    photos: ImageSet, pairs: Pairs, folder: Path, *, all_needed: bool = True
) -> None:
    """Name the label files that fit no photo, and if `all_needed` the photos without one."""
    if pairs.unmatched:
        warn(
            f"{folder}: {len(pairs.unmatched)} file(s), such as {pairs.unmatched[0]}, are named "
            f"after no single photo of {photos.origin}, and are not read."
        )
    lacking = [photos.name(index) for index in range(len(photos)) if index not in pairs.labels]
    if lacking and all_needed:
        warn(f"{len(lacking)} photo(s), such as {lacking[0]}, have no label in {folder}: left out.")
