"""Opening the labels that a user gives with a flag, in whichever form their tool saved them."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from unbraid.shared.data._files import OUTPUT_MARKER, announce_unread, existing, list_files
from unbraid.shared.data.images._reading import IMAGE_SUFFIXES
from unbraid.shared.data.images._sets import ImageSet
from unbraid.shared.data.images.labels._labelled import LabelledImages
from unbraid.shared.data.images.labels._outline_files import OUTLINE_SUFFIXES, is_outline_file
from unbraid.shared.data.images.labels._pairing import Pairs, PhotoLabels, pair_labels
from unbraid.shared.data.images.layouts._coco import CocoImages, coco_files
from unbraid.shared.data.images.layouts._label_files import announce_unpaired
from unbraid.shared.data.images.layouts._recognise import has_own_masks, open_images
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits, note, warn
from unbraid.shared.outputs import unchanged_outputs

_YAML_SUFFIXES = (".yaml", ".yml")
_FORMS = (
    "Give a COCO file, or a folder of label PNGs or TIFFs, LabelMe files, YOLO files or ImageJ ROIs"
)


def open_labels(
    source: str | os.PathLike[str],
    photos: ImageSet,
    *,
    flag: str,
    teaching: bool = False,
    complete: Collection[str] = (),
    limits: Limits = USUAL_LIMITS,
) -> ImageSet:
    """The photos that `source` has labels of, with those labels as their `truth`.

    Args:
        source: A COCO file; a folder of label images, or of LabelMe, YOLO or ImageJ files; one
            such file; a folder that `find` wrote; or a data set with masks of its own.
        photos: What the labels are paired with, by name. All are read as these are.
        flag: The one that named `source`, for messages.
        teaching: Leave out what nobody has looked at: photos that a COCO file lists without an
            annotation, and our own label files if the user has corrected only others.
        complete: The names, or patterns of names, of photos that count all the same.
        limits: The largest files that are read.

    Returns:
        The labelled photos. Nothing has been decoded yet, so pass them to `check_images`.
    """
    path = _labels_within(existing(source))
    request = _Request(photos, flag, teaching, complete, limits)
    is_json = path.suffix.lower() == ".json" and path.is_file()
    if is_json and not is_outline_file(path):
        return _coco_labels([path], request)
    if not has_own_masks(path):
        files = coco_files(path) if path.is_dir() else []
        if files:
            return _coco_labels(files, request)
        labelled = _paired_labels(path, request)
        if labelled is not None:
            return labelled
    return _own_photos(path, request)


@dataclass(frozen=True)
class _Request:
    """The arguments of `open_labels`."""

    photos: ImageSet
    flag: str
    teaching: bool
    complete: Collection[str]
    limits: Limits

    def is_complete(self, name: str) -> bool:
        path = PurePosixPath(name)
        spellings = name, path.name, path.stem
        return any(s == one or fnmatchcase(s, one) for s in spellings for one in self.complete)


def _labels_within(path: Path) -> Path:
    """The folder that a `data.yaml` describes, or the label images in a folder that we wrote."""
    if path.suffix.lower() in _YAML_SUFFIXES:
        return path.parent
    for results in (path, path.parent):
        labels = results / "objects" / "labels"
        is_asked_for = path in (results, results / "objects")
        if is_asked_for and (results / OUTPUT_MARKER).exists() and labels.is_dir():
            note(f"The labels in {labels} are read. To read another file there, give its path.")
            return labels
    return path


def _coco_labels(files: list[Path], request: _Request) -> ImageSet:
    roots = [] if request.photos.folder is None else [request.photos.folder]
    images = CocoImages(files[0], request.limits, files[1:], roots, whole_frames=False)
    images.set_reading(request.photos.reading())
    return _annotated(images, request)


def _annotated(images: CocoImages, request: _Request) -> ImageSet:
    """A tool lists all photos of a task, whether or not anyone has opened them."""
    annotated = images.annotated()
    indices = range(len(images))
    kept = [i for i in indices if i in annotated or request.is_complete(images.name(i))]
    if not kept:
        raise InputError(f"{request.flag}: {images.origin} outlines no object. {_FORMS}.")
    if len(kept) == len(images):
        return images
    example = images.name(min(set(indices) - set(kept)))
    found = f"{images.origin} lists {len(images) - len(kept)} photo(s), such as {example}, without"
    if not request.teaching:
        warn(f"{found} an annotation. They count as having no object.")
        return images
    warn(f"{found} an annotation. They are left out. Name any that is empty with --complete.")
    return images.subset(kept)


def _paired_labels(path: Path, request: _Request) -> ImageSet | None:
    photos = request.photos
    if path.is_dir():
        folder = path
        pairs = pair_labels(photos, folder)
    else:
        folder = path.parent
        pairs = pair_labels(photos, folder, [path.name])
        if pairs.unmatched and len(photos) == 1:  # one photo and one file need no common name
            pairs = Pairs({0: PhotoLabels([path])}, [])
    if not pairs.labels:
        return None
    announce_unpaired(photos, pairs, folder, all_needed=not request.teaching)
    if path.is_dir() and folder != photos.folder:
        announce_unread(folder, {*IMAGE_SUFFIXES, *OUTLINE_SUFFIXES, *_YAML_SUFFIXES, "_seg.npy"})
    labels = _corrected(pairs.labels, folder, request) if request.teaching else pairs.labels
    return LabelledImages(photos, labels, request.limits)


def _corrected(
    labels: dict[int, PhotoLabels], folder: Path, request: _Request
) -> dict[int, PhotoLabels]:
    """`find` writes labels for every photo, and a user corrects some. The rest are no evidence."""
    ours = unchanged_outputs(file for own in labels.values() for file in own.objects)
    kept = {
        index: own
        for index, own in labels.items()
        if own.not_objects is not None
        or not ours.issuperset(own.objects)
        or request.is_complete(request.photos.name(index))
    }
    if not kept:
        warn(
            f"{request.flag}: every label file in {folder} is still as Unbraid wrote it. They "
            "teach nothing new, and a score against them says nothing of the true objects."
        )
        return labels
    if len(kept) < len(labels):
        warn(
            f"{folder}: {len(labels) - len(kept)} label file(s) are still as Unbraid wrote them, "
            "and are left out. If you have checked any, name its photo with --complete."
        )
    return kept


def _own_photos(path: Path, request: _Request) -> ImageSet:
    """A data set that brings its own photos, such as VOC or an array file."""
    example = PurePosixPath(request.photos.name(0))
    problem = (
        f"{request.flag}: {path} has no masks that are named as the photos of "
        f"{request.photos.origin} are, such as {example.with_suffix('.png')} or "
        f"{example.stem}_masks.tif for {example}. {_FORMS}."
    )
    if path.name.endswith("_seg.npy") or (path.is_dir() and list_files(path, ["_seg.npy"])):
        problem += " Cellpose's _seg.npy could run code, so save its masks as PNG or TIFF."
    try:
        images = open_images(path, "eval", limits=request.limits, reading=request.photos.reading())
    except InputError as error:
        if has_own_masks(path):
            raise
        raise InputError(problem) from error
    if not images.has_truth:
        raise InputError(problem)
    return _annotated(images, request) if isinstance(images, CocoImages) else images
