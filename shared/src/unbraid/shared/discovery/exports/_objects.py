"""Writing `objects/`: the objects alone, for labelling tools and for search."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data import write_table
from unbraid.shared.discovery.exports._groups import group_vectors
from unbraid.shared.discovery.exports._runs import LabelRuns
from unbraid.shared.discovery.objects._parse import Segments
from unbraid.shared.report import CocoWriter, outlines, write_jpeg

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

    def add(self, name: str, photo: NDArray[np.uint8], segments: Segments) -> None:
        """Write the objects of one photo `(H, W, 3)`."""
        image, runs = self._coco.add_image(name, *photo.shape[:2]), LabelRuns(segments.labels)
        lines: list[str] = []
        kept: list[int] = []
        for segment in (number for number in runs.present if segments.objects[number]):
            left, top, width, height = box = runs.box(segment)
            inside = np.s_[top : top + height, left : left + width]
            shapes = [s + box[:2] for s in outlines(segments.labels.numpy()[inside] == segment)]
            score = round(float(segments.scores[segment]), 4)
            given = {"segmentation": [s.ravel().tolist() for s in shapes]} if self._polygons else {}
            self._coco.add_code(image, runs.code(segment), score=score, **given)
            crop, area = f"crops/{inside_path(name)}/{len(kept)}.jpg", runs.moments(segment)[0]
            write_jpeg(self._placed(crop), photo[inside], 92)
            self._rows.append([len(self._rows) + 1, name, image, score, 0, area, *box, crop])
            corners = (shapes[0] / photo.shape[1::-1]).ravel()
            lines.append(f"0 {' '.join(f'{value:.6f}' for value in corners)}\n")
            kept.append(segment)
        self._vectors.append(segments.vectors[kept].numpy())
        # YOLO pairs a.txt with a.jpg. Only where a.png is there too does the name keep its suffix.
        stem = _stem(name) if self._stems[_stem(name).casefold()] == 1 else inside_path(name)
        self._placed(f"yolo/{stem}.txt").write_text("".join(lines))

    def _placed(self, name: str) -> Path:
        (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def finish(self, seed: int) -> None:
        """Group the objects, and write their table and their vectors."""
        vectors = np.concatenate(self._vectors)
        np.save(self._folder / "vectors.npy", vectors)
        for row, group in zip(self._rows, group_vectors(vectors, seed).tolist(), strict=True):
            row[COLUMNS.index("group")] = group
        write_table(self._folder / "table.csv", COLUMNS, self._rows)


def _stem(name: str) -> str:
    return str(PurePosixPath(inside_path(name)).with_suffix(""))
