"""Signed speeds, read from optical flow.

A step between two codes says little of its own sign: a field and its negative fit equally well,
place by place. Optical flow has one sign everywhere.
"""

import itertools
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_SIDE = 64  # pixels at which the flow is computed
_MEASURES = 7  # two of shift, four of warp, and one of light
_RIDGE = 0.02  # keeps the warp of a tiny subject from growing without bound
_LIGHT = 0.5  # the weight of a relative change of light, beside a shift of half the frame
_LEAST_SHARE = 0.1  # of the largest motion; a smaller one is noise


class FlowSpeeds(nn.Module):
    """From clips `(B, T + 1, 3, size, size)` to g `(B, T, K)`, whose usual size is 1."""

    axes: Tensor

    def __init__(self, fields: int) -> None:
        super().__init__()
        self.register_buffer("axes", torch.zeros(_MEASURES, fields))

    def fit(self, clips: Tensor) -> None:
        """Take the principal motions, turned so that each is as nearly one measure as can be."""
        steps = measures(clips).flatten(0, 1)
        _, sizes, directions = torch.linalg.svd(steps, full_matrices=False)
        count = min(self.axes.shape[1], int((sizes > _LEAST_SHARE * sizes[0]).sum()))
        axes = _varimax(directions[:count].T)
        axes = axes[:, (steps @ axes).square().sum(0).argsort(descending=True)]
        axes = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()
        speeds = (steps @ axes).abs()
        usual = speeds.where(speeds > speeds.mean(0) / 2, torch.nan).nanmedian(0).values
        self.axes[:, :count] = axes / usual.nan_to_num(1).clamp_min(1e-6)

    def forward(self, clips: Tensor) -> Tensor:
        """The speeds."""
        return (measures(clips, fine=not self.training) @ self.axes.cpu()).to(clips.device)


def measures(clips: Tensor, fine: bool = False) -> Tensor:
    """For each pair `(B, T, 7)`: the shift, spread, turn and shear of what moves, and its light.

    The `fine` flow is a little truer, and too slow for every step of training.
    """
    grey = clips.detach().float().cpu().mean(2)
    grey = functional.interpolate(grey, (_SIDE, _SIDE), mode="bicubic").clamp(0, 1)
    preset = cv2.DISOPTICAL_FLOW_PRESET_MEDIUM if fine else cv2.DISOPTICAL_FLOW_PRESET_FAST
    method = cv2.DISOpticalFlow.create(preset)
    frames = (255 * grey).byte().numpy()
    method.setFinestScale(0 if fine else 1)
    none: Any = None
    flows = [[method.calc(a, b, none) for a, b in itertools.pairwise(clip)] for clip in frames]
    flow = torch.from_numpy(np.array(flows)).flatten(2, 3) * 2 / _SIDE
    change = grey.diff(dim=1).flatten(2)
    weights = change.abs().sqrt()
    weights = (weights / weights.sum(-1, keepdim=True).clamp_min(1e-9))[..., None]
    marks = torch.linspace(-1, 1, _SIDE)
    places = torch.cartesian_prod(marks, marks).flip(1)
    places = places - (weights * places).sum(2, True)
    shift = (weights * flow).sum(2)
    gram = (weights * places).mT @ places + _RIDGE * torch.eye(2)
    xx, xy, yx, yy = torch.linalg.solve(gram, (weights * places).mT @ flow).flatten(2).unbind(-1)
    warps = torch.stack([xx + yy, xy - yx, xx - yy, xy + yx], -1) / 3
    light = _LIGHT * change.sum(-1, True) / grey[:, :-1].sum((2, 3))[..., None].clamp_min(1)
    return torch.cat([shift, warps, light], -1)


def _varimax(axes: Tensor) -> Tensor:
    turned = axes
    for _ in range(30 if axes.shape[1] > 1 else 0):
        left, _, right = torch.linalg.svd(axes.T @ (turned**3 - turned * turned.square().mean(0)))
        turned = axes @ left @ right
    return turned
