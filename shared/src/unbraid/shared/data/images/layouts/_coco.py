"""Images with COCO instance annotations."""

import json
import os
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from unbraid.shared.data._files import check_annotations
from unbraid.shared.data.images._image_files import ImageFiles
from unbraid.shared.data.images._sets import GroundTruthMasks, ImageSet
from unbraid.shared.data.images.labels._shapes import (
    Shape,
    Size,
    decode_mask,
    paint,
    role_of,
    whole_objects,
    without_whole_frames,
)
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
from unbraid.shared.errors import InputError, Limits, check_size, warn
from unbraid.shared.places import locations

_FILES_TRIED = 8  # a folder of other JSON files is not read to its end
_NAMES_TRIED = 20  # images that are looked for in each place


class _Listed(NamedTuple):
    """A row of the index's images."""

    id: str
    name: str
    height: int
    width: int


class CocoImages(ImageFiles):
    """The images that COCO files list. Instances count from 1 in the file's order.

    Classes are the category ids, shifted up by one if the file uses id 0.

    Args:
        annotations: The file.
        limits: The largest files that are read.
        more: Further files, whose images follow.
        roots: Where to look for the images, if they do not lie near the file.
        whole_frames: Keep objects that cover nearly a whole photo, as COCO's own scores do.
    """

    has_truth = True

    def __init__(
        self,
        annotations: Path,
        limits: Limits,
        more: Sequence[Path] = (),
        roots: Sequence[Path] = (),
        *,
        whole_frames: bool = True,
    ) -> None:
        files = (annotations, *more)
        for file in files:
            check_annotations(file, limits)
        self.annotations = annotations
        self._whole_frames = whole_frames
        self._index = index_of(files)
        origin = f"{annotations} and {len(more)} more COCO files" if more else str(annotations)
        rows = self._query("SELECT id, name, height, width FROM images ORDER BY rowid")
        self._images = [_Listed(*row) for row in rows]
        if not self._images:
            raise InputError(f"{annotations} lists no images. Is it a COCO instances file?")
        for (note,) in self._query("SELECT text FROM notes"):
            warn(f"{origin}: {note}")

        self._categories: dict[int, str] = dict(self._query("SELECT id, name FROM categories"))
        used = [category for (category,) in self._query("SELECT DISTINCT category FROM objects")]
        self._shift = 1 if 0 in used else 0
        self._class_ids = {} if None in used else {str(n): n + self._shift for n in used}

        names = [image.name for image in self._images]
        if len(set(names)) < len(names):
            twice = Counter(names).most_common(1)[0][0]
            raise InputError(
                f"{origin}: {twice} is listed twice. Give one file that lists it once."
            )
        super().__init__(*_locate(annotations, names, roots), limits)
        self.origin = origin

    def class_names(self) -> dict[int, str]:
        names = self._categories.items()
        return {n + self._shift: name for n, name in names if role_of(name) == "object"}

    def annotated(self) -> set[int]:
        """The indices of the images that have any annotation."""
        ids = {image for (image,) in self._query("SELECT DISTINCT image FROM objects")}
        return {index for index, image in enumerate(self._images) if image.id in ids}

    def object_masks(self, index: int) -> list[Tensor]:
        size = self._size(index)
        return whole_objects(self._shapes(index, size), size)

    def truth(self, index: int) -> GroundTruthMasks:
        size = self._size(index)
        return paint(self._shapes(index, size), size, self._class_ids)

    def _size(self, index: int) -> Size:
        _, name, height, width = self._images[index]
        check_size(f"{name} in {self.annotations}", (width, height), "pixels", self.limits)
        if not (height and width):
            _, height, width = self.pixels(index).shape
        return height, width

    def _query(self, sql: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self._index)) as database:
            return database.execute(sql, values).fetchall()

    def _shapes(self, index: int, size: Size) -> Iterator[Shape]:
        shapes = self._annotations(self._images[index], size)
        return shapes if self._whole_frames else without_whole_frames(shapes, size, self.origin)

    def _annotations(self, image: _Listed, size: Size) -> Iterator[Shape]:
        sql = "SELECT category, crowd, shape FROM objects WHERE image = ? ORDER BY rowid"
        for category, is_crowd, segmentation in self._query(sql, image.id):
            try:
                mask = decode_mask(json.loads(segmentation), *size)
            except (TypeError, ValueError, KeyError) as error:
                raise InputError(
                    f"{self.annotations} has a broken mask for {image.name}: {error}. "
                    "Export it again."
                ) from error
            role = "crowd" if is_crowd else role_of(self._categories.get(category, ""))
            yield Shape(mask, category=str(category), role=role)


class Coco(Layout):
    description = "COCO (annotations/instances_*.json, or one JSON file)"

    def parts(self, path: Path, request: Request) -> dict[str, Opener]:
        parts: dict[str, Opener] = {
            file.stem.removeprefix("instances_"): partial(CocoImages, file, request.limits)
            for file in sorted(path.glob("annotations/instances_*.json"))
        }
        if not parts:
            found = {}
            for file in (*_json_files(path), *_json_files(path / "annotations")):
                part = _part_name(file)
                if part is not None and _is_coco_file(file):
                    found[part] = file
            if len(found) > 1 or (found and not _json_files(path)):
                return {n: partial(CocoImages, file, request.limits) for n, file in found.items()}
            return {}
        # Only scoring needs the annotations, and a part may come without them.
        for folder in (*sorted(path.glob("*/")), *sorted(path.glob("images/*/"))):
            is_part = folder.name in parts or first_part(TRAIN_PARTS + EVAL_PARTS, [folder.name])
            if is_part and (request.purpose != "eval" or folder.name not in parts):
                parts[folder.name] = partial(open_folder, folder, request)
        return parts

    def open(self, path: Path, request: Request) -> ImageSet | None:
        if path.is_file():
            return CocoImages(path, request.limits) if path.suffix.lower() == ".json" else None
        files = coco_files(path)
        if not files:
            return None
        if request.purpose == "eval":
            return CocoImages(files[0], request.limits, files[1:])
        listed = CocoImages(files[0], request.limits)
        # The file may cover only some of the photos that lie with them.
        common = os.path.commonpath([Path(name).parent for name in listed.names])
        return open_folder(listed.root / common, request, [".json"])


def coco_files(folder: Path) -> list[Path]:
    """The COCO files in a folder, or in its `annotations`. An `instances.json` stands alone."""
    files = _json_files(folder) or _json_files(folder / "annotations")
    if not any(map(_is_coco_file, files[:_FILES_TRIED])):
        return []
    first, *more = filter(_is_coco_file, files)
    if first.name == "instances.json" and more:
        warn(f"{folder}: {first.name} is read, and not the {len(more)} other COCO file(s).")
        return [first]
    return [first, *more]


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
    here = annotations.parent
    split = annotations.stem.removeprefix("instances_")
    if split == annotations.stem:
        split = _part_name(annotations) or split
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
    for dropped in range(max(name.count("/") for name in names[:_NAMES_TRIED]) + 1):
        short = [name.split("/", dropped)[-1] for name in names]
        if len(set(short)) < len(short):
            continue
        for place in places:
            if any(os.path.isfile(place / name) for name in short[:_NAMES_TRIED]):  # noqa: PTH113
                return place, short
    raise InputError(
        f"{annotations} names images such as {names[0]}, which are neither beside it nor in "
        f"images/ or {split}/. Move them there, or correct file_name."
    )
