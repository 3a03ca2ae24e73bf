"""Recognising how a user's images are laid out."""

import os
from functools import partial
from pathlib import Path

from unbraid.shared.data._archives import ARRAY_SUFFIXES
from unbraid.shared.data._files import existing
from unbraid.shared.data.images._arrays import ArrayImages, DatasetImages, Indexable, check_stack
from unbraid.shared.data.images._sets import ImageSet
from unbraid.shared.data.images._settings import ImageReading
from unbraid.shared.data.images.layouts import (
    _array_file,
    _clevr,
    _coco,
    _folder,
    _label_files,
    _movi,
    _video,
    _voc,
)
from unbraid.shared.data.images.layouts._layout import (
    EVAL_PARTS,
    TRAIN_PARTS,
    Opener,
    Purpose,
    Request,
    first_part,
)
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits, warn

LAYOUTS = (
    _array_file.ArraysInFile(),
    _voc.Voc(),
    _clevr.Clevr(),
    _coco.Coco(),
    _movi.Movi(),
    _label_files.LabelFiles(),
    _video.Video(),
    _folder.Folder(),
)
"""The first that knows a path reads it."""

_KNOWN = (
    f"Known layouts: {'; '.join(layout.description for layout in reversed(LAYOUTS))}; "
    "or train and val parts of any of these."
)


def open_images(
    data: object,
    purpose: Purpose = "all",
    *,
    split: str | None = None,
    background_labels: int = 1,
    fps: float | None = None,
    limits: Limits = USUAL_LIMITS,
    reading: ImageReading | None = None,
) -> ImageSet:
    """Open a path in any known layout, a tensor, an array or a torch data set.

    Args:
        data: The images. An `(images, masks)` pair of arrays gives both.
        purpose: Which part to take from data with splits: `train`, `eval` (the validation part,
            or else the test part), or `all` of them.
        split: A part by name, instead.
        background_labels: How many of the first labels of array masks are background.
        fps: Of a video file, take this many frames a second. By default 1.
        limits: The largest files that are read.
        reading: Which channels and planes are read, and how they are scaled. By default a set that
            is open already keeps its own, and any other gets `ImageReading()`.

    Returns:
        The images, of which none has been decoded yet.
    """
    if background_labels < 0:
        raise InputError(f"--background-labels cannot be {background_labels}: it is a count.")
    request = Request(purpose, background_labels, limits, reading or ImageReading(), fps)
    if isinstance(data, str | os.PathLike):
        images = _open_part(existing(data), request, split)
    elif isinstance(data, ImageSet):
        images = data
    elif isinstance(data, Indexable) and hasattr(data, "shape"):
        check_stack(tuple(data.shape), "The images")
        images = ArrayImages(data)
    elif isinstance(data, tuple) and len(data) == 2 and len(getattr(data[0], "shape", ())) == 4:
        images = ArrayImages(data[0], data[1], background_labels)
    elif isinstance(data, Indexable) and hasattr(data, "__len__"):
        images = DatasetImages(data, background_labels)
    else:
        raise InputError(
            f"Cannot take images from a {type(data).__name__}. "
            "Give a path, an array, or a data set with a length."
        )
    if fps is not None and not isinstance(images, _video.VideoStills):
        warn(f"{images.origin} is not a video file, so --fps is ignored.")
    if len(images) == 0:
        raise InputError(f"{images.origin} holds no images.")
    if reading is not None or images is not data:
        images.set_reading(request.reading)
    return images


def has_own_masks(path: Path) -> bool:
    """Whether `path` is a data set whose masks cannot be paired with photos by name alone."""
    if not path.is_dir():
        return _is_array_file(path)
    patterns = ("annotations/instances_*.json", "CLEVR_mask_*.png")
    if any(any(path.glob(pattern)) for pattern in patterns):
        return True
    return _voc.voc_root(path) is not None or _movi.is_movi(path)


def _open_part(path: Path, request: Request, split: str | None) -> ImageSet:
    parts = _parts(path, request) if path.is_dir() else {}
    if split is not None:
        if split not in parts:
            known = f"Choose from {', '.join(parts)}." if parts else "It has no splits."
            raise InputError(f"--split: {path} has no part called {split}. {known}")
        return parts[split]()
    if not parts or request.purpose == "all":
        if parts and any(_is_array_file(child) for child in path.iterdir()):
            raise InputError(f"{path} has the parts {', '.join(parts)}. Choose one with --split.")
        return _open_whole(path, request)
    training = request.purpose == "train"
    name = first_part(TRAIN_PARTS if training else EVAL_PARTS, parts)
    if name is None:
        name = first_part(EVAL_PARTS if training else TRAIN_PARTS, parts) or next(iter(parts))
        kind = "training" if training else "validation"
        warn(f"{path} has no {kind} part, so its {name} part is used.")
    return parts[name]()


def _parts(path: Path, request: Request) -> dict[str, Opener]:
    """Those that a layout names, or else children called train and val in any layout."""
    for layout in LAYOUTS:
        if parts := layout.parts(path, request):
            return parts
    children = {
        child.name if child.is_dir() else child.stem: child
        for child in sorted(path.iterdir())
        if child.is_dir() or _is_array_file(child)
    }
    # A lone folder called train may well hold photos of trains.
    if not (first_part(TRAIN_PARTS, children) and first_part(EVAL_PARTS, children)):
        inner = path / "images"  # as in CLEVR_v1.0, and in YOLO's layout
        return _parts(inner, request) if inner.is_dir() else {}
    return {name: partial(_open_whole, child, request) for name, child in children.items()}


def _open_whole(path: Path, request: Request) -> ImageSet:
    try:
        for layout in LAYOUTS:
            images = layout.open(path, request)
            if images is not None:
                return images
    except _folder.NoImagesError as error:
        raise InputError(f"{error} {_KNOWN}") from None
    raise InputError(f"{path} is not in a known layout. {_KNOWN}")


def _is_array_file(path: Path) -> bool:
    return path.suffix.lower() in ARRAY_SUFFIXES
