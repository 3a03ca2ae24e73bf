"""Red digits that grow, turn and change hue."""

import copy
import hashlib
import math
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unbraid.shared.data.images._arrays import as_array
from unbraid.shared.data.synthetic._motions import Clips, KnownMotions

# What one step at speed 1 adds, as in the paper.
_GROWTH = 0.1  # of the first size
_TURN = 20.0  # degrees
_HUE = 20.0  # degrees


class MovingDigits(KnownMotions):
    """Each step adds 10% of scale, 20° of anticlockwise turn or 20° of hue, times its speed.

    Args:
        images: uint8 `(N, H, W)`, light on black.
        origin: What to call them in messages.
        jitter: The spread of a random shear and stretch of every other clip's digit, and twice
            that of its shift. It makes a few digits go further in training.
    """

    motions = ("scale", "rotation", "hue")
    varies_speed = True

    def __init__(self, images: Any, origin: str = "digits", jitter: float = 0.0) -> None:
        self.images = torch.from_numpy(as_array(images))
        self.origin = origin
        self.jitter = jitter
        self.fingerprint = hashlib.sha256(self.images.numpy().tobytes()).hexdigest()

    @classmethod
    def bundled(cls, jitter: float = 0.0) -> Self:
        """scikit-learn's 1,797 digits of 8 px (UCI; Alpaydin and Kaynak), redrawn like MNIST's.

        Args:
            jitter: As for the constructor.

        Returns:
            A generator of them, at 28 px.
        """
        from sklearn.datasets import load_digits

        small = torch.from_numpy(load_digits().images).float()[:, None] / 16
        large = functional.interpolate(small, (18, 18), mode="bicubic")[:, 0]
        ink = functional.pad((2.5 * (large - 0.4)).clamp(0, 1), (5, 5, 5, 5))
        return cls((ink * 255).byte(), "scikit-learn's digits", jitter)

    def __len__(self) -> int:
        return len(self.images)

    def split(self, share: float) -> tuple[Self, Self]:
        cut = len(self) - math.ceil(share * len(self))
        used = copy.copy(self)
        held_out = copy.copy(self)
        used.images = self.images[:cut]
        held_out.images = self.images[cut:]
        held_out.jitter = 0.0
        return used, held_out

    def _move(self, spikes: Tensor, speeds: Tensor, size: int, rng: np.random.Generator) -> Clips:
        chosen = torch.from_numpy(rng.integers(len(self), size=len(spikes)))
        noise = self.jitter * torch.from_numpy(rng.standard_normal((len(spikes), 2, 3), np.float32))
        noise[..., 2] /= 2
        noise[::2] = 0
        frames = self.render(chosen, spikes * speeds, size, torch.eye(2, 3) + noise)
        return Clips(frames, spikes, speeds)

    def render(
        self, chosen: Tensor, moves: Tensor, size: int, pose: Tensor | None = None
    ) -> Tensor:
        """Draw digits under given moves.

        Each frame is drawn from the original, so that blur does not build up. That is enlarged
        first, or an unmoved frame would be the sharpest, and the first step would look like growth.

        Args:
            chosen: The numbers of the digits, `(B,)`.
            moves: The speed of each motion at each step, `(B, T, 3)`.
            size: Pixels a side.
            pose: An affine map of each original, `(B, 2, 3)`.

        Returns:
            `(B, T + 1, 3, size, size)` in 0..1.
        """
        growth, turn, hue = functional.pad(moves.cumsum(1), (0, 0, 1, 0)).unbind(-1)
        angle = turn * math.radians(_TURN)
        scale = 1 + growth * _GROWTH
        cos = angle.cos() / scale
        sin = angle.sin() / scale
        back = torch.stack([cos, sin, -sin, cos], -1).unflatten(-1, (2, 2))
        line = (2 * torch.arange(size) + 1) / size - 1
        places = torch.stack(torch.meshgrid(line, line, indexing="xy"), -1).flatten(0, 1)
        if pose is None:
            grid = places @ back
        else:
            grid = places @ (back @ pose[:, None, :, :2].mT) + pose[:, None, None, :, 2]
        fine = functional.interpolate(self.images[chosen, None] / 255, None, 2, "bicubic")
        ink = functional.grid_sample(fine, grid, align_corners=False).clamp_(0, 1)
        sector = (torch.tensor([5.0, 3.0, 1.0]) + hue[..., None] * _HUE / 60) % 6
        colour = 1 - torch.minimum(sector, 4 - sector).clamp(0, 1)
        return ink.view(len(moves), -1, 1, size, size) * colour[..., None, None]
