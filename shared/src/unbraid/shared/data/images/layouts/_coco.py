"""Images with COCO instance annotations."""

import json
import os
import re
import sqlite3
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.data._files import check_annotations
from unbraid.shared.data.images._sets import GroundTruthMasks, ImageFiles, ImageSet
from unbraid.shared.data.images.layouts._coco_index import index_of, stream
from unbraid.shared.data.images.layouts._folder import open_folder
from unbraid.shared.data.images.layouts._layout import (
    EVAL_PARTS,
    TRAIN_PARTS,
    Layout,
    Opener,
    Request,
    first_part,
)
from unbraid.shared.errors import InputError, Limits, check_size, require, warn
from unbraid.shared.places import locations


class CocoImages(ImageFiles):
    """The images that COCO files list. Instances count from 1 in the file's order.

    Classes are the category ids, shifted up by one if the file uses id 0. The images lie near the
    file, or in one of `roots`.
    """

    has_truth = True

    def __init__(
        self,
        annotations: Path,
        limits: Limits,
        more: Sequence[Path] = (),
        roots: Sequence[Path] = (),
    ) -> None:
        for file in (files := (annotations, *more)):
            check_annotations(file, limits)
        self.annotations, self._index = annotations, index_of(files)
        origin = f"{annotations} and {len(more)} more COCO files" if more else str(annotations)
        self._images = self._query("SELECT id, name, height, width FROM images ORDER BY rowid")
        if not self._images:
            raise InputError(f"{annotations} lists no images. Is it a COCO instances file?")
        for (note,) in self._query("SELECT text FROM notes"):
            warn(f"{origin}: {note}")
        ((least, unclassed),) = self._query(
            "SELECT MIN(category), MAX(category IS NULL) FROM objects"
        )
        self._shift, self._classed = int(least == 0), not unclassed
        names = [name for _, name, _, _ in self._images]
        if len(set(names)) < len(names):
            twice = Counter(names).most_common(1)[0][0]
            raise InputError(
                f"{origin}: {twice} is listed twice. Give one file that lists it once."
            )
        super().__init__(*_locate(annotations, names, roots), limits)
        self.origin = origin

    def class_names(self) -> dict[int, str]:
        """The name of each class, by its label in `truth`."""
        categories = stream(self.annotations, "categories")
        return {int(c["id"]) + self._shift: str(c.get("name", c["id"])) for c in categories}

    def _size(self, index: int) -> tuple[int, int]:
        _, name, height, width = self._images[index]
        check_size(f"{name} in {self.annotations}", (width, height), "pixels", self.limits)
        return (height, width) if height and width else tuple(self.pixels(index).shape[1:])  # type: ignore[return-value]

    def _query(self, sql: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self._index)) as database:
            return database.execute(sql, values).fetchall()

    def _masks(self, index: int) -> Iterator[tuple[NDArray[np.bool_], int, bool]]:
        """Each annotation's mask, its category, and whether it is a crowd."""
        (image, name, *_), (height, width) = self._images[index], self._size(index)
        sql = "SELECT category, crowd, shape FROM objects WHERE image = ? ORDER BY rowid"
        for category, is_crowd, shape in self._query(sql, image):
            try:
                yield decode_mask(json.loads(shape), height, width), category, is_crowd
            except (TypeError, ValueError, KeyError) as error:
                raise InputError(
                    f"{self.annotations} has a broken mask for {name}: {error}. Export it again."
                ) from error

    def object_masks(self, index: int) -> list[Tensor]:
        return [torch.from_numpy(mask) for mask, _, is_crowd in self._masks(index) if not is_crowd]

    def truth(self, index: int) -> GroundTruthMasks:
        height, width = self._size(index)
        instances, classes = np.zeros((2, height, width), np.int64)
        overlap, crowd = np.zeros((2, height, width), bool)
        label = 0
        for mask, category, is_crowd in self._masks(index):
            if is_crowd:
                crowd |= mask
                continue
            label += 1
            overlap |= mask & (instances > 0)
            instances[mask], classes[mask] = label, (category or 0) + self._shift
        truth = GroundTruthMasks(*map(torch.from_numpy, (instances, classes, overlap, crowd)))
        return truth if self._classed else truth._replace(classes=None)


class Coco(Layout):
    description = "COCO (annotations/instances_*.json, or one JSON file)"

    def parts(self, path: Path, request: Request) -> dict[str, Opener]:
        parts: dict[str, Opener] = {
            file.stem.removeprefix("instances_"): partial(CocoImages, file, request.limits)
            for file in sorted(path.glob("annotations/instances_*.json"))
        }
        if not parts:
            named = (f for place in (path, path / "annotations") for f in _json_files(place))
            found = {part: f for f in named if (part := _part_name(f)) and _is_coco_file(f)}
            if len(found) > 1 or (found and not _json_files(path)):
                return {n: partial(CocoImages, file, request.limits) for n, file in found.items()}
        # Only scoring needs the annotations, and a part may come without them.
        for folder in (*sorted(path.glob("*/")), *sorted(path.glob("images/*/"))) if parts else ():
            is_part = folder.name in parts or first_part(TRAIN_PARTS + EVAL_PARTS, [folder.name])
            if is_part and (request.purpose != "eval" or folder.name not in parts):
                parts[folder.name] = partial(open_folder, folder, request)
        return parts

    def open(self, path: Path, request: Request) -> ImageSet | None:
        if path.is_file():
            return CocoImages(path, request.limits) if path.suffix.lower() == ".json" else None
        files = _json_files(path) or _json_files(path / "annotations")
        if not any(map(_is_coco_file, files[:8])):
            return None
        first, *more = filter(_is_coco_file, files)
        if first.name == "instances.json" and more:
            warn(f"{path}: {first.name} is read, and not the {len(more)} other COCO file(s).")
        scored = request.purpose == "eval"
        listed = CocoImages(
            first, request.limits, more * (scored and first.name != "instances.json")
        )
        if scored:
            return listed
        # The file may cover only some of the photos that lie with them.
        common = os.path.commonpath([Path(name).parent for name in listed.names])
        return open_folder(listed.root / common, request, [".json"])


def _json_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*.json"), key=lambda f: (f.name != "instances.json", f))


def _part_name(file: Path) -> str | None:
    """`val` for a file such as val.json or coco_val.json."""
    return first_part(TRAIN_PARTS + EVAL_PARTS, re.split(r"[\W_]+", file.stem))


def _is_coco_file(path: Path) -> bool:
    """Whether a JSON file has the list of image files that a COCO file has."""
    try:
        first = next(stream(path, "images"), None)
    except InputError:
        return False
    return isinstance(first, dict) and "file_name" in first


def _locate(annotations: Path, names: list[str], roots: Sequence[Path]) -> tuple[Path, list[str]]:
    """The images' folder, and their names there: less leading folders that only a server had."""
    here, split = annotations.parent, annotations.stem.removeprefix("instances_")
    split = split if annotations.stem.startswith("instances_") else _part_name(annotations) or split
    places = [
        base / folder
        for base in (here, here.parent)
        for folder in (split, f"images/{split}", "", "images", "data")
    ]
    # Our own exports say where their photos are, at the start of the file.
    with annotations.open("rb") as file:
        ours = b'"image_roots"' in file.read(64)
    places = [
        *locations(stream(annotations, "info.image_roots") if ours else (), here),
        *places,
        *roots,
    ]
    if all(Path(name).is_absolute() for name in names) and Path(names[0]).is_file():
        root = Path(os.path.commonpath([Path(name).parent for name in names]))
        return root, [Path(name).relative_to(root).as_posix() for name in names]
    for dropped in range(max(name.count("/") for name in names[:20]) + 1):
        short = [name.split("/", dropped)[-1] for name in names]
        for place in places if len(set(short)) == len(short) else ():
            if any(os.path.isfile(place / name) for name in short[:20]):  # noqa: PTH113
                return place, short
    raise InputError(
        f"{annotations} names images such as {names[0]}, which are neither beside it nor in "
        f"images/ or {split}/. Move them there, or correct file_name."
    )


def decode_mask(shape: Any, height: int, width: int) -> NDArray[np.bool_]:
    """A COCO `segmentation`, of polygons or of run lengths, as a mask `(height, width)`."""
    masks = require("pycocotools.mask", "coco")
    if isinstance(shape, list):
        shape = masks.merge(masks.frPyObjects(shape, height, width))
    elif shape["size"] != [height, width]:
        raise ValueError(f"its size is {shape['size']}, not {[height, width]}")
    elif isinstance(shape["counts"], list):
        shape = masks.frPyObjects(shape, height, width)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # pycocotools on NumPy 2
        return np.asarray(masks.decode(shape), bool)
