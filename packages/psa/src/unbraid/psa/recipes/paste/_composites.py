"""Pictures whose objects are known, since they were pasted in."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.data import ImageSet, Resize
from unbraid.shared.discovery import Finder, Parse, as_photo
from unbraid.shared.processes import distributed_map
from unbraid.shared.progress import track

Bytes = NDArray[np.uint8]

UNKNOWN = 255
"""The label of pixels that teach nothing."""
MOST_LABELS = 48
"""The loss has a column for each label. Pasted objects take the highest ones."""

# How many objects are pasted into a picture.
_FEWEST_PASTED = 4
_MOST_PASTED = 8
# The range of a pasted object's longer side, as a share of the picture's.
_SIZES = (0.1, 0.55)
# The share of objects that are a copy of the last, laid beside it. Frozen features cannot tell
# such look-alikes apart, so that is what there is to learn.
_BESIDE = 0.3
# A pasted object's brightness changes by up to this share.
_BRIGHTNESS = 0.2
# Of all photos' segments, this least salient share is taught as background,
_BACKGROUND_SHARE = 0.6
# and this most salient share may be cut out.
_SURE_SHARE = 0.3
# A smaller share of a photo has too few pixels to be enlarged.
_LEAST_AREA = 0.01
# A segment with more of its outline on the frame is probably cut off.
_MOST_ON_FRAME = 0.25
# Photos are kept at this multiple of the model's side, so that enlarged cutouts stay sharp.
_KEPT_SIDE = 1.5


class PseudoLabels(NamedTuple):
    """A photo at the model's size, and what is known or believed of it."""

    photo: Bytes
    """`(H, W, 3)`."""
    labels: Bytes
    """`(H, W)`; 0 is the background."""
    cutouts: Sequence[Bytes]
    """Its surest objects, as RGBA at their own proportions."""


class _Segmented(NamedTuple):
    photo: Bytes
    labels: Bytes
    objectness: NDArray[np.float64]
    is_whole: NDArray[np.bool_]


def confident(teacher: Finder, images: ImageSet) -> list[PseudoLabels]:
    """What `teacher` finds. Its least salient segments are background, and its most are cut out."""
    side = teacher.view.height

    def segment(indices: Sequence[int]) -> Iterator[_Segmented]:
        for index in track(indices, "Finding objects to paste", len(indices)):
            pixels = _bounded(images.pixels(index), side)
            parse = Parse(teacher, teacher.cache.get(images, index, teacher.view), pixels)
            _, regions = parse.coarse
            is_whole = (regions.area > _LEAST_AREA) & (regions.on_frame < _MOST_ON_FRAME)
            yield _Segmented(parse.edges.photo, parse.labels.numpy(), regions.objectness, is_whole)

    segmented = distributed_map(segment, range(len(images)))
    everything = np.concatenate([each.objectness for each in segmented])
    background, sure = np.quantile(everything, [_BACKGROUND_SHARE, 1 - _SURE_SHARE])
    hosts = []
    for photo, labels, objectness, is_whole in segmented:
        is_object = objectness > background
        numbers = np.where(is_object, np.cumsum(is_object), 0)
        masks = (labels == label for label in np.flatnonzero(is_whole & (objectness >= sure)))
        cutouts = [_cutout(photo, mask) for mask in masks if mask.any()]
        hosts.append(_host(photo, numbers[labels], cutouts, side))
    return hosts


def known(images: ImageSet, side: int) -> list[PseudoLabels]:
    """What the true masks of `images` say."""
    hosts = []
    for index in range(len(images)):
        photo = as_photo(_bounded(images.pixels(index), side))
        labels = np.zeros(photo.shape[:2], np.int64)
        masks = [_nearest(mask.numpy(), labels.shape) > 0 for mask in images.object_masks(index)]
        for number, mask in enumerate(sorted(masks, key=np.count_nonzero, reverse=True), 1):
            labels[mask] = min(number, MOST_LABELS)
        crowd = images.truth(index).crowd
        if crowd is not None:
            labels[(_nearest(crowd.numpy(), labels.shape) > 0) & (labels == 0)] = UNKNOWN
        cutouts = [_cutout(photo, mask) for mask in masks if mask.mean() > _LEAST_AREA]
        hosts.append(_host(photo, labels, cutouts, side))
    return hosts


class Composites(ImageSet):
    """Each of `hosts` in turn, with some `cutouts` pasted over it. Without any, they stay plain."""

    def __init__(
        self, hosts: Sequence[PseudoLabels], cutouts: Sequence[Bytes], count: int, seed: int
    ) -> None:
        self._hosts = hosts
        self._cutouts = cutouts
        self._count = count
        self._seed = seed

    def __len__(self) -> int:
        return self._count

    def pixels(self, index: int) -> Tensor:
        photo, _ = self.compose(index)
        return torch.from_numpy(photo).permute(2, 0, 1)

    def compose(self, index: int) -> tuple[Bytes, Bytes]:
        """A picture `(H, W, 3)` and its labels. Every other pass over the hosts mirrors them."""
        passes, place = divmod(index, len(self._hosts))
        direction = -1 if passes % 2 else 1
        photo = self._hosts[place].photo[:, ::direction].copy()
        labels = self._hosts[place].labels[:, ::direction].copy()
        if not self._cutouts:
            return photo, labels
        rng = np.random.default_rng([self._seed, index])
        side = len(photo)
        first_label = MOST_LABELS - rng.integers(_FEWEST_PASTED, _MOST_PASTED, endpoint=True)
        for label in range(first_label, MOST_LABELS):
            if label == first_label or rng.random() > _BESIDE:
                cutout = self._cutouts[int(rng.integers(len(self._cutouts)))]
                scale = side * math.exp(rng.uniform(*np.log(_SIZES))) / max(cutout.shape[:2])
                centre = side * rng.uniform(0.06, 0.94, 2)
            else:
                scale *= rng.uniform(0.85, 1.15)
                step = rng.choice([-1, 1]) * rng.uniform(0.6, 1.1), rng.uniform(-0.2, 0.2)
                centre = centre + scale * np.multiply(step, cutout.shape[1::-1])
            layer = _placed(cutout[:, :: rng.choice([-1, 1])], scale, centre, side)
            alpha = layer[..., 3].astype(np.float32) / 255
            gain = 1 + rng.uniform(-_BRIGHTNESS, _BRIGHTNESS)
            lit = cv2.convertScaleAbs(layer[..., :3], alpha=gain)
            photo = np.asarray(cv2.blendLinear(lit, photo, alpha, 1 - alpha), np.uint8)
            labels[alpha > 0.5] = label
        return photo, labels


def _placed(cutout: Bytes, scale: float, centre: NDArray[np.float64], side: int) -> Bytes:
    """A transparent square with the resized cutout on it."""
    width, height = (max(round(scale * length), 2) for length in cutout.shape[1::-1])
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    resized = cv2.resize(cutout, (width, height), interpolation=interpolation)
    left, top = np.round(centre - (width / 2, height / 2))
    shift = np.array([[1, 0, left], [0, 1, top]], np.float32)
    return np.asarray(cv2.warpAffine(resized, shift, (side, side)), np.uint8)


def _bounded(pixels: Tensor, side: int) -> Tensor:
    """As uint8, and no larger than pasting needs."""
    scale = min(_KEPT_SIDE * side / max(pixels.shape[1:]), 1)
    height, width = (max(round(scale * length), 1) for length in pixels.shape[1:])
    return (Resize(height, width)(pixels) * 255).round().byte()


def _nearest(labels: NDArray[np.generic], size: tuple[int, ...]) -> Bytes:
    resized = cv2.resize(labels.astype(np.uint8), size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    return np.asarray(resized, np.uint8)


def _cutout(photo: Bytes, mask: NDArray[np.bool_]) -> Bytes:
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    alpha = np.where(mask, 255, 0).astype(np.uint8)
    return np.dstack([photo, alpha])[top : top + height, left : left + width].copy()


def _host(
    photo: Bytes, labels: NDArray[np.generic], cutouts: list[Bytes], side: int
) -> PseudoLabels:
    square = as_photo(Resize(side, side)(torch.from_numpy(photo).permute(2, 0, 1)))
    numbers = _nearest(labels, (side, side))
    numbers[numbers >= MOST_LABELS - _MOST_PASTED] = UNKNOWN
    return PseudoLabels(square, numbers, cutouts)
