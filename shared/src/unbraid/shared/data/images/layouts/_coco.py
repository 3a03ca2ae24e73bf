"""Images with COCO instance annotations."""

import codecs
import hashlib
import json
import os
import sqlite3
import warnings
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.data._files import check_annotations
from unbraid.shared.data.images._sets import GroundTruthMasks, ImageFiles, ImageSet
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
from unbraid.shared.storage import atomic, building, cache_folder, file_stamp

_SCHEMA = """
CREATE TABLE images (id, name, height, width);
CREATE TABLE objects (image, category, crowd, shape);
CREATE TABLE notes (text);
"""


class CocoImages(ImageFiles):
    """The images that a COCO file lists. Instances count from 1 in the file's order.

    The file is streamed once into an index in the cache, so it is never in memory. Classes are
    the category ids, shifted up by one if the file uses id 0.
    """

    has_truth = True

    def __init__(self, annotations: Path, limits: Limits) -> None:
        check_annotations(annotations, limits)
        self.annotations, self._index = annotations, _index(annotations)
        self._images = self._query("SELECT id, name, height, width FROM images ORDER BY rowid")
        if not self._images:
            raise InputError(f"{annotations} lists no images. Is it a COCO instances file?")
        for (note,) in self._query("SELECT text FROM notes"):
            warn(f"{annotations}: {note}")
        self._shift = int(self._query("SELECT MIN(category) FROM objects")[0][0] == 0)
        names = [name for _, name, _, _ in self._images]
        super().__init__(_image_root(annotations, names), names, limits)

    def _query(self, sql: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self._index)) as database:
            return database.execute(sql, values).fetchall()

    def _masks(self, index: int) -> Iterator[tuple[NDArray[np.bool_], int, bool]]:
        """Each annotation's mask, its category, and whether it is a crowd."""
        image, name, height, width = self._images[index]
        sql = "SELECT category, crowd, shape FROM objects WHERE image = ? ORDER BY rowid"
        for category, is_crowd, shape in self._query(sql, image):
            try:
                yield decode_mask(json.loads(shape), height, width), category, is_crowd
            except (TypeError, ValueError, KeyError) as error:
                raise InputError(
                    f"{self.annotations} has a broken mask for {name}: {error}. Export it again."
                ) from error

    def objects(self, index: int) -> list[Tensor]:
        return [torch.from_numpy(mask) for mask, _, is_crowd in self._masks(index) if not is_crowd]

    def truth(self, index: int) -> GroundTruthMasks:
        _, name, height, width = self._images[index]
        check_size(f"{name} in {self.annotations}", (width, height), "pixels", self.limits)
        instances, classes = np.zeros((2, height, width), np.int64)
        overlap, crowd = np.zeros((2, height, width), bool)
        label = 0
        for mask, category, is_crowd in self._masks(index):
            if is_crowd:
                crowd |= mask
                continue
            label += 1
            overlap |= mask & (instances > 0)
            instances[mask], classes[mask] = label, category + self._shift
        return GroundTruthMasks(
            *(torch.from_numpy(a) for a in (instances, classes, overlap, crowd))
        )


class Coco(Layout):
    description = "COCO (annotations/instances_*.json, or one JSON file)"

    def parts(self, path: Path, request: Request) -> dict[str, Opener]:
        parts: dict[str, Opener] = {
            file.stem.removeprefix("instances_"): partial(CocoImages, file, request.limits)
            for file in sorted(path.glob("annotations/instances_*.json"))
        }
        # Only scoring needs the annotations, and a part may come without them.
        for folder in (*sorted(path.glob("*/")), *sorted(path.glob("images/*/"))) if parts else ():
            is_part = folder.name in parts or first_part(TRAIN_PARTS + EVAL_PARTS, [folder.name])
            if is_part and (request.purpose != "eval" or folder.name not in parts):
                parts[folder.name] = partial(open_folder, folder, request)
        return parts

    def open(self, path: Path, request: Request) -> ImageSet | None:
        if path.is_file():
            return CocoImages(path, request.limits) if path.suffix.lower() == ".json" else None
        files = sorted(path.glob("[!.]*.json"), key=lambda f: (f.name != "instances.json", f))
        file = next((file for file in files[:8] if _is_coco_file(file)), None)
        listed = None if file is None else CocoImages(file, request.limits)
        if listed is None or request.purpose == "eval":
            return listed
        # The file may cover only some of the photos that lie with them.
        common = os.path.commonpath([Path(name).parent for name in listed.names])
        return open_folder(listed.root / common, request)


def _is_coco_file(path: Path) -> bool:
    """Whether a JSON file has the list of image files that a COCO file has."""
    try:
        first = next(_stream(path, "images"), None)
    except InputError:
        return False
    return isinstance(first, dict) and "file_name" in first


def _image_root(annotations: Path, names: list[str]) -> Path:
    here, split = annotations.parent, annotations.stem.removeprefix("instances_")
    places = [
        base / folder
        for base in (here, here.parent)
        for folder in (split, f"images/{split}", "", "images", "data")
    ]
    # Our own exports say where their photos are, at the start of the file.
    with annotations.open("rb") as file:
        ours = b'"image_roots"' in file.read(64)
    recorded = [here / root for root in _stream(annotations, "info.image_roots")] if ours else []
    for place in (*(Path(os.path.normpath(root.absolute())) for root in recorded), *places):
        if any((place / name).is_file() for name in names[:20]):
            return place
    raise InputError(
        f"{annotations} names images such as {names[0]}, which are neither beside it nor in "
        f"images/ or {split}/. Move them there."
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


def _stream(path: Path, key: str) -> Iterator[Any]:
    ijson = require("ijson", "coco")
    with path.open("rb") as file:
        if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            file.seek(0)
        try:
            yield from ijson.items(file, f"{key}.item", use_float=True)
        except (ijson.JSONError, UnicodeError) as error:
            cause = str(error).splitlines()[0].rstrip(".")
            raise InputError(
                f"{path} is not valid UTF-8 JSON: {cause}. Export it again."
            ) from error


def _index(path: Path) -> Path:
    index = cache_folder("coco") / f"{hashlib.sha256(file_stamp(path).encode()).hexdigest()}.sqlite"
    with building(index):
        if _is_whole(index):
            return index
        try:
            with atomic(index) as scratch, closing(sqlite3.connect(scratch)) as database, database:
                database.executescript(_SCHEMA)
                _fill(database, path)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path} is not a COCO instances file: an entry has a missing or wrong field "
                f"({error})."
            ) from error
        except sqlite3.OperationalError as error:  # a full disk
            raise OSError(str(error)) from error
    return index


def _is_whole(index: Path) -> bool:
    """SQLite refuses a file that is shorter than its header says."""
    if index.exists():
        with suppress(sqlite3.Error), closing(sqlite3.connect(index)) as database:
            return database.execute("SELECT COUNT(*) FROM notes").fetchone() is not None
    return False


def _fill(database: sqlite3.Connection, path: Path) -> None:
    for image in _stream(path, "images"):
        name = PurePosixPath(image["file_name"].replace("\\", "/")).as_posix()
        listed = (image["id"], name, int(image["height"]), int(image["width"]))
        database.execute("INSERT INTO images VALUES (?, ?, ?, ?)", listed)
    dropped = {"only a box": 0, "a polygon of fewer than three points": 0}
    for entry in _stream(path, "annotations"):
        given = shape = entry.get("segmentation")
        if isinstance(shape, list):
            shape = [polygon for polygon in shape if len(polygon) >= 6]
        if not shape:
            dropped["a polygon of fewer than three points" if given else "only a box"] += 1
            continue
        row = (entry["image_id"], entry["category_id"], entry.get("iscrowd"), json.dumps(shape))
        database.execute("INSERT INTO objects VALUES (?, ?, ?, ?)", row)
    database.execute("CREATE INDEX by_image ON objects (image)")
    for cause, count in dropped.items():
        if count:
            note = f"dropped {count} annotation(s) with {cause}."
            database.execute("INSERT INTO notes VALUES (?)", (note,))
