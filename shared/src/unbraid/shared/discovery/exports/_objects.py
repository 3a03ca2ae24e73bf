"""Writing `objects/`: the objects alone, for labelling tools and for search."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np
from PIL import Image

from unbraid.shared.discovery.exports._groups import group_vectors
from unbraid.shared.discovery.objects._parse import Segments
from unbraid.shared.report import CocoWriter, outlines, write_table

COLUMNS = (
    *("id", "image", "image_id", "score", "group", "area"),
    *("left", "top", "width", "height", "crop"),
)


def inside_path(name: str) -> str:
    """A name that stays in its folder. A COCO file may give absolute ones, or ones that climb."""
    return "/".join("__" if p == ".." else p for p in PurePosixPath(name).parts).lstrip("/")


class ObjectWriter(ExitStack):
    """Fills `folder` with the objects of one photo after another. `finish` completes it.

    Args:
        folder: It is created.
        names: Of all the photos.
        info: For the COCO file.
        polygons: Give COCO polygons, and not run lengths.
    """

    def __init__(
        self, folder: Path, names: Sequence[str], info: dict[str, Any], polygons: bool
    ) -> None:
        super().__init__()
        folder.mkdir()
        self._folder, self._polygons = folder, polygons
        self._coco = CocoWriter(folder / "coco.json", info)
        self._stems = Counter(_stem(name).casefold() for name in names)
        self._rows: list[list[Any]] = []
        self._vectors: list[np.typing.NDArray[np.float32]] = []

    def __enter__(self) -> Self:
        self.enter_context(self._coco)
        return self

    def add(self, name: str, photo: Image.Image, segments: Segments) -> None:
        """Write one photo's objects."""
        image, lines = self._coco.add_image(name, photo.height, photo.width), []
        kept: list[int] = []
        for segment in segments.objects.nonzero()[:, 0].tolist():
            mask = segments.labels == segment
            if not (shapes := outlines(mask.numpy()) if mask.any() else []):
                continue
            score = round(float(segments.scores[segment]), 4)
            given = {"segmentation": [s.ravel().tolist() for s in shapes]} if self._polygons else {}
            left, top, width, height = box = self._coco.add_object(
                image, mask, score=score, **given
            )
            crop = f"crops/{inside_path(name)}/{len(kept)}.jpg"
            self._made(crop, photo.crop((left, top, left + width, top + height)))
            area = np.count_nonzero(mask.numpy())
            self._rows.append([len(self._rows) + 1, name, image, score, 0, int(area), *box, crop])
            corners = (shapes[0] / photo.size).ravel()
            lines.append(f"0 {' '.join(f'{value:.6f}' for value in corners)}\n")
            kept.append(segment)
        self._vectors.append(segments.vectors[kept].numpy())
        # YOLO pairs a.txt with a.jpg. Only where a.png is there too does the name keep its suffix.
        stem = _stem(name) if self._stems[_stem(name).casefold()] == 1 else inside_path(name)
        self._made(f"yolo/{stem}.txt", "".join(lines))

    def _made(self, name: str, content: Image.Image | str) -> None:
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        else:
            content.save(path, quality=92)

    def finish(self, seed: int) -> None:
        """Group the objects, and write their table and their vectors."""
        vectors = np.concatenate(self._vectors)
        np.save(self._folder / "vectors.npy", vectors)
        for row, group in zip(self._rows, group_vectors(vectors, seed).tolist(), strict=True):
            row[COLUMNS.index("group")] = group
        write_table(self._folder / "table.csv", COLUMNS, self._rows)


def _stem(name: str) -> str:
    return str(PurePosixPath(inside_path(name)).with_suffix(""))
