"""Writing the slots' files: `masks/`, `objects.csv`, `slots.npy` and `instances.json`."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data import write_table
from unbraid.shared.discovery.exports._analysis import SlotResult
from unbraid.shared.discovery.exports._coco import CocoWriter
from unbraid.shared.discovery.exports._paths import new_file
from unbraid.shared.discovery.objects._instances import Instance
from unbraid.shared.discovery.objects._regions import cell_windows

SLOT_FILES = ("instances.json", "objects.csv", "slots.npy")

_COLUMNS = (
    *("image", "image_id", "slot", "area", "area_fraction", "centre_x", "centre_y"),
    *("left", "top", "width", "height", "score"),
)


class SlotWriter:
    """Fills `folder` with the slots of one photo after another. `finish` completes it."""

    def __init__(self, folder: Path, coco: CocoWriter) -> None:
        self._folder = folder
        self._coco = coco
        self._rows: list[list[object]] = []
        self._vectors: list[NDArray[np.float32]] = []

    def add(self, name: str, result: SlotResult) -> None:
        """Write one photo's mask, and list each slot that won a pixel."""
        labels = result.labels.contiguous().numpy()
        height, width = labels.shape
        _, png = cv2.imencode(".png", labels)
        new_file(self._folder / "masks", f"{name}.png").write_bytes(png.tobytes())
        self._vectors.append(result.slots.slots.float().numpy().copy())
        image_id = self._coco.add_image(name, height, width)
        for slot, soft_mask in enumerate(result.slots.masks.numpy()):
            mask = labels == slot
            if not mask.any():
                continue
            instance = Instance.of(mask)
            instance = instance._replace(score=_mean_attention(instance, soft_mask, labels.shape))
            self._coco.add_object(instance, instance.code(height, width), slot=slot)
            moments = cv2.moments(instance.mask.view(np.uint8))
            centre_x = instance.left + moments["m10"] / moments["m00"] + 0.5
            centre_y = instance.top + moments["m01"] / moments["m00"] + 0.5
            self._rows.append([
                *(name, image_id, slot, instance.area, round(instance.area / labels.size, 6)),
                *(round(centre_x, 2), round(centre_y, 2), *instance.box, round(instance.score, 4)),
            ])  # fmt: skip

    def finish(self) -> None:
        """Write the files that cover all photos."""
        self._coco.finish()
        np.save(self._folder / "slots.npy", np.stack(self._vectors))
        write_table(self._folder / "objects.csv", _COLUMNS, self._rows, quote_text=False)


def _mean_attention(
    instance: Instance, soft_mask: NDArray[np.float32], size: tuple[int, ...]
) -> float:
    """The mean of a slot's soft mask `(h, w)`, with each cell weighted by the share that it won."""
    rows, columns = instance.window
    down, across = (cell_windows(*pair).numpy() for pair in zip(size, soft_mask.shape, strict=True))
    won = down[:, rows] @ instance.mask.astype(np.float32) @ across[:, columns].T
    shares = won / np.outer(down.sum(1), across.sum(1))
    return float((soft_mask * shares).sum() / shares.sum())
