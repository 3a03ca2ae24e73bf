"""Writing masks as a COCO file, and as outlines."""

import functools
import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from unbraid.shared.errors import require
from unbraid.shared.storage import atomic

_TOLERANCE = 0.001  # of an outline's length; and at least half a pixel


def encode_mask(mask: NDArray[np.bool_]) -> dict[str, Any]:
    """A mask `(H, W)` as COCO's compressed run lengths."""
    code = require("pycocotools.mask", "coco").encode(np.asfortranarray(mask).view(np.uint8))
    return {"size": code["size"], "counts": code["counts"].decode()}


def outlines(mask: NDArray[np.bool_]) -> list[NDArray[np.int32]]:
    """Polygons `(n, 2)` of x and y along the outer sides of a mask's pixels, the largest first.

    Neither COCO's polygons nor YOLO's can hold a hole.
    """
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    inside = np.pad(mask[top : top + height, left : left + width], 1)
    corners = inside[1:, 1:] | inside[:-1, 1:] | inside[1:, :-1] | inside[:-1, :-1]
    found = cv2.findContours(corners.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    polygons = []
    for contour in sorted(found, key=cv2.contourArea, reverse=True):
        tolerance = min(max(_TOLERANCE * cv2.arcLength(contour, True), 0.5), 2)
        fewer = cv2.approxPolyDP(contour, tolerance, True)
        polygons.append(
            ((fewer if len(fewer) > 2 else contour)[:, 0] + (left, top)).astype(np.int32)
        )
    return polygons


class CocoWriter:
    """Streams a COCO instances file. It appears when the `with` block ends."""

    def __init__(
        self,
        path: Path,
        info: Mapping[str, Any] | None = None,
        classes: Sequence[str] = ("object",),
    ) -> None:
        self._categories = [{"id": n, "name": name} for n, name in enumerate(classes, 1)]
        self._path, self._masks = path, require("pycocotools.mask", "coco")
        self._counts, self._info = {"images": 0, "annotations": 0}, dict(info or {})

    def __enter__(self) -> Self:
        spool = functools.partial(tempfile.TemporaryFile, "w+", dir=self._path.parent)
        self._spools = {key: spool() for key in self._counts}
        return self

    def _add(self, key: str, entry: Mapping[str, Any]) -> int:
        self._counts[key] += 1
        separator = "," if self._counts[key] > 1 else ""
        self._spools[key].write(f"{separator}\n{json.dumps({'id': self._counts[key], **entry})}")
        return self._counts[key]

    def add_image(self, name: str, height: int, width: int) -> int:
        """List an image, and return its id. Ids count from 1."""
        return self._add("images", {"file_name": name, "height": height, "width": width})

    def add_code(self, image: int, code: Mapping[str, Any], **fields: Any) -> list[int]:
        """List a mask's compressed run lengths, and return its left, top, width and height."""
        box = [int(side) for side in self._masks.toBbox(code)]
        entry = {"image_id": image, "category_id": 1, "iscrowd": 0}
        entry |= {"area": int(self._masks.area(code))}
        self._add("annotations", {**entry, "bbox": box, "segmentation": code, **fields})
        return box

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        with self._spools["images"], self._spools["annotations"]:
            if kind is not None:
                return
            with atomic(self._path) as scratch, scratch.open("w") as file:
                file.write(f'{{"info": {json.dumps(self._info)}, "licenses": [], ')
                file.write(f'"categories": {json.dumps(self._categories)}')
                for key, spool in self._spools.items():
                    file.write(f',\n"{key}": [')
                    spool.seek(0)
                    shutil.copyfileobj(spool, file)
                    file.write("]")
                file.write("}\n")
