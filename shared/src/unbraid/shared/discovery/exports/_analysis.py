"""What is found in one photo, kept in the cache until its export is whole."""

import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from unbraid.shared.cache import writing_cache
from unbraid.shared.discovery._finder import Objects
from unbraid.shared.discovery.objects._instances import Instance
from unbraid.shared.discovery.objects._parse import Parse
from unbraid.shared.discovery.scoring._stability import Verdict
from unbraid.shared.storage import atomic


class Analysis(NamedTuple):
    """All that an export needs of a model."""

    labels: Tensor
    """The slot of each pixel, `(H, W)`."""
    slots: Objects
    objects: list[Instance]
    vectors: Tensor
    """One for each object, `(n, C)`."""
    trust: float
    verdict: Verdict | None

    @classmethod
    def of(cls, parse: Parse, verdict: Verdict | None) -> "Analysis":
        """Do the work."""
        objects = parse.objects
        return cls(parse.labels, parse.found, objects, parse.vectors(objects), parse.trust, verdict)

    def save(self, path: Path) -> None:
        """Keep it, so that a command that is killed can go on from here."""
        masks = [one.mask.ravel() for one in self.objects]
        arrays: dict[str, Any] = {
            "labels": cv2.imencode(".png", self.labels.contiguous().numpy())[1],
            "facts": [(*one.box, one.score, one.category) for one in self.objects],
            "pixels": np.packbits(np.concatenate([np.zeros(0, bool), *masks])),
            "vectors": self.vectors,
            "trust": self.trust,
        }
        if self.verdict is not None:
            pictures = np.stack(
                [np.asarray(picture.convert("RGB")) for picture in self.verdict.pictures]
            )
            arrays |= {"verdict": self.verdict[1:4], "pictures": pictures}
        with writing_cache(path.parent), atomic(path, durable=False) as scratch:
            np.savez(scratch, **arrays, **self.slots._asdict())

    @classmethod
    def load(cls, path: Path, name: str) -> "Analysis | None":
        """What `save` kept of the photo of this `name`, if that is whole."""
        try:
            with np.load(path) as file:
                kept = dict(file)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):
            return None
        pixels, objects = np.unpackbits(kept["pixels"]).view(bool), []
        for *box, score, category in kept["facts"].tolist():
            left, top, width, height = map(int, box)
            mask, pixels = np.split(pixels, [width * height])
            objects.append(Instance(left, top, mask.reshape(height, width), score, int(category)))
        verdict = None
        if "verdict" in kept:
            flip, seed, trust = kept["verdict"].tolist()
            verdict = Verdict(name, flip, seed, trust, [*map(Image.fromarray, kept["pictures"])])
        labels = torch.from_numpy(cv2.imdecode(kept["labels"], cv2.IMREAD_UNCHANGED))
        masks, slots, vectors = (torch.from_numpy(kept[n]) for n in ("masks", "slots", "vectors"))
        return cls(labels, Objects(masks, slots), objects, vectors, float(kept["trust"]), verdict)
