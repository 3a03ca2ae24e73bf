"""CLEVR, with a binary mask for each object."""

import re
from collections import defaultdict
from pathlib import Path

import torch

from unbraid.shared.data._files import list_files
from unbraid.shared.data.images._image_files import ImageFiles
from unbraid.shared.data.images._reading import IMAGE_SUFFIXES
from unbraid.shared.data.images._sets import GroundTruthMasks, ImageSet
from unbraid.shared.data.images.labels._images import read_labels
from unbraid.shared.data.images.layouts._layout import Layout, Request
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits


class ClevrImages(ImageFiles):
    """`CLEVR_image_<i>.png` with binary masks `CLEVR_mask_<i>_<k>.png`; k = 0 is the background."""

    def __init__(self, root: Path, limits: Limits = USUAL_LIMITS) -> None:
        files = list_files(root, {".png"})
        super().__init__(root, [f for f in files if f.startswith("CLEVR_image_")], limits)
        self._labels: dict[str, list[int]] = defaultdict(list)
        for file in files:
            if found := re.fullmatch(r"CLEVR_mask_(\d+)_(\d+)\.png", file):
                self._labels[found[1]].append(int(found[2]))
        self.has_truth = bool(self._labels)

    def truth(self, index: int) -> GroundTruthMasks:
        scene = self.path(index).stem.removeprefix("CLEVR_image_")
        labels = self._labels[scene]
        masks = [
            read_labels(self.root / f"CLEVR_mask_{scene}_{k}.png", limits=self.limits)
            for k in labels
        ]
        if len({mask.shape for mask in masks}) != 1:
            raise InputError(f"{self.path(index)} needs CLEVR_mask_{scene}_*.png of one size.")
        return GroundTruthMasks(torch.tensor(labels)[torch.stack(masks).argmax(0)])


class Clevr(Layout):
    description = "CLEVR (CLEVR_image_<i>.png)"

    def open(self, path: Path, request: Request) -> ImageSet | None:
        names = list_files(path, IMAGE_SUFFIXES) if any(path.glob("CLEVR_image_*.png")) else []
        found = names and all(name.startswith("CLEVR_") for name in names)
        return ClevrImages(path, request.limits) if found else None
