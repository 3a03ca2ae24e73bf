"""The still ground of a recording, and the size and contrast of what moves over it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data import LazyFrame

Picture = NDArray[Any]

_SIDE, _SAMPLES = 512, 40
_LEAST_CONTRAST = 8  # in grey levels; less is taken for noise
_RARE = 0.03  # the share of the time in which the ground must show
_MOST_GHOST, _ALWAYS = 0.25, 0.7
_PATCHY, _SATURATION, _PATCH_BLUR, _PATCH_LEVEL = 0.6, 1.5, 1.6, 0.3


class Ground(NamedTuple):
    """What some frames of a recording say of it, at the size at which it is followed.

    Attributes:
        picture: uint8 `(h, w, 3)`, without the subjects.
        scale: The video's pixels in one of these.
        threshold: The contrast that sets a subject apart.
        width: The subject's thickness.
        patchy: Whether it often shows only in pieces, as a black mouse does by its paws.
        samples: Those frames.
    """

    picture: Picture
    scale: float
    threshold: float
    width: float
    patchy: bool
    samples: list[Picture]

    def contrast(self, frame: Picture) -> Picture:
        """How far each pixel is from the ground, uint8 `(h, w)`."""
        return _contrast(frame, self.picture)

    def bodies(self, contrast: Picture) -> tuple[Picture, float]:
        """The contrast of bodies alone, and the level that sets those apart.

        Legs, tails and specks are dropped. Of a patchy subject, they are blurred into one.
        """
        if self.patchy:
            gain = 255 / (_SATURATION * self.threshold)
            side = 2 * round(_PATCH_BLUR * self.width) + 1
            blurred = cv2.stackBlur(cv2.convertScaleAbs(contrast, alpha=gain), (side, side))
            return blurred, max(_PATCH_LEVEL * float(blurred.max()), 10)
        side = 2 * round(0.15 * self.width) + 1
        shape = cv2.MORPH_ELLIPSE if side <= 15 else cv2.MORPH_RECT
        disc = cv2.getStructuringElement(shape, (side, side))
        return cv2.morphologyEx(contrast, cv2.MORPH_OPEN, disc), self.threshold


def working_size(frame: LazyFrame) -> tuple[Picture, float]:
    """A frame as uint8 `(h, w, 3)`, shrunk by a whole factor; and that factor."""
    pixels = frame.pixels()
    if pixels.is_floating_point():
        pixels = (pixels * 255).round().byte()
    picture = np.ascontiguousarray(pixels.permute(1, 2, 0).numpy())
    factor = max(round(max(picture.shape[:2]) / _SIDE), 1)
    height, width = (max(side // factor, 1) for side in picture.shape[:2])
    whole = picture[: height * factor, : width * factor]
    return cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA), factor


def find_ground(frames: Iterable[LazyFrame]) -> Ground:
    """From 40 to 80 evenly spaced frames, however many there are."""
    samples: list[Picture] = []
    stride, scale = 1, 1.0
    for number, frame in enumerate(frames):
        if number % stride == 0:
            picture, scale = working_size(frame)
            samples.append(picture)
        if len(samples) > 2 * _SAMPLES:
            samples, stride = samples[::2], 2 * stride
    return measured(_without_residents(_without_ghosts(samples), samples), scale, samples)


def measured(picture: Picture, scale: float, samples: list[Picture]) -> Ground:
    """A ground, with the contrast and the size of what lies on it in `samples`."""
    contrasts = [_contrast(sample, picture) for sample in samples]
    threshold = _threshold(contrasts)
    masks = [(contrast > threshold).view(np.uint8) for contrast in contrasts]
    depths = [cv2.distanceTransform(mask, cv2.DIST_L2, 3).max() for mask in masks if mask.any()]
    thin, usual, thick = np.quantile(depths or [1], [0.15, 0.5, 0.85]).tolist()
    width = min(2 * usual, min(picture.shape[:2]))
    return Ground(picture, scale, threshold, width, thin < _PATCHY * thick, samples)


def _contrast(frame: Picture, ground: Picture) -> Picture:
    red, green, blue = cv2.split(cv2.absdiff(frame, ground))
    return cv2.blur(cv2.max(cv2.max(red, green), blue), (3, 3))


def _threshold(contrasts: list[Picture]) -> float:
    """Otsu's, on the roots, so that a few bright paws do not hide a dim body."""
    values = np.concatenate([contrast[::2, ::2].ravel() for contrast in contrasts])
    floor = max(_LEAST_CONTRAST / 2, 2 * float(np.median(values)))
    roots = (np.sqrt(values[values > floor] / 255) * 255).astype(np.uint8)
    if not roots.size:
        return _LEAST_CONTRAST
    level = cv2.threshold(roots[None], 0, 1, cv2.THRESH_OTSU)[0]
    return max(0.5 * (level / 255) ** 2 * 255, 2 * floor)


def _without_ghosts(samples: list[Picture]) -> Picture:
    """The median frame, less any subject that rests in one place for over half the time.

    Where the darkest or the lightest frames differ from the median, the ground is whichever has
    the weaker edge around that patch.
    """
    ordered = np.sort(np.stack(samples, -1), -1, kind="stable")
    rare = int(_RARE * len(samples))
    ground = ordered[..., len(samples) // 2].copy()
    extremes = ordered[..., rare], ordered[..., -1 - rare]
    # A coloured subject is lighter in one channel and darker in another.
    further = np.where(
        cv2.absdiff(extremes[0], ground) > cv2.absdiff(extremes[1], ground), *extremes
    )
    strongest = float(_contrast(further, ground).max())
    level = max(0.15 * strongest, _LEAST_CONTRAST)
    for other in (*map(np.ascontiguousarray, extremes), further):
        apart = _contrast(other, ground)
        patches = cv2.dilate((apart > level).view(np.uint8), np.ones((5, 5), np.uint8))
        count, labels = cv2.connectedComponents(patches)
        gain = np.bincount(labels.ravel(), (_edges(ground) - _edges(other)).ravel(), count)
        strong = np.bincount(labels[apart > 2 * level], minlength=count) > 0  # and no shadow
        swap = (strong & (gain > 0))[labels.astype(np.intp)] & (labels > 0)
        ground[swap] = other[swap]
    return np.asarray(ground)


def _edges(picture: Picture) -> Picture:
    steps = cv2.morphologyEx(picture, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return np.asarray(steps.max(-1), np.float32)


def _without_residents(ground: Picture, samples: list[Picture]) -> Picture:
    """Paint out a subject that never leaves its place: a patch that nearly all motion touches."""
    small = cv2.resize(ground, (48, 48), interpolation=cv2.INTER_AREA)
    plain = cv2.resize(cv2.medianBlur(small, 25), ground.shape[1::-1])
    contrasts = [_contrast(sample, ground) for sample in samples]
    level = max(0.4 * float(np.max(contrasts)), _LEAST_CONTRAST)
    patches = cv2.dilate(
        (_contrast(ground, plain) > level).view(np.uint8), np.ones((7, 7), np.uint8)
    )
    count, labels, stats, _ = cv2.connectedComponentsWithStats(patches)
    touches, moving = np.zeros(count), 0
    for contrast in contrasts:
        if (changed := contrast > level).any():
            touches[np.unique(labels[changed])] += 1
            moving += 1
    left, top, width, _, area = stats.T
    inside = (left > 0) & (top > 0) & (left + width < ground.shape[1])
    resident = inside & (touches > _ALWAYS * max(moving, 1)) & (area < _MOST_GHOST * labels.size)
    resident[0] = False
    return np.where(resident[labels][..., None], plain, ground)
