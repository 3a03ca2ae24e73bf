"""Writing `objects/`: the objects alone, for labelling tools and for search."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data import write_table
from unbraid.shared.discovery.exports._analysis import Analysis
from unbraid.shared.discovery.exports._groups import group_vectors
from unbraid.shared.report import CocoWriter, outlines, write_jpeg

COLUMNS = (
    *("id", "image", "image_id", "score", "group", "area"),
    *("left", "top", "width", "height", "crop", "class"),
)
_COUNTS = ("image", "group", "class", "count", "area", "median_area", "min_area", "max_area")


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
        classes: The names of the objects' categories, if they have any.
    """

    def __init__(
        self,
        folder: Path,
        names: Sequence[str],
        info: dict[str, Any],
        polygons: bool,
        classes: Sequence[str],
    ) -> None:
        super().__init__()
        folder.mkdir()
        self._folder, self._polygons = folder, polygons
        self._classes, self._trust = [*classes] or ["object"], dict[str, float]()
        self._coco = CocoWriter(folder / "coco.json", info, self._classes)
        self._stems = Counter(_stem(name).casefold() for name in names)
        self._rows: list[list[Any]] = []
        self._vectors: list[np.typing.NDArray[np.float32]] = []

    def __enter__(self) -> Self:
        self.enter_context(self._coco)
        return self

    def add(self, name: str, photo: NDArray[np.uint8], analysis: Analysis) -> None:
        """Write the objects of one photo `(H, W, 3)`."""
        image, lines = self._coco.add_image(name, *photo.shape[:2]), []
        for number, one in enumerate(analysis.objects):
            shapes, score = [s + one.box[:2] for s in outlines(one.mask)], round(one.score, 4)
            given = {"segmentation": [s.ravel().tolist() for s in shapes]} if self._polygons else {}
            code = one.code(*photo.shape[:2])
            self._coco.add_code(image, code, score=score, category_id=one.category + 1, **given)
            crop, kind = f"crops/{inside_path(name)}/{number}.jpg", self._classes[one.category]
            write_jpeg(self._placed(crop), photo[one.window], 92)
            number = len(self._rows) + 1
            self._rows.append([number, name, image, score, 0, one.area, *one.box, crop, kind])
            corners = (_joined(shapes) / photo.shape[1::-1]).ravel()
            lines.append(f"{one.category} {' '.join(f'{value:.6f}' for value in corners)}\n")
        self._vectors.append(analysis.vectors.numpy())
        self._trust[name] = round(analysis.trust, 3)
        # YOLO pairs a.txt with a.jpg. Only where a.png is there too does the name keep its suffix.
        stem = _stem(name) if self._stems[_stem(name).casefold()] == 1 else inside_path(name)
        self._placed(f"yolo/{stem}.txt").write_text("".join(lines))
        write_jpeg(self._placed(f"yolo/{stem}.jpg"), photo, 95)

    def _placed(self, name: str) -> Path:
        (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        return path

    def finish(self, seed: int) -> None:
        """Group the objects, and write their tables and their vectors."""
        vectors = np.concatenate(self._vectors)
        np.save(self._folder / "vectors.npy", vectors)
        for row, group in zip(self._rows, group_vectors(vectors, seed).tolist(), strict=True):
            row[COLUMNS.index("group")] = group
        write_table(self._folder / "table.csv", COLUMNS, self._rows)
        areas: dict[str, dict[tuple[int, str], list[int]]] = {name: {} for name in self._trust}
        for one in (dict(zip(COLUMNS, row, strict=True)) for row in self._rows):
            areas[one["image"]].setdefault((one["group"], one["class"]), []).append(one["area"])
        counts = (
            [name, *kind, len(own), sum(own), float(np.median(own)), min(own), max(own)]
            for name, kinds in areas.items()
            for kind, own in sorted(kinds.items())
        )
        write_table(self._folder / "counts.csv", _COUNTS, counts)
        photos = ([n, sum(map(len, areas[n].values())), trust] for n, trust in self._trust.items())
        write_table(self._folder / "photos.csv", ("image", "objects", "trust"), photos)
        names = json.dumps(self._classes, ensure_ascii=False)  # which is YAML too
        settings = f"train: .\nval: .\nnc: {len(self._classes)}\nnames: {names}\n"
        self._placed("yolo/data.yaml").write_text(settings, "utf-8")


def _joined(shapes: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """One polygon, which goes to each further part and back along a line of no width."""
    whole = shapes[0]
    for part in shapes[1:]:
        gaps = np.square(whole[:, None] - part).sum(-1)
        leave, enter = np.unravel_index(gaps.argmin(), gaps.shape)
        whole = np.vstack([whole[: leave + 1], part[enter:], part[: enter + 1], whole[leave:]])
    return whole


def _stem(name: str) -> str:
    return str(PurePosixPath(inside_path(name)).with_suffix(""))
