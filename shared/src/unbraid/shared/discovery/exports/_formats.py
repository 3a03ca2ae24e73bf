"""A photo's objects in the files of other programs: label TIFFs, ImageJ's ROIs and YOLO."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import tifffile
from numpy.typing import NDArray

from unbraid.shared.discovery.exports._coco import Polygon
from unbraid.shared.discovery.exports._paths import inside_path, new_file
from unbraid.shared.discovery.objects._instances import Instance, label_image
from unbraid.shared.errors import require
from unbraid.shared.report import write_jpeg

_MICROMETRES_PER_CENTIMETRE = 10_000
_YOLO_QUALITY = 95


def write_label_tiff(
    path: Path,
    objects: Sequence[Instance],
    size: tuple[int, int],
    pixel_size: tuple[float, float] | None,
) -> None:
    """Write a label image, in 16 bits if they fit, with any pixel size in micrometres."""
    fits_16_bits = len(objects) <= np.iinfo(np.uint16).max
    resolution = None
    if pixel_size is not None:
        height, width = pixel_size
        resolution = (_MICROMETRES_PER_CENTIMETRE / width, _MICROMETRES_PER_CENTIMETRE / height)
    tifffile.imwrite(
        path,
        label_image(objects, size, np.uint16 if fits_16_bits else np.uint32),
        photometric="minisblack",
        compression="zlib",
        compressionargs={"level": 1},
        resolution=resolution,
        resolutionunit=None if resolution is None else "CENTIMETER",
        metadata=None,
    )


def write_rois(path: Path, polygons: Sequence[Polygon]) -> None:
    """Write a zip file for ImageJ's ROI Manager. Each ROI is named by its object's label."""
    roifile = require("roifile", "objects")
    rois = []
    for label, polygon in enumerate(polygons, start=1):
        roi = roifile.ImagejRoi.frompoints(polygon, name=f"{label:04d}")
        roi.roitype = roifile.ROI_TYPE.POLYGON
        rois.append(roi)
    roifile.roiwrite(path, rois, mode="w")


class YoloWriter:
    """Writes `images/`, `labels/` and `data.yaml`, as Ultralytics reads them.

    Args:
        folder: It is created.
        names: Of all the photos.
        classes: The names of the objects' categories.
    """

    def __init__(self, folder: Path, names: Sequence[str], classes: Sequence[str]) -> None:
        self._folder = folder
        self._stems = Counter(_stem(name).casefold() for name in names)
        listed = json.dumps(list(classes), ensure_ascii=False)  # JSON is YAML too
        settings = f"train: images\nval: images\nnc: {len(classes)}\nnames: {listed}\n"
        new_file(folder, "data.yaml").write_text(settings, "utf-8")

    def add(
        self,
        name: str,
        picture: NDArray[np.uint8],
        objects: Sequence[Instance],
        polygons: Sequence[Polygon],
    ) -> None:
        """Write a copy of one photo `(H, W, 3)`, and a line for each object's polygon."""
        height, width = picture.shape[:2]
        lines = []
        for instance, polygon in zip(objects, polygons, strict=True):
            corners = (polygon / (width, height)).ravel().tolist()
            lines.append(f"{instance.category} {' '.join(f'{value:.6f}' for value in corners)}\n")
        new_file(self._folder / "labels", f"{self._name(name)}.txt").write_text("".join(lines))
        write_jpeg(self.picture_path(name), picture, _YOLO_QUALITY)

    def picture_path(self, name: str) -> Path:
        """Where the copy of a photo goes."""
        return new_file(self._folder / "images", f"{self._name(name)}.jpg")

    def _name(self, name: str) -> str:
        # YOLO pairs a.txt with a.jpg. Only where a.png is there too does the name keep its suffix.
        is_unique = self._stems[_stem(name).casefold()] == 1
        *folders, file = (_stem(name) if is_unique else inside_path(name)).split("/")
        # Ultralytics finds a label by replacing the last folder that is called `images`.
        renamed = [f"_{part}" if re.fullmatch("_*images", part) else part for part in folders]
        return "/".join([*renamed, file])


def _stem(name: str) -> str:
    return str(PurePosixPath(inside_path(name)).with_suffix(""))
