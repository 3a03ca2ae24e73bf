"""Pictures whose objects are known, since they were pasted in."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.data import ImageSet, Resize
from unbraid.shared.discovery import Finder, Parse
from unbraid.shared.processes import distributed_map
from unbraid.shared.progress import track

Bytes = NDArray[np.uint8]

UNKNOWN = 255
"""The label of pixels that teach nothing."""
MOST_LABELS = 48

_PASTED, _SIZES, _BESIDE, _BRIGHTNESS = (4, 8), (0.1, 0.55), 0.3, 0.2
_BACKGROUND_SHARE, _SURE_SHARE = 0.6, 0.3
_LEAST_AREA, _MOST_ON_FRAME = 0.01, 0.25


class PseudoLabels(NamedTuple):
    """A photo at the model's size, and what is known or believed of it."""

    photo: Bytes
    """`(H, W, 3)`."""
    labels: Bytes
    """`(H, W)`; 0 is the background."""
    cutouts: Sequence[Bytes]
    """Its surest objects, as RGBA at their own proportions."""


def confident(teacher: Finder, images: ImageSet) -> list[PseudoLabels]:
    """What `teacher` finds. Its least salient segments are background, and its most are cut out."""
    side = teacher.view.height

    def look(indices: Sequence[int]) -> list[tuple[Bytes, Bytes, NDArray[Any], NDArray[Any]]]:
        found = []
        for index in track(indices, "Finding objects to paste", len(indices)):
            pixels = _bounded(images.pixels(index), side)
            parse = Parse(teacher, teacher.cache.get(images, index, teacher.view), pixels)
            regions = parse.coarse[1]
            whole = (regions.area > _LEAST_AREA) & (regions.on_frame < _MOST_ON_FRAME)
            found.append((parse.edges.photo, parse.labels.numpy(), regions.objectness, whole))
        return found

    found = distributed_map(look, range(len(images)))
    everything = np.concatenate([objectness for _, _, objectness, _ in found])
    background, sure = np.quantile(everything, [_BACKGROUND_SHARE, 1 - _SURE_SHARE])
    lessons = []
    for photo, labels, objectness, whole in found:
        numbers = np.cumsum(objectness > background) * (objectness > background)
        chosen = np.flatnonzero(whole & (objectness >= sure))
        cutouts = [_cutout(photo, labels == k) for k in chosen if (labels == k).any()]
        lessons.append(_lesson(photo, numbers[labels], cutouts, side))
    return lessons


def known(images: ImageSet, side: int) -> list[PseudoLabels]:
    """What the true masks of `images` say."""
    lessons = []
    for index in range(len(images)):
        truth, pixels = images.truth(index), _bounded(images.pixels(index), side)
        photo = np.ascontiguousarray(pixels.permute(1, 2, 0).numpy())
        labels = np.zeros(photo.shape[:2], np.int64)
        masks = [_nearest(mask.numpy(), labels.shape) > 0 for mask in images.object_masks(index)]
        for number, mask in enumerate(sorted(masks, key=np.count_nonzero, reverse=True), 1):
            labels[mask] = min(number, MOST_LABELS)
        if truth.crowd is not None:
            labels[(_nearest(truth.crowd.numpy(), labels.shape) > 0) & (labels == 0)] = UNKNOWN
        cutouts = [_cutout(photo, mask) for mask in masks if mask.mean() > _LEAST_AREA]
        lessons.append(_lesson(photo, labels, cutouts, side))
    return lessons


class Composites(ImageSet):
    """Each of `hosts` in turn, with some `cutouts` pasted over it. Without any, they stay plain."""

    def __init__(
        self, hosts: Sequence[PseudoLabels], cutouts: Sequence[Bytes], count: int, seed: int
    ) -> None:
        self._hosts, self._cutouts, self._count, self._seed = hosts, cutouts, count, seed

    def __len__(self) -> int:
        return self._count

    def pixels(self, index: int) -> Tensor:
        return torch.from_numpy(self.compose(index)[0]).permute(2, 0, 1)

    def compose(self, index: int) -> tuple[Bytes, Bytes]:
        """A picture `(H, W, 3)` and its labels. Every other pass over the hosts mirrors them."""
        passes, place = divmod(index, len(self._hosts))
        photo, labels = (a[:, :: -1 if passes % 2 else 1].copy() for a in self._hosts[place][:2])
        random, side = np.random.default_rng([self._seed, index]), len(photo)
        count = random.integers(*_PASTED, endpoint=True) if self._cutouts else 0
        for label in range(MOST_LABELS - count, MOST_LABELS):
            if label == MOST_LABELS - count or random.random() > _BESIDE:
                cutout = self._cutouts[int(random.integers(len(self._cutouts)))]
                scale = side * np.exp(random.uniform(*np.log(_SIZES))) / max(cutout.shape[:2])
                centre = side * random.uniform(0.06, 0.94, 2)
            else:  # a look-alike beside the last, which is what frozen features cannot tell apart
                scale *= random.uniform(0.85, 1.15)
                step = random.choice([-1, 1]) * random.uniform(0.6, 1.1), random.uniform(-0.2, 0.2)
                centre = centre + scale * np.multiply(step, cutout.shape[1::-1])
            layer = _placed(cutout[:, :: random.choice([-1, 1])], scale, centre, side)
            alpha = layer[..., 3].astype(np.float32) / 255
            gain = 1 + random.uniform(-_BRIGHTNESS, _BRIGHTNESS)
            lit = cv2.convertScaleAbs(layer[..., :3], alpha=gain)
            photo = np.asarray(cv2.blendLinear(lit, photo, alpha, 1 - alpha), np.uint8)
            labels[alpha > 0.5] = label
        return photo, labels


def _placed(cutout: Bytes, scale: float, centre: NDArray[np.float64], side: int) -> Bytes:
    width, height = (max(round(scale * length), 2) for length in cutout.shape[1::-1])
    how = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    resized = cv2.resize(cutout, (width, height), interpolation=how)
    left, top = np.round(centre - (width / 2, height / 2))
    shift = np.array([[1, 0, left], [0, 1, top]], np.float32)
    return np.asarray(cv2.warpAffine(resized, shift, (side, side)), np.uint8)


def _bounded(pixels: Tensor, side: int) -> Tensor:
    """As uint8, and no larger than pasting needs."""
    scale = min(1.5 * side / max(pixels.shape[1:]), 1)
    size = (max(round(scale * length), 1) for length in pixels.shape[1:])
    return (Resize(*size)(pixels) * 255).round().byte()  # type: ignore[arg-type]


def _nearest(labels: NDArray[np.generic], size: tuple[int, ...]) -> Bytes:
    how = cv2.INTER_NEAREST_EXACT
    return np.asarray(cv2.resize(labels.astype(np.uint8), size[::-1], interpolation=how), np.uint8)


def _cutout(photo: Bytes, mask: NDArray[np.bool_]) -> Bytes:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return np.dstack([photo, mask * np.uint8(255)])[top : top + height, left : left + width].copy()


def _lesson(
    photo: Bytes, labels: NDArray[np.generic], cutouts: list[Bytes], side: int
) -> PseudoLabels:
    square = (Resize(side, side)(torch.from_numpy(photo).permute(2, 0, 1)) * 255).round().byte()
    numbers = _nearest(labels, (side, side))
    numbers[numbers >= MOST_LABELS - _PASTED[1]] = UNKNOWN
    return PseudoLabels(square.permute(1, 2, 0).numpy(), numbers, cutouts)
