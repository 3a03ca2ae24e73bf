"""Files for other programs to read."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from torch import Tensor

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
    path.write_bytes(cv2.imencode(".png", labels.byte().cpu().numpy())[1].data)
