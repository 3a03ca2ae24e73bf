"""Launching the slot kernels. A pointer that a kernel does not use is given any float32 tensor."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
from torch import Tensor

from unbraid.shared.ops._backends import Passes
from unbraid.shared.ops._centres import centre
from unbraid.shared.ops._triton import slot_kernels
from unbraid.shared.ops._triton.tiles import OPTIONS, on_device_of

# By the most slots that they serve. They are sized by the compiler's count of registers.
_TILES = {
    16: {"BN": 128, "BK": 16, "BD": 32, "num_warps": 8, **OPTIONS},
    32: {"BN": 128, "BK": 32, "BD": 16, "num_warps": 8, **OPTIONS},
    64: {"BN": 64, "BK": 64, "BD": 16, "num_warps": 8, **OPTIONS},
}
_FINISH = {"BT": 16, "BD": 64, "num_warps": 4, **OPTIONS}


def _plain(tensor: Tensor) -> Tensor:
    return tensor.float().contiguous()


class _Launch:
    """What both passes need. `var` is None for slot attention, and `v` if it is `k`."""

    def __init__(self, q: Tensor, var: Tensor | None, k: Tensor, v: Tensor | None) -> None:
        self.q = _plain(q)
        self.k = k
        self.v = k if v is None else v
        self.gaussian = var is not None
        self.var = self.k_centre = self.v_centre = self.q
        if var is not None:
            self.var = _plain(var)
            self.k_centre = centre(k, torch.float32)
            self.v_centre = self.k_centre if v is None else centre(v, torch.float32)
        self.batch, self.slots = q.shape[:2]
        self.sizes = (k.shape[1], self.slots, k.shape[2], self.v.shape[2])
        self.strides = (*k.stride(), *self.v.stride())
        self.shape = next(shape for most, shape in _TILES.items() if self.slots <= most)
        self.tiles = triton.cdiv(k.shape[1], self.shape["BN"])

    def per_slot(self, *last: int) -> Tensor:
        return self.q.new_empty(self.batch, self.slots, *last)

    def moments(self, *last: int) -> tuple[Tensor, Tensor]:
        """Room for a first and a second moment; without Gaussians, the second is the first."""
        first = self.per_slot(*last)
        return first, self.per_slot(*last) if self.gaussian else first

    def tile_sums(self, width: int) -> tuple[Tensor, ...]:
        """Room for each tile's sums, which the kernels lay out as `(B, tiles, K, ...)`."""
        return self.per_slot(self.tiles), *self.moments(self.tiles, width)

    def over_tiles(self, kernel: Any, *arguments: Any) -> None:
        kernel[(self.batch * self.tiles,)](*arguments, GAUSSIAN=self.gaussian, **self.shape)

    def over_slots(self, kernel: Any, width: int, *arguments: Any) -> None:
        grid = (self.batch * self.slots, triton.cdiv(width, _FINISH["BD"]))
        kernel[grid](*arguments, GAUSSIAN=self.gaussian, **_FINISH)


def _forward(on: _Launch, log_weight: Tensor, eps: float, floor: float) -> list[Tensor]:
    count, slots, _, width = on.sizes
    mean, var = on.moments(width)
    weight = on.per_slot()
    r = on.per_slot(count)
    sums = on.tile_sums(width)
    with on_device_of(r):
        on.over_tiles(
            slot_kernels.share,
            *(on.q, on.var, _plain(log_weight), on.k, on.v, on.k_centre, on.v_centre),
            *(r, *sums, *on.sizes, eps, *on.strides),
        )
        on.over_slots(
            slot_kernels.finish,
            width,
            *(*sums, on.v_centre, mean, var, weight, on.tiles, count, slots, width, eps, floor),
        )
    return [mean, var, weight, r]


def _backward(
    on: _Launch,
    tied: bool,
    outputs: Sequence[Tensor],
    gradients: Sequence[Tensor | None],
    eps: float,
    floor: float,
) -> list[Tensor]:
    _, slots, width, _ = on.sizes
    outputs = [*map(_plain, outputs)]
    d_moments = [torch.zeros_like(outputs[0]) if d is None else _plain(d) for d in gradients[:2]]
    d_shares = [on.q if d is None else _plain(d) for d in gradients[2:]]
    flags = [int(tied), *(int(d is not None) for d in gradients[2:])]
    d_k = on.k.new_empty(on.k.shape)
    d_v = d_k if tied else on.v.new_empty(on.v.shape)
    sums = on.tile_sums(width)
    d_slots = (*on.moments(width), on.per_slot())
    with on_device_of(d_k):
        on.over_tiles(
            slot_kernels.share_backward,
            *(on.q, on.var, on.k, on.v, on.k_centre, on.v_centre, *outputs, *d_moments, *d_shares),
            *(d_k, d_v, *sums, *on.sizes, eps, floor, *on.strides, *flags),
        )
        on.over_slots(
            slot_kernels.finish_backward,
            width,
            *(*sums, on.q, on.var, on.k_centre, *d_slots, on.tiles, slots, width),
        )
    return [*d_slots[: 3 if on.gaussian else 1], d_k, *([] if tied else [d_v])]


def _attention(q: Tensor, k: Tensor, v: Tensor | None, eps: float) -> list[Tensor]:
    launch = _Launch(q, None, k, v)
    return _forward(launch, launch.q, eps, 0.0)[1:]


def _attention_backward(inputs: Any, outputs: Any, gradients: Any, eps: float) -> list[Tensor]:
    q, k, v = inputs
    outputs, gradients = ([values[0], *values] for values in (outputs, gradients))
    return _backward(_Launch(q, None, k, v), v is None, outputs, gradients, eps, 0.0)


def _mixture(
    q: Tensor,
    var: Tensor,
    log_weight: Tensor,
    k: Tensor,
    v: Tensor | None,
    eps: float,
    floor: float,
) -> list[Tensor]:
    return _forward(_Launch(q, var, k, v), log_weight, eps, floor)


def _mixture_backward(
    inputs: Any, outputs: Any, gradients: Any, eps: float, floor: float
) -> list[Tensor]:
    q, var, _, k, v = inputs
    return _backward(_Launch(q, var, k, v), v is None, outputs, gradients, eps, floor)


ATTENTION = Passes(_attention, _attention_backward)
MIXTURE = Passes(_mixture, _mixture_backward)
