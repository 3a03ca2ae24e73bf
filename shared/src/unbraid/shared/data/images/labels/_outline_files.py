"""Files of one photo's outlines: LabelMe's JSON, YOLO's text and ImageJ's ROIs."""

import base64
import io
import json
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unbraid.shared.data._files import check_annotations
from unbraid.shared.data.images.labels._shapes import Shape, Size, polygon_shape, role_of
from unbraid.shared.errors import InputError, Limits, warn

OUTLINE_SUFFIXES = frozenset({".json", ".txt", ".zip", ".roi"})

_HEAD_BYTES = 4096  # enough to tell what a file is
_YOLO_START = re.compile(rb"\s*(\Z|\d+([ \t]+[-+.\deE]+){4})")
_YOLO_BOX = 5  # numbers; a box has four, and maybe a confidence
_YOLO_OVERHANG = 1.5  # coordinates are shares of the sides, so larger ones are pixels
_CIRCLE_CORNERS = 64


def is_outline_file(path: Path) -> bool:
    """Whether a file holds outlines, and not a caption or other notes."""
    suffix = path.suffix.lower()
    with suppress(OSError, zipfile.BadZipFile), path.open("rb") as file:
        if suffix == ".zip":
            return any(name.endswith(".roi") for name in zipfile.ZipFile(file).namelist())
        head = file.read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")
        if suffix == ".txt":
            return _YOLO_START.match(head) is not None
        if suffix == ".json":
            return re.search(rb'"(shapes|imagePath|imageData)"', head) is not None
        return head.startswith(b"Iout")
    return False


def read_shapes(path: Path, size: Size, limits: Limits) -> list[Shape]:
    """The shapes in a file, for a photo of that size."""
    check_annotations(path, limits)
    read = {".json": _labelme_shapes, ".txt": _yolo_shapes}.get(path.suffix.lower(), _imagej_shapes)
    try:
        shapes, others = read(path, size)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, IndexError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be read as outlines: {error}. Save it again.") from error
    if others and not shapes:
        raise InputError(
            f"{path} has only boxes, lines or points, and these do not say where an object ends. "
            "Outline the objects with polygons or a brush."
        )
    if others:
        warn(f"{path.parent}: boxes, lines and points are no outlines, and are left out.")
    return shapes


def categories_in(path: Path) -> list[str]:
    """The names of the categories that a file uses. One that is broken has none."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        if path.suffix.lower() == ".json":
            return [str(entry["label"]) for entry in json.loads(path.read_bytes())["shapes"]]
        if path.suffix.lower() == ".txt":
            names = _yolo_names(path)
            return [names.get(int(row[0]), row[0]) for row in _rows(path)]
    return []


def _ellipse(centre: NDArray[np.float64], radii: NDArray[np.float64]) -> NDArray[np.float64]:
    angles = np.linspace(0, 2 * np.pi, _CIRCLE_CORNERS, endpoint=False)
    return np.asarray(centre + radii * np.column_stack([np.cos(angles), np.sin(angles)]))


def _labelme_shapes(path: Path, size: Size) -> tuple[list[Shape], int]:
    """The outlines, and how many other annotations there are."""
    document = json.loads(path.read_bytes())
    drawn_on = document.get("imageHeight") or size[0], document.get("imageWidth") or size[1]
    if drawn_on != size:
        raise InputError(
            f"{path} was drawn on a photo of {drawn_on[1]}x{drawn_on[0]}, but its photo is "
            f"{size[1]}x{size[0]}. Was that resized or turned? Give the photo that was labelled."
        )
    # The parts of one object share a label and a group.
    objects: dict[object, Shape] = {}
    others = 0
    for number, entry in enumerate(document["shapes"]):
        shape = _labelme_shape(entry, size)
        if shape is None:
            others += 1
            continue
        key = number if entry.get("group_id") is None else (shape.category, entry["group_id"])
        if key in objects:
            shape = shape._replace(mask=shape.whole(size) | objects[key].whole(size), top=0, left=0)
        objects[key] = shape
    return list(objects.values()), others


def _labelme_shape(entry: Mapping[str, Any], size: Size) -> Shape | None:
    kind = entry.get("shape_type") or "polygon"
    category = str(entry["label"])
    points = np.array(entry["points"], float)
    if kind == "polygon" and len(points) >= 3:
        return polygon_shape(points, size, category)
    if kind == "circle":
        radius = np.hypot(*(points[1] - points[0]))
        return polygon_shape(_ellipse(points[0], radius), size, category)
    if kind == "rectangle" and role_of(category) != "object":  # a box will do for a mere mark
        left, top = points.min(0)
        right, bottom = points.max(0)
        corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
        return polygon_shape(corners, size, category)
    if kind == "mask":  # a PNG of what lies within a box
        picture = Image.open(io.BytesIO(base64.b64decode(entry["mask"])), formats=["PNG"])
        left, top = points.min(0).astype(int).tolist()
        mask = np.array(picture.convert("L"))[max(-top, 0) :, max(-left, 0) :] > 0
        top = max(top, 0)
        left = max(left, 0)
        mask = mask[: max(size[0] - top, 0), : max(size[1] - left, 0)]
        return Shape(mask, top, left, category, role_of(category))
    return None


def _rows(path: Path) -> list[list[str]]:
    return [line.split() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def _yolo_shapes(path: Path, size: Size) -> tuple[list[Shape], int]:
    """A line has a class, then x and y of each corner as shares, and maybe a confidence."""
    names = _yolo_names(path)
    shapes = []
    boxes = 0
    for class_number, *numbers in _rows(path):
        if len(numbers) <= _YOLO_BOX:
            boxes += 1
            continue
        corners = np.array(numbers[: len(numbers) // 2 * 2], float).reshape(-1, 2)
        if corners.max() > _YOLO_OVERHANG:
            raise ValueError("YOLO's coordinates run from 0 to 1, and these do not")
        category = names.get(int(class_number), class_number)
        shapes.append(polygon_shape(corners * size[::-1], size, category))
    return shapes, boxes


def _yolo_names(path: Path) -> dict[int, str]:
    """From the `data.yaml` or `classes.txt` in the file's folder or up to three above it."""
    import yaml

    for folder in path.resolve().parents[:4]:
        for file in (folder / "data.yaml", folder / "dataset.yaml"):
            with suppress(OSError, yaml.YAMLError, KeyError, TypeError):
                names = yaml.safe_load(file.read_bytes())["names"]
                numbered = names.items() if isinstance(names, dict) else enumerate(names)
                return {int(number): str(name) for number, name in numbered}
        with suppress(OSError):
            return dict(enumerate((folder / "classes.txt").read_text("utf-8-sig").splitlines()))
    return {}


def _imagej_shapes(path: Path, size: Size) -> tuple[list[Shape], int]:
    from roifile import ROI_TYPE, roiread

    read = roiread(path)
    shapes = []
    others = 0
    for roi in read if isinstance(read, list) else [read]:
        category = roi.name if role_of(roi.name) != "object" else ""
        if roi.composite:  # its paths are parts and holes
            parts = [polygon_shape(p, size, category) for p in roi.coordinates(multi=True)]
            mask = np.logical_xor.reduce([part.whole(size) for part in parts])
            shapes.append(parts[0]._replace(mask=mask, top=0, left=0))
        elif roi.roitype == ROI_TYPE.OVAL:
            box = np.array([[roi.left, roi.top], [roi.right, roi.bottom]], float)
            shapes.append(polygon_shape(_ellipse(box.mean(0), np.ptp(box, 0) / 2), size, category))
        elif roi.roitype in (ROI_TYPE.POLYGON, ROI_TYPE.FREEHAND, ROI_TYPE.TRACED):
            shapes.append(polygon_shape(roi.coordinates(), size, category))
        else:
            others += 1
    return shapes, others
