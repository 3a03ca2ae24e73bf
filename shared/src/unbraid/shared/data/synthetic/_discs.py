"""Two discs on a white ground (Lachapelle et al. 2023)."""

from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.config import choose
from unbraid.shared.data.images._sets import GroundTruthMasks, ImageSet

DiscLayout = Literal["scalar", "corner", "independent", "dependent"]

_RADIUS = 0.16  # as a share of the side
_INK = 1 - torch.tensor([[0.9, 0.2, 0.15], [0.1, 0.45, 0.9]])  # what each takes from the white


class Discs(ImageSet):
    """A red and a blue disc that never overlap. `centres` is `(count, 2, 2)`: x and y of each.

    Args:
        count: Of images.
        layout: `scalar` fixes both x, and has no image with both y over 0.5; `corner` has only
            those. `independent` puts both anywhere. In `dependent`, the first one's side of the
            diagonal sets the second one's quarter.
        size: Pixels a side. Edges are smoothed, so a small image still shows a small move.
        seed: Sets the centres.
    """

    has_truth = True

    def __init__(self, count: int, layout: DiscLayout, *, size: int = 64, seed: int = 0) -> None:
        layouts = {
            "scalar": _scalar,
            "corner": _corner,
            "independent": _independent,
            "dependent": _dependent,
        }
        place = choose("layout", layout, layouts)
        random = np.random.default_rng(seed)
        centres = np.empty((0, 2, 2))
        while len(centres) < count:
            drawn = place(random.uniform(0.1, 0.9, (count, 2, 2)))
            apart = np.linalg.norm(drawn[:, 0] - drawn[:, 1], axis=1) >= 2 * _RADIUS
            centres = np.concatenate([centres, drawn[apart]])
        self.centres = torch.from_numpy(centres[:count]).float()
        self.size = size
        self.origin = f"generated discs ({layout})"

    def __len__(self) -> int:
        return len(self.centres)

    def _cover(self, centres: Tensor) -> Tensor:
        """How much of each pixel each disc covers, `(..., 2, size, size)`."""
        line = (torch.arange(self.size) + 0.5) / self.size
        x, y = (line - centres[..., None]).unbind(-2)
        distance = torch.hypot(x[..., None, :], y[..., None])
        return ((_RADIUS - distance) * self.size + 0.5).clamp(0, 1)

    def render(self, centres: Tensor) -> Tensor:
        """Draw the discs at any places.

        Args:
            centres: x and y of both discs in 0..1, `(..., 2, 2)`.

        Returns:
            `(..., 3, size, size)` in 0..1.
        """
        return (1 - torch.einsum("...khw,kc->...chw", self._cover(centres), _INK)).clamp_min(0)

    def pixels(self, index: int) -> Tensor:
        return self.render(self.centres[index])

    def truth(self, index: int) -> GroundTruthMasks:
        inside = self._cover(self.centres[index]) > 0.5
        return GroundTruthMasks(torch.where(inside[1], 2, inside[0].long()))

    def properties(self, index: int) -> dict[str, NDArray[Any]]:
        return dict(zip("xy", self.centres[index].numpy().T, strict=True))


def _lower_half(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """From U(0.1, 0.9) to U(0.1, 0.5)."""
    return (values + 0.1) / 2


def _independent(centres: NDArray[np.float64]) -> NDArray[np.float64]:
    return centres


def _scalar(centres: NDArray[np.float64]) -> NDArray[np.float64]:
    centres[..., 0] = 0.25, 0.75
    centres[:, 1, 1] = np.where(
        centres[:, 0, 1] < 0.5, centres[:, 1, 1], _lower_half(centres[:, 1, 1])
    )
    return centres


def _corner(centres: NDArray[np.float64]) -> NDArray[np.float64]:
    centres[..., 0], centres[..., 1] = (0.25, 0.75), _lower_half(centres[..., 1]) + 0.4
    return centres


def _dependent(centres: NDArray[np.float64]) -> NDArray[np.float64]:
    beyond = centres[:, 0].sum(1, keepdims=True) >= 1
    centres[:, 1] = _lower_half(centres[:, 1]) + np.where(beyond, (0, 0.4), (0.4, 0))
    return centres
