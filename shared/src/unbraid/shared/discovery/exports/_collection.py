"""Reading `objects/` back, to search it and to show it."""

import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from unbraid.shared.data import ImageFiles, decode_mask, existing, read_rows
from unbraid.shared.errors import InputError, Limits
from unbraid.shared.outputs import refuse_unfinished
from unbraid.shared.places import locations
from unbraid.shared.storage import inside

_TILE, _CAPTION, _PER_ROW = 160, 18, 6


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
        info: That of the COCO file: where the photos are, and which model found the objects.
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
            self.info: dict[str, Any] = coco["info"]
            self._images = {image["id"]: image for image in coco["images"]}
            self._objects: list[dict[str, Any]] = coco["annotations"]
        except (OSError, ValueError, KeyError) as error:
            raise InputError(
                f"{given} is not a whole folder of `find` or `segment`: {error}. Run that again."
            ) from error
        if not len(self._objects) == len(self.vectors) == len(rows):
            raise InputError(f"The files in {self.folder} no longer list the same objects.")

    def __len__(self) -> int:
        return len(self._objects)

    def name(self, index: int) -> str:
        """The name of an object's photo."""
        return str(self._images[self._objects[index]["image_id"]]["file_name"])

    def locate(self, photo: Path) -> tuple[Path, str | None]:
        """A photo's file, by its path or by its name here; and that name, if it is listed."""
        names = {image["file_name"] for image in self._images.values()}
        for root in locations(self.info.get("image_roots", []), self.folder):
            if not photo.exists() and photo.as_posix() in names and (root / photo).exists():
                return root / photo, photo.as_posix()
            for name in (name for name in names if Path(name).name == photo.name):
                if photo.exists() and (root / name).exists() and photo.samefile(root / name):
                    return photo, name
        return existing(photo), None

    def photos(self, limits: Limits) -> ImageFiles | None:
        """The photos that are listed, if they are still where they were."""
        names = [image["file_name"] for image in self._images.values()]
        roots = locations(self.info.get("image_roots", []), self.folder)
        return next((ImageFiles(r, names, limits) for r in roots if (r / names[0]).exists()), None)

    def at(self, name: str | None, x: int, y: int) -> int | None:
        """The smallest object that covers a pixel of a listed photo."""
        inside = (index for index in range(len(self)) if self.name(index) == name)
        covering = (index for index in inside if self.mask(index)[y, x])
        return min(covering, key=lambda index: self._objects[index]["area"], default=None)

    def mask(self, index: int) -> NDArray[np.bool_]:
        """An object's mask, `(H, W)`."""
        entry = self._objects[index]
        image = self._images[entry["image_id"]]
        return decode_mask(entry["segmentation"], image["height"], image["width"])

    def nearest(self, vector: NDArray[Any], count: int, but: int | None = None) -> list[Match]:
        """The `count` objects that are most like a unit `vector` `(C,)`, leaving one out."""
        cosines = self.vectors @ vector
        order = [int(i) for i in np.argsort(-cosines, kind="stable")[: count + 1] if i != but]
        return [
            Match(
                i + 1, self.name(i), float(cosines[i]), (*self._objects[i]["bbox"],), self._crop(i)
            )
            for i in order[:count]
        ]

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
    alpha = Image.fromarray(cv2.resize(np.where(mask, 255, 60).astype(np.uint8), size))
    square = Image.new("RGB", (_TILE, _TILE), "white")
    square.paste(crop.resize(size), ((_TILE - size[0]) // 2, (_TILE - size[1]) // 2), alpha)
    return square


def contact_sheet(tiles: list[tuple[str, Image.Image]]) -> Image.Image:
    """Tiles in rows, each over its caption."""
    across, down = _TILE + 6, _TILE + _CAPTION + 6
    size = min(len(tiles), _PER_ROW) * across, -(-len(tiles) // _PER_ROW) * down
    sheet = Image.new("RGB", size, "white")
    for place, (caption, picture) in enumerate(tiles):
        left, top = place % _PER_ROW * across + 3, place // _PER_ROW * down + 3
        sheet.paste(picture, (left, top))
        ImageDraw.Draw(sheet).text(
            (left, top + _TILE), caption, "black", ImageFont.load_default(13)
        )
    return sheet
