"""Files for other programs to read."""

import functools
import json
import math
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np
from PIL import Image
from torch import Tensor

from unbraid.shared.errors import require
from unbraid.shared.processes import on_main
from unbraid.shared.storage import atomic


@on_main
def write_json(path: Path, value: Any) -> None:
    """Write strict JSON, in which NaN becomes null."""

    def strict(item: Any) -> Any:
        if isinstance(item, Mapping):
            return {key: strict(entry) for key, entry in item.items()}
        if isinstance(item, list | tuple):
            return [strict(entry) for entry in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    with atomic(path) as scratch:
        scratch.write_text(json.dumps(strict(value), indent=2) + "\n")


@on_main
def write_arrays(path: Path, **arrays: Any) -> None:
    """Write a compressed .npz file."""
    with atomic(path) as scratch:
        np.savez_compressed(scratch, **arrays)


def write_mask(path: Path, labels: Tensor) -> None:
    """Write labels `(H, W)` in 0..255 as a grey PNG whose values are the labels."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(labels.byte().cpu().numpy()).save(path, "png")


class CocoWriter:
    """Streams a COCO instances file with one category. It appears when the `with` block ends."""

    def __init__(self, path: Path) -> None:
        self._path, self._masks = path, require("pycocotools.mask", "coco")
        self._counts = {"images": 0, "annotations": 0}

    def __enter__(self) -> Self:
        spool = functools.partial(tempfile.TemporaryFile, "w+", dir=self._path.parent)
        self._spools = {key: spool() for key in self._counts}
        return self

    def _add(self, key: str, entry: Mapping[str, Any]) -> int:
        self._counts[key] += 1
        separator = "," if self._counts[key] > 1 else ""
        self._spools[key].write(f"{separator}\n{json.dumps({'id': self._counts[key], **entry})}")
        return self._counts[key]

    def add_image(self, name: str, height: int, width: int) -> int:
        """List an image, and return its id. Ids count from 1."""
        return self._add("images", {"file_name": name, "height": height, "width": width})

    def add_object(self, image: int, mask: Tensor, **fields: Any) -> list[int]:
        """List a boolean mask `(H, W)`, and return its box as left, top, width and height."""
        code = self._masks.encode(np.asfortranarray(mask.cpu().numpy(), np.uint8))
        box = [int(side) for side in self._masks.toBbox(code)]
        entry = {
            "image_id": image,
            "category_id": 1,
            "iscrowd": 0,
            "area": int(self._masks.area(code)),
            "bbox": box,
            "segmentation": {"size": code["size"], "counts": code["counts"].decode()},
        }
        self._add("annotations", entry | fields)
        return box

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        with self._spools["images"], self._spools["annotations"]:
            if kind is not None:
                return
            with atomic(self._path) as scratch, scratch.open("w") as file:
                file.write(
                    '{"info": {}, "licenses": [], "categories": [{"id": 1, "name": "object"}]'
                )
                for key, spool in self._spools.items():
                    file.write(f',\n"{key}": [')
                    spool.seek(0)
                    shutil.copyfileobj(spool, file)
                    file.write("]")
                file.write("}\n")
