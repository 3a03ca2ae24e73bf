"""Random views of whole batches, made on the batch's device, with separate draws per sample."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.shared.processes import all_gather, local_shard, normal_like, rows_of

_LUMA = (0.299, 0.587, 0.114)


def _uniform(like: Tensor, low: float, high: float, *shape: int) -> Tensor:
    """`(len(like), *shape)`. A sample's draws do not depend on how many processes there are."""
    return local_shard(like.new_empty(rows_of(like).total, *shape).uniform_(low, high))


def _rotation(upper: Tensor) -> Tensor:
    """exp(upper - upperᵀ) by Rodrigues' formula. `matrix_exp` would wait for the device."""
    skew = upper - upper.mT
    turns = upper.square().sum((1, 2), keepdim=True).sqrt() / math.pi
    eye = torch.eye(3, dtype=upper.dtype, device=upper.device)
    return eye + turns.sinc() * skew + (turns / 2).sinc().square() / 2 * skew @ skew


def _resample(batch: Tensor, linear: Tensor, shift: Tensor, size: tuple[int, ...]) -> Tensor:
    """Each sample under its own affine map, in coordinates from -1 to 1."""
    theta = torch.cat([linear, shift[..., None]], -1)
    grid = functional.affine_grid(theta, [len(batch), 1, *size], align_corners=False)
    return functional.grid_sample(batch, grid, padding_mode="border", align_corners=False)


@dataclass(frozen=True, kw_only=True)
class ImageAugment:
    """Crops, turns and recolours RGB images `(B, 3, H, W)` in 0..1."""

    area: float = 1.0
    """The least share of the image that a crop keeps."""
    stretch: float = 1.0
    """The most that a crop's aspect ratio changes by."""
    flip: bool = False
    degrees: float = 0.0
    shift: float = 0.0
    """The furthest move beyond the crop's own, as a share of the side."""
    brightness: float = 0.0
    contrast: float = 0.0
    saturation: float = 0.0
    hue: float = 0.0
    """In turns of the colour wheel."""
    jitter: float = 0.8
    """How often the four above apply."""
    grey: float = 0.0
    """How often the colour is removed."""
    noise: float = 0.0

    def __call__(self, images: Tensor, size: int | None = None) -> Tensor:
        """One view of each image, `size` pixels a side."""
        with torch.autocast(images.device.type, enabled=False):
            views = self._move(images, tuple(images.shape[2:]) if size is None else (size, size))
            views = self._recolour(views)
            if self.noise:
                views = views + self.noise * normal_like(views)
            return views.clamp_(0, 1)

    def _move(self, images: Tensor, size: tuple[int, ...]) -> Tensor:
        ratio = _uniform(images, -math.log(self.stretch), math.log(self.stretch)).exp()
        area = _uniform(images, self.area, 1)
        sides = torch.stack([area * ratio, area / ratio], 1).sqrt().clamp_max(1)
        shift = _uniform(images, -1, 1, 2) * (1 - sides + 2 * self.shift)
        if self.flip:
            sides[:, 0] *= torch.where(_uniform(images, 0, 1) < 0.5, -1, 1)
        angle = _uniform(images, -self.degrees, self.degrees).deg2rad()
        turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
        return _resample(images, turn * sides[:, None], shift, size)

    def _recolour(self, images: Tensor) -> Tensor:
        """Each change is affine in the colour, so together they are one matrix per image."""
        is_jittered = _uniform(images, 0, 1, 1, 1) < self.jitter
        brightness, contrast, saturation, hue = (
            torch.where(is_jittered, _uniform(images, -most, most, 1, 1), 0)
            for most in (self.brightness, self.contrast, self.saturation, 2 * math.pi * self.hue)
        )
        eye = torch.eye(3, dtype=images.dtype, device=images.device)
        # Built from `eye`, since a copy from the host would wait for the device.
        weights = sum(weight * axis for weight, axis in zip(_LUMA, eye, strict=True))
        to_grey = eye.new_ones(3, 1) * weights
        cross = (eye.roll(1, 0) - eye.roll(1, 1)) / math.sqrt(3)  # turns about the grey axis
        wheel = hue.cos() * eye + hue.sin() * cross + (1 - hue.cos()) / 3
        stays_in_colour = _uniform(images, 0, 1, 1, 1) >= self.grey
        colour = torch.where(stays_in_colour, 1 + saturation, 0)
        matrix = (1 + brightness) * (to_grey + colour * (eye - to_grey) @ wheel)
        pixels = images.flatten(2)
        level = to_grey @ matrix @ pixels.mean(2, keepdim=True)
        return torch.baddbmm(-contrast * level, (1 + contrast) * matrix, pixels).view_as(images)


@dataclass(frozen=True, kw_only=True)
class VolumeAugment:
    """Turns, moves and zooms volumes `(B, C, X, Y, Z)` a little. It never mirrors them."""

    degrees: float = 8.0
    """About each axis."""
    shift: float = 0.04
    zoom: float = 0.05
    gain: float = 0.1
    noise: float = 0.02

    def __call__(self, volumes: Tensor, size: int | None = None) -> Tensor:
        """One view of each volume, `size` voxels a side."""
        with torch.autocast(volumes.device.type, enabled=False):
            turn = _rotation(_uniform(volumes, -self.degrees, self.degrees, 3, 3).deg2rad().triu(1))
            linear = turn * (1 + _uniform(volumes, -self.zoom, self.zoom, 1, 1))
            shift = _uniform(volumes, -2 * self.shift, 2 * self.shift, 3)
            shape = tuple(volumes.shape[2:]) if size is None else (size,) * 3
            views = _resample(volumes, linear, shift, shape)
            gain = 1 + _uniform(volumes, -self.gain, self.gain, 1, 1, 1, 1)
            return views * gain + self.noise * normal_like(views)


@dataclass(frozen=True, kw_only=True)
class TableAugment:
    """Hides or redraws cells of standardised rows `(B, F)`."""

    mask: float = 0.0
    """How often a cell is set to 0, its column's mean."""
    redraw: float = 0.3
    """How often a cell is taken from a random row of the batch."""
    noise: float = 0.1

    def __call__(self, rows: Tensor, size: int | None = None) -> Tensor:
        """One view of each row. `size` is unused."""
        others = rows.gather(0, torch.randint_like(rows, len(rows), dtype=torch.long))
        views = torch.where(torch.rand_like(rows) < self.redraw, others, rows)
        views = views.masked_fill(torch.rand_like(rows) < self.mask, 0)
        return views + self.noise * torch.randn_like(rows)


@dataclass(frozen=True, kw_only=True)
class FeatureAugment:
    """Averages grids of frozen features `(B, C, h, w)` over a random window, and adds noise."""

    area: float = 0.3
    """The least share of the grid that the window covers."""
    noise: float = 0.3
    """In units of each channel's spread over the batch."""

    def __call__(self, grids: Tensor, size: int | None = None) -> Tensor:
        """One view of each grid, `(B, C, 1, 1)`. `size` is unused."""
        side = _uniform(grids, self.area, 1, 1).sqrt()
        covers = []  # of each row and of each column, the share of the window that lies in it
        for cells in grids.shape[2:]:
            start = _uniform(grids, 0, 1, 1) * (1 - side) * cells
            edges = torch.arange(cells + 1, device=grids.device).clamp(start, start + side * cells)
            covers.append(edges.diff() / (side * cells))
        weights = (covers[0][:, :, None] * covers[1][:, None]).flatten(1)
        with torch.autocast(grids.device.type, enabled=False):
            views = (weights[:, None] @ grids.flatten(2).mT)[:, 0]
        views = views + self.noise * all_gather(views).std(0, correction=0) * normal_like(views)
        return views[..., None, None]
