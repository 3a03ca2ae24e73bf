"""Reading `objects/` back, to search it and to show it."""

import json
import math
import os
from pathlib import Path
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from unbraid.shared.data import (
    ImageFiles,
    ImageReading,
    decode_mask,
    existing,
    kept_reading,
    read_rows,
)
from unbraid.shared.discovery.objects._instances import RunLengths
from unbraid.shared.errors import InputError, Limits
from unbraid.shared.outputs import refuse_unfinished
from unbraid.shared.places import locations
from unbraid.shared.storage import inside

# A contact sheet's measures, in pixels.
_TILE = 160
_CAPTION = 18
_GAP = 6
_TILES_PER_ROW = 6
# The opacity, of 255, of a crop's pixels that are off the object.
_FADED = 60


class ModelRecord(TypedDict, total=False):
    """How to reopen the model that found the objects: a run, or `find` with its settings."""

    run: list[str]
    load: dict[str, Any]
    find: dict[str, Any]
    vectors: Literal["appearance", "backbone"]


class _Info(TypedDict):
    image_roots: NotRequired[list[str]]
    model: NotRequired[ModelRecord]
    preprocessing: NotRequired[dict[str, object]]


class _Image(TypedDict):
    file_name: str
    height: int
    width: int


class _Annotation(TypedDict):
    image_id: int
    area: int
    bbox: list[int]
    segmentation: RunLengths | list[list[int]]


class Match(NamedTuple):
    """An object that a search has found.

    Attributes:
        id: Its number in `objects/table.csv` and in `objects/coco.json`.
        image: The name of its photo.
        similarity: The cosine between its vector and the one searched for.
        box: Left, top, width and height, in pixels.
        crop: Its picture.
    """

    id: int
    image: str
    similarity: float
    box: tuple[int, int, int, int]
    crop: Path


class Collection:
    """The objects in a folder that `find` or `segment` wrote. They are numbered from 0.

    Attributes:
        vectors: `(n, C)`.
        groups: `(n,)`.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        given = existing(folder)
        self.folder = given if (given / "vectors.npy").exists() else given / "objects"
        refuse_unfinished(self.folder.parent, "objects/coco.json")
        try:
            coco = json.loads((self.folder / "coco.json").read_bytes())
            self.vectors: NDArray[np.float32] = np.load(self.folder / "vectors.npy")
            rows = read_rows(self.folder / "table.csv")
            self.groups = np.array([int(row["group"]) for row in rows], np.intp)
            self._crops = [row["crop"] for row in rows]
            self._info: _Info = coco["info"]
            self._images: dict[int, _Image] = {image["id"]: image for image in coco["images"]}
            self._objects: list[_Annotation] = coco["annotations"]
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"{given} is not a whole folder of `find` or `segment`: {error}. Run that again."
            ) from error
        if not len(self._objects) == len(self.vectors) == len(rows):
            raise InputError(f"The files in {self.folder} no longer list the same objects.")

    def __len__(self) -> int:
        return len(self._objects)

    @property
    def model(self) -> ModelRecord:
        """Which model found the objects."""
        return self._info.get("model", {})

    @property
    def reading(self) -> ImageReading:
        """How their photos were read."""
        return kept_reading(self._info) if "preprocessing" in self._info else ImageReading()

    def name(self, index: int) -> str:
        """The name of an object's photo."""
        return str(self._images[self._objects[index]["image_id"]]["file_name"])

    def locate(self, photo: Path) -> tuple[Path, str | None]:
        """A photo's file, given its path or its name here; and that name, if it is listed."""
        names = {image["file_name"] for image in self._images.values()}
        for root in self._roots():
            if not photo.exists():
                if photo.as_posix() in names and (root / photo).exists():
                    return root / photo, photo.as_posix()
                continue
            for name in names:
                file = root / name
                if file.name == photo.name and file.exists() and photo.samefile(file):
                    return photo, name
        return existing(photo), None

    def photos(self, limits: Limits) -> ImageFiles | None:
        """The photos that are listed, if they are still where they were."""
        names = [image["file_name"] for image in self._images.values()]
        for root in self._roots():
            if (root / names[0]).exists():
                return ImageFiles(root, names, limits)
        return None

    def _roots(self) -> list[Path]:
        return locations(self._info.get("image_roots", []), self.folder)

    def at(self, name: str | None, x: int, y: int) -> int | None:
        """The smallest object that covers a pixel of a listed photo."""
        covering = []
        for index, entry in enumerate(self._objects):
            left, top, width, height = entry["bbox"]
            in_box = left <= x < left + width and top <= y < top + height
            if in_box and self.name(index) == name and self.mask(index)[y, x]:
                covering.append(index)
        return min(covering, key=lambda index: self._objects[index]["area"], default=None)

    def mask(self, index: int) -> NDArray[np.bool_]:
        """An object's mask, `(H, W)`."""
        entry = self._objects[index]
        image = self._images[entry["image_id"]]
        return decode_mask(entry["segmentation"], image["height"], image["width"])

    def nearest(
        self, vector: NDArray[np.float32], count: int, but: int | None = None
    ) -> list[Match]:
        """The `count` objects that are most like a unit `vector` `(C,)`, leaving one out."""
        cosines = self.vectors @ vector
        order = [i for i in np.argsort(-cosines, kind="stable")[: count + 1].tolist() if i != but]
        matches = []
        for index in order[:count]:
            left, top, width, height = self._objects[index]["bbox"]
            box = (left, top, width, height)
            cosine = float(cosines[index])
            matches.append(Match(index + 1, self.name(index), cosine, box, self._crop(index)))
        return matches

    def _crop(self, index: int) -> Path:
        return inside(self.folder, self._crops[index])

    def tile(self, index: int) -> Image.Image:
        """An object's crop as `tile` shows it."""
        left, top, width, height = self._objects[index]["bbox"]
        with Image.open(self._crop(index), formats=["JPEG"]) as crop:
            crop.draft("RGB", (2 * _TILE, 2 * _TILE))
            return tile(crop, self.mask(index)[top : top + height, left : left + width])


def tile(crop: Image.Image, mask: NDArray[np.bool_]) -> Image.Image:
    """A crop on a white square, faded outside its mask."""
    scale = _TILE / max(crop.size)
    size = max(round(crop.width * scale), 1), max(round(crop.height * scale), 1)
    step = max(max(mask.shape) // (2 * _TILE), 1)
    mask = mask[::step, ::step]
    alpha = Image.fromarray(cv2.resize(np.where(mask, 255, _FADED).astype(np.uint8), size))
    square = Image.new("RGB", (_TILE, _TILE), "white")
    square.paste(crop.resize(size), ((_TILE - size[0]) // 2, (_TILE - size[1]) // 2), alpha)
    return square


def contact_sheet(tiles: list[tuple[str, Image.Image]]) -> Image.Image:
    """Tiles in rows, each over its caption."""
    across = _TILE + _GAP
    down = _TILE + _CAPTION + _GAP
    columns = min(len(tiles), _TILES_PER_ROW)
    rows = math.ceil(len(tiles) / _TILES_PER_ROW)
    sheet = Image.new("RGB", (columns * across, rows * down), "white")
    font = ImageFont.load_default(13)
    for place, (caption, picture) in enumerate(tiles):
        row, column = divmod(place, _TILES_PER_ROW)
        left = column * across + _GAP // 2
        top = row * down + _GAP // 2
        sheet.paste(picture, (left, top))
        ImageDraw.Draw(sheet).text((left, top + _TILE), caption, "black", font)
    return sheet
