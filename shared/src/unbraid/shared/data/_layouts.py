"""Recognising how a user's images are laid out."""

import os
import re
from collections.abc import Callable, Mapping, Sized
from functools import partial
from pathlib import Path
from typing import Any, Literal

from unbraid.shared.data._archives import ARRAY_SUFFIXES
from unbraid.shared.data._arrays import ArrayImages, DatasetImages, check_stack
from unbraid.shared.data._coco import CocoImages, is_coco_file
from unbraid.shared.data._files import existing, list_files
from unbraid.shared.data._images import IMAGE_SUFFIXES
from unbraid.shared.data._masked import ClevrImages, MoviImages, VocImages
from unbraid.shared.data._sets import ImageFiles, ImageSet
from unbraid.shared.errors import InputError, Limits, warn

Purpose = Literal["train", "eval", "all"]

_KNOWN = (
    "Known layouts: a folder of images; COCO (annotations/instances_*.json, or one JSON file); "
    "VOC (JPEGImages and ImageSets); MOVi (<frame>.jpg with <frame>_mask.png); CLEVR "
    "(CLEVR_image_<i>.png); an .npz or HDF5 file of images; or train and val parts of any of these."
)
_TRAIN = (r"trainaug", r"train(ing)?(\d{4})?", r"trainval")
_EVAL = (r"val(id|idation)?(\d{4})?", r"test(ing)?(\d{4})?")
_Opener = Callable[[], ImageSet]


def open_images(
    data: Any,
    purpose: Purpose = "all",
    *,
    split: str | None = None,
    background_labels: int = 1,
    max_pixels: int = Limits.max_pixels,
    max_annotation_mb: int = Limits.max_annotation_mb,
) -> ImageSet:
    """Open a path in any known layout, a tensor, an array or a torch data set.

    Args:
        data: The images. An `(images, masks)` pair of arrays gives both.
        purpose: Which part to take from data with splits: `train`, `eval` (the validation part,
            or else the test part), or `all` of them.
        split: A part by name, instead.
        background_labels: How many of the first labels of array masks are background.
        max_pixels: Larger images are refused.
        max_annotation_mb: Larger files of annotations are refused.
    """
    if background_labels < 0:
        raise InputError(f"--background-labels cannot be {background_labels}: it is a count.")
    if isinstance(data, str | os.PathLike):
        limits = Limits(max_pixels=max_pixels, max_annotation_mb=max_annotation_mb)
        images = _Layouts(purpose, split, background_labels, limits).open(existing(data))
    elif isinstance(data, ImageSet):
        images = data
    elif hasattr(data, "shape"):
        check_stack(tuple(data.shape), "The images")
        images = ArrayImages(data)
    elif isinstance(data, tuple) and len(data) == 2 and len(getattr(data[0], "shape", ())) == 4:
        images = ArrayImages(*data, background_labels)
    elif isinstance(data, Sized) and hasattr(data, "__getitem__"):
        images = DatasetImages(data, background_labels)
    else:
        raise InputError(
            f"Cannot take images from a {type(data).__name__}. "
            "Give a path, an array, or a data set with a length."
        )
    if len(images) == 0:
        raise InputError(f"{images.origin} holds no images.")
    return images


def _first(patterns: tuple[str, ...], names: Mapping[str, object]) -> str | None:
    matches = (n for p in patterns for n in sorted(names)[::-1] if re.fullmatch(p, n, re.I))
    return next(matches, None)


def _without_masks(root: Path, names: list[str]) -> list[str]:
    """Leave out `<image>_mask.*`, CLEVR's masks, and a folder of masks beside `images`."""
    stems = {name.rpartition(".")[0] for name in names}
    kept, folders = [], set()
    for name in names:
        stem, inside = (
            name.rpartition(".")[0],
            re.match(r"(.*/)?(masks?|labels?|annotations)/", name),
        )
        if inside and (root / (inside[1] or "") / "images").is_dir():
            folders.add(inside[0])
        elif not ("CLEVR_mask_" in name or (stem.endswith("_mask") and stem[:-5] in stems)):
            kept.append(name)
    if folders:
        message = f"{root}: {', '.join(sorted(folders)[:3])} is taken for masks, and is not read."
        warn(message)
    return kept


class _Layouts:
    def __init__(
        self, purpose: Purpose, split: str | None, background_labels: int, limits: Limits
    ) -> None:
        self.purpose, self.split = purpose, split
        self.background_labels, self.limits = background_labels, limits

    def open(self, path: Path) -> ImageSet:
        parts = {}
        if path.is_dir():
            parts = self._voc_parts(path) or self._coco_parts(path) or self._named_parts(path)
        if self.split is not None:
            if self.split not in parts:
                known = f"Choose from {', '.join(parts)}." if parts else "It has no splits."
                raise InputError(f"--split: {path} has no part called {self.split}. {known}")
            return parts[self.split]()
        if not parts:
            return self._whole(path)
        if self.purpose == "all":
            return self._everything(path, parts)
        wanted, other = (_TRAIN, _EVAL) if self.purpose == "train" else (_EVAL, _TRAIN)
        name = _first(wanted, parts)
        if name is None:
            name = _first(other, parts) or next(iter(parts))
            kind = "training" if self.purpose == "train" else "validation"
            message = f"{path} has no {kind} part, so its {name} part is used."
            warn(message)
        return parts[name]()

    def _everything(self, path: Path, parts: Mapping[str, _Opener]) -> ImageSet:
        if voc := self._voc_root(path):
            return self._folder(voc / "JPEGImages")
        if any(child.suffix.lower() in ARRAY_SUFFIXES for child in path.iterdir()):
            raise InputError(f"{path} has the parts {', '.join(parts)}. Choose one with --split.")
        return self._whole(path)

    def _voc_root(self, path: Path) -> Path | None:
        places = (path, path / "VOC2012", path / "VOCdevkit/VOC2012", *path.glob("VOC20??"))
        places += tuple(path.glob("VOCdevkit/VOC20??"))
        return next((p for p in places if (p / "ImageSets/Segmentation").is_dir()), None)

    def _voc_parts(self, path: Path) -> dict[str, _Opener]:
        root = self._voc_root(path)
        if root is None:
            return {}
        lists = sorted(root.glob("ImageSets/Segmentation/[!.]*.txt"))
        return {file.stem: partial(VocImages, root, file, self.limits.max_pixels) for file in lists}

    def _coco_parts(self, path: Path) -> dict[str, _Opener]:
        parts: dict[str, _Opener] = {}
        for file in sorted(path.glob("annotations/instances_*.json")):
            name = file.stem.removeprefix("instances_")
            parts[name] = partial(CocoImages, file, self.limits)
        if parts:
            # Only scoring needs the annotations, and a part may come without them.
            for folder in (*sorted(path.glob("*/")), *sorted(path.glob("images/*/"))):
                is_part = folder.name in parts or _first(_TRAIN + _EVAL, {folder.name: None})
                if is_part and (self.purpose != "eval" or folder.name not in parts):
                    parts[folder.name] = partial(self._folder, folder)
        return parts

    def _named_parts(self, path: Path) -> dict[str, _Opener]:
        children = {
            child.name if child.is_dir() else child.stem: child
            for child in sorted(path.iterdir())
            if child.is_dir() or child.suffix.lower() in ARRAY_SUFFIXES
        }
        # A lone folder called train may well hold photos of trains.
        if not (_first(_TRAIN, children) and _first(_EVAL, children)):
            return {}
        return {name: partial(self._whole, child) for name, child in children.items()}

    def _whole(self, path: Path) -> ImageSet:
        suffix = path.suffix.lower()
        if path.is_file():
            if suffix in ARRAY_SUFFIXES:
                return ArrayImages.from_file(path, self.background_labels, self.limits.max_pixels)
            if suffix == ".json":
                return CocoImages(path, self.limits)
            if suffix in IMAGE_SUFFIXES:
                return ImageFiles(path.parent, [path.name], self.limits.max_pixels)
            raise InputError(f"{path} is not in a known layout. {_KNOWN}")
        if any(path.glob("CLEVR_image_*.png")):
            return ClevrImages(path, self.limits.max_pixels)
        files = sorted(path.glob("[!.]*.json"), key=lambda f: (f.name != "instances.json", f))
        if coco := next((file for file in files[:8] if is_coco_file(file)), None):
            listed = CocoImages(coco, self.limits)
            if self.purpose == "eval":
                return listed
            # The file may cover only some of the photos that lie with them.
            return self._folder(
                listed.root / os.path.commonpath([Path(n).parent for n in listed.names])
            )
        images = self._folder(path)
        if (path / f"{images.names[0].rpartition('.')[0]}_mask.png").exists():
            return MoviImages(path, images.names, self.limits)
        return images

    def _folder(self, path: Path) -> ImageFiles:
        names = _without_masks(path, list_files(path, IMAGE_SUFFIXES))
        if names:
            return ImageFiles(path, names, self.limits.max_pixels)
        if not any(path.iterdir()):
            raise InputError(f"{path} is empty: it holds no images. Check the path.")
        if arrays := list_files(path, ARRAY_SUFFIXES):
            raise InputError(f"{path} holds no image files. Did you mean {path / arrays[0]}?")
        raise InputError(f"{path} holds no images in a known layout. {_KNOWN}")
