"""MOVi: folders of frames, each beside its mask."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from unbraid.shared.data._files import check_annotations
from unbraid.shared.data.images._image_files import ImageFiles
from unbraid.shared.data.images._sets import GroundTruthMasks, ImageSet
from unbraid.shared.data.images.labels._images import read_labels
from unbraid.shared.data.images.layouts._folder import open_folder
from unbraid.shared.data.images.layouts._layout import Layout, Request
from unbraid.shared.errors import InputError

_PROPERTIES = {"category": "category", "image_positions": "position", "bboxes_3d": "box"}


class MoviImages(ImageFiles):
    """`<frame>.jpg` beside `<frame>_mask.png` and, optionally, `<frame>_instances.json`."""

    has_truth = True

    def truth(self, index: int) -> GroundTruthMasks:
        stem = self.path(index).with_suffix("")
        instances = read_labels(f"{stem}_mask.png", limits=self.limits)
        known = self.properties(index)
        if short := [name for name, rows in known.items() if len(rows) < instances.max()]:
            raise InputError(f"{stem}_instances.json must give one {short[0]} per object.")
        if "category" not in known:
            return GroundTruthMasks(instances)
        class_of_label = torch.tensor([0, *(known["category"].astype(int) + 1)])
        return GroundTruthMasks(instances, class_of_label[instances])

    def properties(self, index: int) -> dict[str, NDArray[Any]]:
        path = Path(f"{self.path(index).with_suffix('')}_instances.json")
        if not path.exists():
            return {}
        check_annotations(path, self.limits)
        try:
            entries = json.loads(path.read_bytes())
            given = {name: entries.get(key) for key, name in _PROPERTIES.items()}
            return {n: np.array(list(rows), float) for n, rows in given.items() if rows is not None}
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{path} must give lists of numbers, by object: {error}.") from error

    def group(self, index: int) -> str:
        return self.names[index].rpartition("/")[0]


class Movi(Layout):
    description = "MOVi (<frame>.jpg with <frame>_mask.png)"

    def open(self, path: Path, request: Request) -> ImageSet | None:
        if not is_movi(path):
            return None
        return MoviImages(path, open_folder(path, request).names, request.limits)


def is_movi(path: Path) -> bool:
    """Whether `_mask.png` files are MOVi's, which number the objects as its other files do."""
    masks = (mask for depth in range(4) for mask in path.glob("*/" * depth + "[!.]*_mask.png"))
    mask = next(masks, None)
    if mask is None:
        return False
    frame = mask.name.removesuffix("_mask.png")
    if mask.with_name(f"{frame}_instances.json").exists():
        return True
    in_numbered_video = frame.isdecimal() and mask.parent.name.isdecimal()
    return in_numbered_video and any(mask.parent.glob(f"{frame}.*"))
