"""The number of objects in `psa sample`.

Run `python benchmarks/generated/samples.py RUN`, after `psa demo`.

An object is a connected patch of one of the scenes' colours, of eight pixels or more. Two of one
colour that touch count as one, in the data too.
"""

import sys

import numpy as np
import torch
from scipy import ndimage

from unbraid import psa
from unbraid.shared.data import Scenes


def count(picture: torch.Tensor) -> int:
    """The objects in `(3, H, W)`."""
    pixels = 255 * picture.movedim(0, -1).numpy()
    paints = np.vstack([np.median(pixels, (0, 1)), Scenes.COLOURS])
    nearest = np.square(pixels[:, :, None] - paints).sum(-1).argmin(-1)
    patches = (ndimage.label(nearest == paint)[0] for paint in range(1, len(paints)))
    return sum(int((np.bincount(patch.ravel())[1:] >= 8).sum()) for patch in patches)


if __name__ == "__main__":
    model, scenes = psa.load(sys.argv[1]), Scenes(200, seed=1000)
    print(f"true: {np.mean([len(scenes.scene(index).factors) for index in range(200)]):.2f}")
    rows = {"sample": model.sample(200), "--independent": model.sample(200, independent=True)}
    for name, pictures in {"the data": scenes, **rows}.items():
        counts = np.array([count(pictures[index]) for index in range(200)])
        print(f"{name}: {counts.mean():.2f}, and {np.mean(counts == 0):.0%} are empty")
