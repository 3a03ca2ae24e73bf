"""Files for other programs to read."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from unbraid.shared.processes import on_main
from unbraid.shared.storage import atomic


@on_main
def write_json(path: Path, value: object) -> None:
    """Write strict JSON, in which NaN becomes null."""

    def strict(item: object) -> object:
        if isinstance(item, Mapping):
            return {key: strict(entry) for key, entry in item.items()}
        if isinstance(item, list | tuple):
            return [strict(entry) for entry in item]
        return None if isinstance(item, float) and not math.isfinite(item) else item

    with atomic(path) as scratch:
        scratch.write_text(json.dumps(strict(value), indent=2) + "\n")


@on_main
def write_arrays(path: Path, **arrays: ArrayLike) -> None:
    """Write a compressed .npz file."""
    with atomic(path) as scratch:
        np.savez_compressed(scratch, allow_pickle=False, **arrays)
