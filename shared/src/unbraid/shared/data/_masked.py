"""Layouts that keep masks as image files: VOC, MOVi and CLEVR."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from unbraid.shared.data._files import check_annotations, list_files
from unbraid.shared.data._images import read_labels
from unbraid.shared.data._sets import ImageFiles, Truth
from unbraid.shared.errors import InputError, Limits

_VOC_OUTLINE = 255
_MOVI_PROPERTIES = {"category": "category", "image_positions": "position", "bboxes_3d": "box"}


class VocImages(ImageFiles):
    """The ids in one of `ImageSets/Segmentation`'s lists. Some have class masks only."""

    has_truth = True

    def __init__(self, root: Path, listing: Path, max_pixels: int = Limits.max_pixels) -> None:
        lines = (line.split() for line in listing.read_text("utf-8-sig").splitlines())
        names = [f"{Path(words[0]).name.removesuffix('.jpg')}.jpg" for words in lines if words]
        super().__init__(root / "JPEGImages", names, max_pixels)
        self.origin = str(listing)

    def truth(self, index: int) -> Truth:
        name = Path(self.names[index]).with_suffix(".png")
        paths = [self.root.parent / f"Segmentation{kind}" / name for kind in ("Object", "Class")]
        masks = [read_labels(p, max_pixels=self.max_pixels) if p.exists() else None for p in paths]
        outlines = [mask == _VOC_OUTLINE for mask in masks if mask is not None]
        if not outlines:
            raise InputError(f"{paths[0]} does not exist, and {self.origin} lists it.")
        instances, classes = (m if m is None else m.where(m != _VOC_OUTLINE, 0) for m in masks)
        return Truth(instances, classes, outlines[0])


class MoviImages(ImageFiles):
    """`<frame>.jpg` beside `<frame>_mask.png` and, optionally, `<frame>_instances.json`."""

    has_truth = True

    def __init__(self, root: Path, names: Sequence[str], limits: Limits) -> None:
        super().__init__(root, names, limits.max_pixels)
        self.max_annotation_mb = limits.max_annotation_mb

    def truth(self, index: int) -> Truth:
        stem = self.path(index).with_suffix("")
        instances = read_labels(f"{stem}_mask.png", max_pixels=self.max_pixels)
        known = self.properties(index)
        if short := [name for name, rows in known.items() if len(rows) < instances.max()]:
            raise InputError(f"{stem}_instances.json must give one {short[0]} per object.")
        if "category" not in known:
            return Truth(instances)
        return Truth(instances, torch.tensor([0, *(known["category"].astype(int) + 1)])[instances])

    def properties(self, index: int) -> dict[str, NDArray[Any]]:
        path = Path(f"{self.path(index).with_suffix('')}_instances.json")
        if not path.exists():
            return {}
        check_annotations(path, self.max_annotation_mb)
        try:
            entries = json.loads(path.read_bytes())
            given = {name: entries.get(key) for key, name in _MOVI_PROPERTIES.items()}
            return {n: np.array(list(rows), float) for n, rows in given.items() if rows is not None}
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{path} must give lists of numbers, by object: {error}.") from error

    def group(self, index: int) -> str:
        return self.names[index].rpartition("/")[0]


class ClevrImages(ImageFiles):
    """`CLEVR_image_<i>.png` with binary masks `CLEVR_mask_<i>_<k>.png`; k = 0 is the background."""

    def __init__(self, root: Path, max_pixels: int = Limits.max_pixels) -> None:
        files = list_files(root, {".png"})
        super().__init__(root, [f for f in files if f.startswith("CLEVR_image_")], max_pixels)
        self._labels: dict[str, list[int]] = defaultdict(list)
        for file in files:
            if found := re.fullmatch(r"CLEVR_mask_(\d+)_(\d+)\.png", file):
                self._labels[found[1]].append(int(found[2]))
        self.has_truth = bool(self._labels)

    def truth(self, index: int) -> Truth:
        scene = self.path(index).stem.removeprefix("CLEVR_image_")
        labels = self._labels[scene]
        masks = [
            read_labels(self.root / f"CLEVR_mask_{scene}_{k}.png", max_pixels=self.max_pixels)
            for k in labels
        ]
        if len({mask.shape for mask in masks}) != 1:
            raise InputError(f"{self.path(index)} needs CLEVR_mask_{scene}_*.png of one size.")
        return Truth(torch.tensor(labels)[torch.stack(masks).argmax(0)])
