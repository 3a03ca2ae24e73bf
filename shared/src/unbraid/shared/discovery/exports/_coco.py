"""Writing masks as a COCO file, and as outlines."""

import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from unbraid.shared.discovery.objects._instances import Instance

Polygon = NDArray[np.int32]
"""Corners `(n, 2)`, as x and y in the photo."""

# A polygon may stray from its outline by this share of the outline's length,
_TOLERANCE = 0.001
# but always by this many pixels, which takes out the steps of a slanting edge,
_LEAST_STRAY = 0.5
# and never by more than this many.
_MOST_STRAY = 2.0


def outlines(instance: Instance) -> list[Polygon]:
    """Polygons along the outer sides of an object's pixels, the largest first.

    Returns:
        The polygons. Holes are left out, since neither COCO's polygons nor YOLO's can hold one.
    """
    # Contours run through the centres of pixels, so trace a mask of the pixels' corners instead.
    padded = cv2.copyMakeBorder(instance.mask.view(np.uint8), 0, 1, 0, 1, cv2.BORDER_CONSTANT)
    corners = cv2.dilate(padded, np.ones((2, 2), np.uint8))
    contours, _ = cv2.findContours(
        corners, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE, offset=(instance.left, instance.top)
    )
    polygons = []
    for contour in sorted(contours, key=cv2.contourArea, reverse=True):
        stray = min(max(_TOLERANCE * cv2.arcLength(contour, True), _LEAST_STRAY), _MOST_STRAY)
        simpler = cv2.approxPolyDP(contour, stray, True)
        polygon = simpler if len(simpler) > 2 else contour
        polygons.append(polygon[:, 0].astype(np.int32))
    return polygons


def joined(polygons: Sequence[Polygon]) -> Polygon:
    """One polygon, which goes to each further part and back along a line of no width."""
    whole = polygons[0]
    for part in polygons[1:]:
        gaps = np.square(whole[:, None] - part).sum(-1)
        leave, enter = np.unravel_index(gaps.argmin(), gaps.shape)
        whole = np.vstack([whole[: leave + 1], part[enter:], part[: enter + 1], whole[leave:]])
    return whole


class CocoWriter:
    """Writes a COCO instances file, without holding its annotations in memory."""

    def __init__(self, path: Path, info: Mapping[str, object], classes: Sequence[str]) -> None:
        self._path = path
        self._info = info
        self._classes = classes
        self._images: list[dict[str, object]] = []
        self._count = 0

    def __enter__(self) -> Self:
        self._annotations = tempfile.TemporaryFile("w+", dir=self._path.parent)
        return self

    def __exit__(self, *_: object) -> None:
        self._annotations.close()

    def add_image(self, name: str, height: int, width: int) -> int:
        """List an image, and return its id. Ids count from 1."""
        image_id = len(self._images) + 1
        self._images.append({"id": image_id, "file_name": name, "height": height, "width": width})
        return image_id

    def add_object(self, instance: Instance, segmentation: object, **fields: object) -> int:
        """List an object of the latest image, with run lengths or polygons. Return its id."""
        self._count += 1
        annotation = {
            "id": self._count,
            "image_id": len(self._images),
            "category_id": instance.category + 1,
            "iscrowd": 0,
            "area": instance.area,
            "bbox": instance.box,
            "segmentation": segmentation,
            "score": round(instance.score, 4),
            **fields,
        }
        self._annotations.write(",\n" if self._count > 1 else "\n")
        self._annotations.write(json.dumps(annotation))
        return self._count

    def finish(self) -> None:
        """Write the file."""
        categories = [{"id": n, "name": name} for n, name in enumerate(self._classes, start=1)]
        with self._path.open("w") as file:
            file.write(f'{{"info": {json.dumps(self._info)}, "licenses": [], ')
            file.write(f'"categories": {json.dumps(categories)},\n')
            file.write(f'"images": {json.dumps(self._images)},\n"annotations": [')
            self._annotations.seek(0)
            shutil.copyfileobj(self._annotations, file)
            file.write("]}\n")
