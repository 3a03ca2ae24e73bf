"""A small network that marks each object's pixels, and the way from its maps to objects."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from unbraid.shared.discovery import Instance
from unbraid.shared.encoders.components import GENERAL, Prior
from unbraid.shared.ops import mixture_step

STRIDE = 2
"""The pixels of the working photo along one cell of the maps."""
REACH = 16.0
"""The cells in one unit of an offset."""

_WIDTH = 32
_DROPOUT = 0.2
_MOST_SIDE = 2048  # of the working photo; the maps of a larger one take gigabytes
_SEED = 0.65  # seeds lie where the depth passes this,
_LOW_SEED = 0.8  # or this share of a low peak
_LEAST_CELLS = 3  # fewer are noise
_ROUNDS = 3  # of EM
_VAR_FLOOR = 2.0  # an offset is right to a cell or two


class ObjectHead(nn.Module):
    """From a photo and its frozen tokens to maps `(B, 4 + classes, h, w)`.

    They are the logits of foreground and of the depth within an object, as a share of its deepest
    point; the offset to the object's centre; and the logits of its class.

    Args:
        channels: Of the tokens.
        prior_width: Of the features that `find` makes its slots from.

    Attributes:
        scale: The working photo has this many pixels for each of the photo's; or if `relative`,
            the root of its area is this.
        active: False if training has not helped, so that `find`'s objects are kept.
        agreement: The F1 of its objects against those that it was taught.
    """

    adapts = True
    scale: Tensor
    relative: Tensor
    active: Tensor
    agreement: Tensor

    def __init__(self, channels: int, prior_width: int) -> None:
        super().__init__()
        self.tokens = nn.Sequential(nn.Dropout(_DROPOUT), nn.Linear(channels, _WIDTH))
        self.stem = nn.Sequential(
            nn.Conv2d(3, _WIDTH // 2, 3, padding=1),
            nn.GELU(),
            nn.Conv2d(_WIDTH // 2, _WIDTH, 4, STRIDE, 1),
        )
        self.blocks = nn.ModuleList(
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=reach, dilation=reach) for reach in (1, 2, 4, 8, 1)
        )
        self.out = nn.Conv2d(_WIDTH, 4, 1)
        for name, value in {
            "scale": 1.0,
            "relative": False,
            "active": True,
            "agreement": 0.0,
        }.items():
            self.register_buffer(name, torch.tensor(value))
        blank = torch.zeros(prior_width), torch.zeros(prior_width, GENERAL), torch.ones(())
        for name, tensor in zip(Prior._fields, blank, strict=True):
            self.register_buffer(name, tensor)
        self.register_load_state_dict_pre_hook(_take_classes)  # type: ignore[no-untyped-call]

    @property
    def prior(self) -> Prior:
        """The components that `find` makes its slots from."""
        return Prior(*map(self.get_buffer, Prior._fields))

    def with_classes(self, count: int) -> None:
        """Give it a map for each of this many classes."""
        if self.out.out_channels != 4 + count:
            self.out = nn.Conv2d(_WIDTH, 4 + count, 1).to(self.out.weight)

    def working_photo(self, photo: NDArray[np.uint8]) -> Tensor:
        """A photo `(H, W, 3)` at the scale of training and standardised, `(3, h, w)`."""
        root = math.sqrt(photo.shape[0] * photo.shape[1])
        scale = min(float(self.scale) / (root if self.relative else 1), _MOST_SIDE / root)
        size = [max(round(side * scale / STRIDE), 4) * STRIDE for side in photo.shape[1::-1]]
        how = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
        # The root brings faint things on a dark ground nearer to bright ones.
        values = (torch.from_numpy(cv2.resize(photo, size, interpolation=how)) + 4.0).sqrt()
        values = values - values.flatten(0, 1)[::7].median(0).values
        return (values / (values.square().mean().sqrt() + 0.5)).permute(2, 0, 1)

    def forward(self, photos: Tensor, tokens: Tensor, windows: Tensor | None = None) -> Tensor:
        """The maps of some crops.

        Args:
            photos: `(B, 3, 2 h, 2 w)`, cut from working photos.
            tokens: Of the whole photos, `(B, rows, columns, channels)`.
            windows: Affine maps `(B, 2, 3)` from each crop to its photo, both in -1..1. Without
                them, the crops are the whole photos.

        Returns:
            `(B, 4 + classes, h, w)`.
        """
        x = self.stem(photos.contiguous(memory_format=torch.channels_last))
        coarse = self.tokens(functional.layer_norm(tokens.float(), tokens.shape[-1:]))
        coarse = coarse.float().movedim(-1, 1)
        with torch.autocast(x.device.type, enabled=False):
            if windows is None:
                fine = functional.interpolate(coarse, x.shape[2:], mode="bilinear")
            else:
                grid = functional.affine_grid(windows, list(x.shape), align_corners=False)
                fine = functional.grid_sample(coarse, grid, "bilinear", "border", False)
        x += fine.to(x.dtype)
        for block in self.blocks:
            x = block(functional.gelu(x)).add_(x)
        maps: Tensor = self.out(functional.gelu(x)).float()
        return maps


def _take_classes(head: ObjectHead, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    bias = state.get(f"{prefix}out.bias")
    if bias is not None:
        head.with_classes(len(bias) - 4)


def head_tokens(inputs: Tensor) -> Tensor:
    """The backbone's output and middle tokens `(h, w, 2 C)`, of the features `(6 C + 1, h, w)`."""
    kinds = inputs[:-1].chunk(6)
    return torch.cat([kinds[2], kinds[4]]).movedim(0, -1)


def depth_of(mask: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Each pixel's distance from the outside of a mask, as a share of the greatest."""
    depth = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    return np.asarray(depth / max(depth.max(), 1))


def read_maps(maps: Tensor, size: Sequence[int], sharing: str) -> list[Instance]:
    """The objects in `maps` `(4 + classes, h, w)`, at the `size` of their photo."""
    probability, depth = maps[:2].sigmoid().numpy()
    clumps = ndimage.label(probability > 0.5)[0]
    found = []
    for number, window in enumerate(ndimage.find_objects(clumps), 1):
        window = tuple(slice(max(s.start - 1, 0), s.stop + 1) for s in window)
        inside = clumps[window] == number
        level = min(_SEED, _LOW_SEED * depth[window][inside].max())
        seeds, count = ndimage.label(inside & (depth[window] >= level))
        if count == 1:
            owners = inside.astype(np.int32)
        else:
            owners = _share(maps[2:4, *window], inside, seeds, sharing)
        for mask in (owners == owner for owner in range(1, count + 1)):
            if mask.sum() < _LEAST_CELLS:
                continue
            # A true object is as deep as its outline says. A scrap or a clump is not.
            depth_error = np.abs(depth[window] - depth_of(mask))[mask].mean()
            score = probability[window][mask].mean() ** 0.5 * depth[window][mask].max() ** 0.25
            score *= 1 - depth_error
            votes = maps[4:, *window][:, torch.from_numpy(mask)].sum(1)
            category = int(votes.argmax()) if len(votes) else 0
            soft = np.where(mask | (probability[window] <= 0.5), probability[window], 0)
            for instance in _enlarged(soft, window, maps.shape[1:], size):
                found.append(instance._replace(score=float(score), category=category))
    return found


def _share(
    offsets: Tensor, inside: NDArray[np.bool_], seeds: NDArray[np.int32], sharing: str
) -> NDArray[np.int32]:
    """The seed, from 1, that each cell of a clump belongs to; 0 outside it."""
    if sharing == "nearest":
        nearest = ndimage.distance_transform_edt(seeds == 0, return_indices=True)[1]
        return np.where(inside, seeds[tuple(nearest)], 0)
    # Each seed starts a slot, and EM shares out the cells by where they say that their centre is.
    places = torch.from_numpy(np.argwhere(inside)).float()
    centres = (places + REACH * offsets[:, torch.from_numpy(inside)].T)[None]
    members = functional.one_hot(torch.from_numpy(seeds[inside]).long())[:, 1:].T.float()
    mean = (members @ centres[0] / members.sum(1, keepdim=True))[None]
    var = torch.full_like(mean, _VAR_FLOOR)
    log_weight = torch.zeros(mean.shape[:2])
    for _ in range(_ROUNDS):
        step = mixture_step(mean, var, log_weight, centres, centres, var_floor=_VAR_FLOOR)
        mean = step.mean
        var = step.var
        log_weight = (step.weight + 1e-8).log()
    owners = np.zeros_like(seeds)
    owners[inside] = step.responsibilities[0].argmax(1).numpy() + 1
    return owners


def _enlarged(
    soft: NDArray[np.float32], window: Sequence[slice], grid: Sequence[int], size: Sequence[int]
) -> list[Instance]:
    """A soft mask in a `window` of the maps, as an object of the photo, unless nothing is left."""
    top, left = (round(s.start * side / n) for s, side, n in zip(window, size, grid, strict=True))
    ends = zip(window, soft.shape, size, grid, strict=True)
    bottom, right = (round((s.start + length) * side / n) for s, length, side, n in ends)
    if bottom <= top or right <= left:
        return []
    mask = cv2.resize(soft.astype(np.float32), (right - left, bottom - top)) > 0.5
    return [Instance.of(mask, left, top)] if mask.any() else []
