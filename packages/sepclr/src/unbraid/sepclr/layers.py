"""The two encoders of SepCLR, which share no weights, with plain arguments."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.shared.encoders import Mlp

__all__ = ["Branch", "TwoSpaces"]

_GRID = {4: 32, 5: 14}  # images and volumes are averaged onto at most this many cells a side
_FROZEN_CHANNELS = 8  # more than this are frozen features, which are averaged whole


class Codes(NamedTuple):
    """The common code c and the salient code s, each `(B, D)`."""

    common: Tensor
    salient: Tensor


class Branch(nn.Module):
    """code = W encoder(x) + b, and the projector of that code.

    Louiset et al. (2024), https://arxiv.org/abs/2402.11928.

    Args:
        encoder: Any module, from a batch to `(B, width)`.
        width: Of its result.
        dim: D, of the code `(B, D)`.
        projector_width: The hidden width of the projector. 0 leaves it out.

    Examples:
        >>> Branch(nn.Linear(10, 16), 16, 4)(torch.randn(6, 10)).shape
        torch.Size([6, 4])
    """

    def __init__(self, encoder: nn.Module, width: int, dim: int, projector_width: int = 0) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Linear(width, dim)
        self.projector = nn.Sequential()
        if projector_width:
            self.projector.extend([Mlp(dim, [projector_width]), nn.Linear(projector_width, dim)])

    def forward(self, inputs: Tensor) -> Tensor:
        """The code, before the projector."""
        code: Tensor = self.head(self.encoder(inputs).flatten(1))
        return code


class Flattened(nn.Module):
    """One vector of moderate length per input, for the linear methods."""

    def forward(self, batch: Tensor) -> Tensor:
        """From `(B, ...)` to `(B, F)`."""
        if batch.ndim > 2:
            frozen = batch.shape[1] > _FROZEN_CHANNELS
            side = 1 if frozen else min(_GRID[batch.ndim], batch.shape[-1])
            batch = functional.interpolate(batch, side, mode="area")
        return batch.flatten(1)


class TwoSpaces(nn.Module):
    """c = f_c(x) and s = f_s(x): a common and a salient branch.

    Louiset et al. (2024), https://arxiv.org/abs/2402.11928. Both codes are `(B, D)`.

    Args:
        common: The branch of c.
        salient: The branch of s. Without one, as for SimCLR, s is c.
        view_size: Images are resized to this many pixels a side first.
        whole_salient: Resize them only for the common branch.

    Examples:
        >>> model = TwoSpaces(Branch(nn.Identity(), 10, 4), Branch(nn.Identity(), 10, 2))
        >>> model.project(model(torch.randn(6, 10))).salient.shape
        torch.Size([6, 2])
    """

    def __init__(
        self,
        common: Branch,
        salient: Branch | None,
        view_size: int | None = None,
        *,
        whole_salient: bool = False,
    ) -> None:
        super().__init__()
        self.common = common
        self.salient = salient
        self.view_size = view_size
        self.shape: tuple[int, ...] = ()
        """Of a sample, if `build_model` made this."""
        self.salient_size = None if whole_salient else view_size

    def forward(self, inputs: Tensor, salient_inputs: Tensor | None = None) -> Codes:
        """The codes that probes read and `embed` writes.

        Args:
            inputs: `(B, F)`, `(B, C, H, W)` or `(B, C, X, Y, Z)`.
            salient_inputs: Others for the salient branch.

        Returns:
            `common` and `salient`, each `(B, D)`.
        """
        common = self.common(sized(inputs, self.view_size))
        if self.salient is None:
            return Codes(common, common)
        inputs = inputs if salient_inputs is None else salient_inputs
        return Codes(common, self.salient(sized(inputs, self.salient_size)))

    def project(self, codes: Codes) -> Codes:
        """The codes that the losses see: c has unit length, and the background's s is near 0.

        Args:
            codes: From `forward`.

        Returns:
            The same shapes, in float32 or better.
        """
        common = functional.normalize(_full(self.common.projector(codes.common)), dim=-1)
        if self.salient is None:
            return Codes(common, common)
        return Codes(common, _full(self.salient.projector(codes.salient)))


def sized(inputs: Tensor, size: int | None) -> Tensor:
    """Images or volumes at `size` a side, with their channels last in memory."""
    if inputs.ndim < 4:
        return inputs
    flat = inputs.ndim == 4
    if size not in (None, inputs.shape[-1]):
        inputs = functional.interpolate(inputs, size, mode="bilinear" if flat else "trilinear")
    return inputs.contiguous(memory_format=torch.channels_last if flat else torch.channels_last_3d)


def _full(code: Tensor) -> Tensor:
    return code.to(torch.promote_types(code.dtype, torch.float32))
