"""What is found in one photo, kept in the cache until its export is whole."""

import math
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.cache import writing_cache
from unbraid.shared.discovery._finder import Objects
from unbraid.shared.discovery.objects._instances import Instance
from unbraid.shared.discovery.objects._photo import Detection
from unbraid.shared.storage import atomic


class SlotResult(NamedTuple):
    """A photo's slots."""

    labels: Tensor
    """The slot of each pixel, uint8 `(H, W)`."""
    slots: Objects


@dataclass(frozen=True)
class Analysis:
    """All that an export needs of a model, for one photo."""

    detection: Detection
    vectors: NDArray[np.float32]
    """One for each object, `(n, C)`."""
    agreement: float | None
    """Of the objects with those of other tries, if the photo was judged."""
    slots: SlotResult | None

    def save(self, path: Path) -> None:
        """Keep it, so that a command that is killed can go on from here."""
        objects = self.detection.objects
        masks = [instance.mask.ravel() for instance in objects]
        arrays = {
            "boxes": np.array([instance.box for instance in objects]),
            "scores": np.array([instance.score for instance in objects]),
            "categories": np.array([instance.category for instance in objects]),
            "pixels": np.packbits(np.concatenate([np.zeros(0, bool), *masks])),
            "trust": np.array(self.detection.trust),
            "reason": np.array(self.detection.reason),
            "vectors": self.vectors,
        }
        if self.agreement is not None:
            arrays["agreement"] = np.array(self.agreement)
        if self.slots is not None:
            _, arrays["labels"] = cv2.imencode(".png", self.slots.labels.contiguous().numpy())
            arrays["masks"] = self.slots.slots.masks.numpy()
            arrays["slots"] = self.slots.slots.slots.numpy()
        with writing_cache(path.parent), atomic(path, durable=False) as scratch:
            np.savez(scratch, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: Path) -> "Analysis | None":
        """What `save` kept, if that is there and whole."""
        try:
            with np.load(path) as file:
                arrays = dict(file)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None
        pixels = np.unpackbits(arrays["pixels"]).view(bool)
        objects = []
        start = 0
        facts = (arrays[name].tolist() for name in ("boxes", "scores", "categories"))
        for (left, top, width, height), score, category in zip(*facts, strict=True):
            mask = pixels[start : start + width * height].reshape(height, width)
            objects.append(Instance(left, top, mask, score, category))
            start += math.prod(mask.shape)
        slots = None
        if "slots" in arrays:
            labels = torch.from_numpy(
                np.asarray(cv2.imdecode(arrays["labels"], cv2.IMREAD_UNCHANGED))
            )
            found = Objects(torch.from_numpy(arrays["masks"]), torch.from_numpy(arrays["slots"]))
            slots = SlotResult(labels, found)
        detection = Detection(objects, float(arrays["trust"]), str(arrays["reason"]))
        agreement = float(arrays["agreement"]) if "agreement" in arrays else None
        return cls(detection, arrays["vectors"], agreement, slots)
