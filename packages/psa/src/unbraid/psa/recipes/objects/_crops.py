"""The examples that the net is taught on: crops of corrected photos, and generated scenes."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from unbraid.psa.finding import Box, Pyramid, scales_for
from unbraid.psa.finding.net import Example, augment, make_example, scene_example, stack
from unbraid.psa.recipes.objects._lessons import Lesson
from unbraid.shared.data import ImageSet
from unbraid.shared.discovery import Instance, Photo, label_image
from unbraid.shared.progress import track

# The side of an example, in the net's pixels.
_SIDE = 96
# Crops are kept with this side, so that each can be shifted. They take 0.35 MB each.
_KEPT_SIDE = 112
_CROPS = 500
# This share of the examples is generated scenes, without which the net forgets other objects.
_GENERATED_SHARE = 0.25
_SCENES = 100
# This share of the crops is centred on an object. The others lie anywhere, at any scale.
_CENTRED_SHARE = 0.7
# A centred crop is scaled so that its object's inradius is in this range, in the net's pixels.
_INRADII = (4.5, 14.0)
# A thinner object cannot be made out at a crop's scale, so it teaches nothing there.
_LEAST_INRADIUS = 1.5
# Scales are rounded to this many steps an octave, so that crops can share a resized photo.
_STEPS_PER_OCTAVE = 2
_MOST_ZOOM = 3.0
# Examples are drawn afresh for each index, so an epoch is only as long as it need be.
_EPOCH = 100_000


class Crops:
    """Random examples from some lessons. Each index always gives the same one.

    Args:
        lessons: What to teach.
        images: Their photos.
        seed: Sets the crops and their augmentation.
        flip: Also teach their mirror images.
    """

    def __init__(self, lessons: Sequence[Lesson], images: ImageSet, seed: int, flip: bool) -> None:
        self._seed = seed
        self._flip = flip
        rng = np.random.default_rng(seed)
        # A photo's share grows with its objects, but slowly, so that every photo has its say.
        weights = np.sqrt([len(lesson.objects) + 1 for lesson in lessons])
        counts = np.ceil(_CROPS * weights / weights.sum()).astype(int)
        self._crops: list[Example] = []
        for lesson, count in zip(track(lessons, "Cropping", len(lessons)), counts, strict=True):
            self._crops += _crops_of(lesson, Pyramid.of(Photo(images, lesson.index)), count, rng)
        self._scenes = [scene_example(rng) for _ in range(_SCENES)]

    def __len__(self) -> int:
        return _EPOCH

    def batch(self, indices: list[int]) -> Example:
        """Those examples."""
        return stack([self._example(index) for index in indices])

    def _example(self, index: int) -> Example:
        rng = np.random.default_rng([self._seed, index])
        is_generated = rng.random() < _GENERATED_SHARE
        pool = self._scenes if is_generated else self._crops
        example = pool[rng.integers(len(pool))]
        top, left = rng.integers(len(example.labels) - _SIDE + 1, size=2).tolist()
        return augment(_cut(example, top, left, _SIDE), rng, flip=self._flip, recolour=is_generated)


def _crops_of(
    lesson: Lesson, pyramid: Pyramid, count: int, rng: np.random.Generator
) -> Iterator[Example]:
    """Crop one photo, from the same tiles that the net will read."""
    labels = label_image(lesson.objects, pyramid.size)
    known = (label_image(lesson.unknown, pyramid.size) == 0) | (labels > 0)
    inradii = np.array([math.inf, *map(_inradius, lesson.objects)])

    places = defaultdict(list)
    known_pixels = np.flatnonzero(known)
    for _ in range(count):
        if lesson.objects and rng.random() < _CENTRED_SHARE:
            number = int(rng.integers(len(lesson.objects)))
            instance = lesson.objects[number]
            y, x = np.add(rng.choice(np.argwhere(instance.mask)), (instance.top, instance.left))
            wanted = math.exp(rng.uniform(*np.log(_INRADII))) / inradii[number + 1]
            steps = round(_STEPS_PER_OCTAVE * math.log2(min(wanted, _MOST_ZOOM) / 1.5))
            scale = 1.5 * 2 ** (steps / _STEPS_PER_OCTAVE)
        elif len(known_pixels):
            y, x = divmod(rng.choice(known_pixels), pyramid.size[1])
            scale = float(rng.choice(scales_for(pyramid.size)[0][:4]))
        else:
            continue
        tile = next(tile for core, tile in pyramid.tiles(scale) if core.holds(x, y))
        places[scale, tile].append((x, y))

    for (scale, tile), centres in sorted(places.items(), reverse=True):
        pixels, box = pyramid.cut(scale, tile)
        size = pixels.shape[:2]
        tile_labels = _resampled(labels, box, size)
        tile_known = _resampled(known.view(np.uint8), box, size) > 0
        tile_known &= inradii[tile_labels] * scale >= _LEAST_INRADIUS
        example = make_example(pixels, tile_labels, tile_known)
        for x, y in centres:
            top = np.clip((y - box.top) * scale - _KEPT_SIDE / 2, 0, max(size[0] - _KEPT_SIDE, 0))
            left = np.clip((x - box.left) * scale - _KEPT_SIDE / 2, 0, max(size[1] - _KEPT_SIDE, 0))
            yield _cut(example, int(top), int(left), _KEPT_SIDE)


def _inradius(instance: Instance) -> float:
    padded = np.pad(instance.mask, 1).view(np.uint8)
    return float(cv2.distanceTransform(padded, cv2.DIST_L2, 3).max()) - 0.5


def _resampled(image: NDArray[np.integer], box: Box, size: Sequence[int]) -> NDArray[np.int32]:
    """The nearest pixels of a photo's `image` `(H, W)`, on a grid of `size` over a box."""
    rows = box.top + (np.arange(size[0]) + 0.5) * (box.bottom - box.top) / size[0]
    columns = box.left + (np.arange(size[1]) + 0.5) * (box.right - box.left) / size[1]
    return np.asarray(image[np.ix_(rows.astype(int), columns.astype(int))], np.int32)


def _cut(example: Example, top: int, left: int, side: int) -> Example:
    """A square of an example. What lies beyond its edge is empty, and has no weight."""
    fields = []
    for field in example:
        part = field[top : top + side, left : left + side]
        channels = (0, 0) if part.ndim == 3 else ()
        padding = (*channels, 0, side - part.shape[1], 0, side - part.shape[0])
        fields.append(functional.pad(part, padding).clone(memory_format=torch.contiguous_format))
    return Example(*fields)
