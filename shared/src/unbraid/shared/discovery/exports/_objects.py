"""Writing `objects/` and `overlays/`: each object's outline, picture and measurements."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data import write_table
from unbraid.shared.discovery._settings import ExportSettings
from unbraid.shared.discovery.exports._analysis import Analysis
from unbraid.shared.discovery.exports._coco import CocoWriter, joined, outlines
from unbraid.shared.discovery.exports._formats import YoloWriter, write_label_tiff, write_rois
from unbraid.shared.discovery.exports._groups import group_vectors
from unbraid.shared.discovery.exports._measures import measure, pixel_size_of, rounded
from unbraid.shared.discovery.exports._paths import inside_path, new_file
from unbraid.shared.discovery.objects._instances import painted
from unbraid.shared.discovery.objects._photo import Photo
from unbraid.shared.discovery.scoring._trust import Verdict
from unbraid.shared.report import write_jpeg

_FIRST_COLUMNS = (
    *("id", "image", "image_id", "score", "group", "area"),
    *("left", "top", "width", "height", "crop", "class", "label"),
)
_SHAPE_COLUMNS = (
    *("centre_x", "centre_y", "perimeter", "major_axis", "minor_axis"),
    *("circularity", "touches_edge"),
)
_COUNT_COLUMNS = ("image", "group", "class", "count", "area", "median_area", "min_area", "max_area")
_SCALED_COUNT_COLUMNS = ("area_um2", "median_area_um2")
_PHOTO_COLUMNS = ("image", "objects", "trust", "flagged", "reason", "pixel_size_um")
_JPEG_QUALITY = 90


@dataclass(frozen=True)
class WrittenPhoto:
    """What the tables and the report need of a photo whose own files have been written."""

    verdict: Verdict
    pixel_size: float | None
    """In micrometres. For oblong pixels, it is the side of a square of the same area."""
    copy: Path
    overlay: Path


class ObjectWriter:
    """Fills an export with the objects of one photo after another. `finish` completes it.

    Args:
        folder: The export's folder.
        coco: The writer of `objects/coco.json`.
        names: Of all the photos.
        classes: The names of the objects' categories.
        settings: What to write.

    Attributes:
        photos: Those that have been added.
    """

    def __init__(
        self,
        folder: Path,
        coco: CocoWriter,
        names: Sequence[str],
        classes: Sequence[str],
        settings: ExportSettings,
    ) -> None:
        self.photos: list[WrittenPhoto] = []
        self._overlays = folder / "overlays"
        self._folder = folder / "objects"
        self._coco = coco
        self._yolo = YoloWriter(self._folder / "yolo", names, classes)
        self._classes = classes
        self._settings = settings
        self._rows: list[dict[str, object]] = []
        self._areas: list[int] = []
        self._vectors: list[NDArray[np.float32]] = []

    def add(self, name: str, photo: Photo, analysis: Analysis) -> None:
        """Write the objects of a photo, which the tables call `name`."""
        objects = analysis.detection.objects
        pixel_size = pixel_size_of(photo, self._settings)
        image_id = self._coco.add_image(name, *photo.size)
        polygons = []
        for number, instance in enumerate(objects):
            parts = outlines(instance)
            polygons.append(joined(parts))
            if self._settings.polygons:
                object_id = self._coco.add_object(
                    instance, [part.ravel().tolist() for part in parts]
                )
            else:
                object_id = self._coco.add_object(instance, instance.code(*photo.size))
            crop = f"crops/{inside_path(name)}/{number}.jpg"
            write_jpeg(new_file(self._folder, crop), photo.picture[instance.window], _JPEG_QUALITY)
            first = (
                *(object_id, name, image_id, round(instance.score, 4), 0, instance.area),
                *(*instance.box, crop, self._classes[instance.category], number + 1),
            )
            row: dict[str, object] = dict(zip(_FIRST_COLUMNS, first, strict=True))
            self._rows.append(row | measure(instance, photo.raw, pixel_size))
            self._areas.append(instance.area)
        self._vectors.append(analysis.vectors)

        label_file = new_file(self._folder / "labels", f"{name}.tif")
        write_label_tiff(label_file, objects, photo.size, pixel_size)
        if objects:  # ImageJ refuses an empty set
            write_rois(new_file(self._folder / "rois", f"{name}.zip"), polygons)
        self._yolo.add(name, photo.picture, objects, polygons)
        overlay = new_file(self._overlays, f"{photo.name}.jpg")
        write_jpeg(overlay, painted(photo.picture, objects), _JPEG_QUALITY)

        verdict = Verdict.of(name, analysis.detection, analysis.agreement)
        side = None if pixel_size is None else float(np.sqrt(np.prod(pixel_size)))
        self.photos.append(WrittenPhoto(verdict, side, self._yolo.picture_path(name), overlay))

    def finish(self) -> None:
        """Group the objects, and write the files that cover all photos."""
        self._coco.finish()
        vectors = np.concatenate(self._vectors)
        np.save(self._folder / "vectors.npy", vectors)
        for row, group in zip(self._rows, group_vectors(vectors).tolist(), strict=True):
            row["group"] = group
        # Photos may differ in their channels, and in whether they have a scale.
        measured = (name for row in self._rows for name in row)
        columns = list(dict.fromkeys([*_FIRST_COLUMNS, *_SHAPE_COLUMNS, *measured]))
        cells = ([row.get(name) for name in columns] for row in self._rows)
        write_table(self._folder / "table.csv", columns, cells)
        self._write_counts()
        write_table(self._folder / "photos.csv", _PHOTO_COLUMNS, map(_photo_row, self.photos))

    def _write_counts(self) -> None:
        """The number and the areas of the objects of each photo, group and class."""
        areas = defaultdict(list)
        for row, area in zip(self._rows, self._areas, strict=True):
            areas[row["image_id"], row["image"], row["group"], row["class"]].append(area)
        pixel_sizes = {photo.verdict.name: photo.pixel_size for photo in self.photos}
        has_scale = any(pixel_sizes.values())
        rows = []
        for (_, image, group, category), own in sorted(areas.items()):
            median = float(np.median(own))
            cells = [image, group, category, len(own), sum(own), median, min(own), max(own)]
            if has_scale:
                side = pixel_sizes[str(image)]
                cells += [side and rounded(area * side**2) for area in (sum(own), median)]
            rows.append(cells)
        columns = _COUNT_COLUMNS + _SCALED_COUNT_COLUMNS if has_scale else _COUNT_COLUMNS
        write_table(self._folder / "counts.csv", columns, rows)


def _photo_row(photo: WrittenPhoto) -> list[object]:
    verdict = photo.verdict
    trust = round(verdict.trust, 3)
    return [
        verdict.name,
        verdict.count,
        trust,
        int(verdict.flagged),
        verdict.reason,
        photo.pixel_size,
    ]
