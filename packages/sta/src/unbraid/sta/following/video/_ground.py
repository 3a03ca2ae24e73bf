"""The still ground of a recording, and the size and contrast of what moves over it."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data.video import LazyFrame

Picture = NDArray[Any]
"""An image as OpenCV takes and gives it, whose types leave the dtype open."""

_WORKING_SIDE = 512  # frames are shrunk to about this many pixels
_SAMPLES = 40  # the ground is taken from between this many frames and twice as many
_LEAST_CONTRAST = 8  # grey levels; less is taken for noise
_OTHER_LIGHT = 0.25  # a frame whose brightness is off by more than this share is in another light
_NOISE_PEAK = 2  # times the median contrast: about how high noise alone gets
_FAINTEST = 0.15  # of the subject's strongest contrast; a frame with less does not have it
_RARE = 0.03  # the share of the time in which the ground must show
_GHOST_CONTRAST = 0.15  # of the strongest; a weaker patch is no resting subject
_RESIDENT_CONTRAST = 0.4  # of the strongest
_LARGEST_RESIDENT = 0.25  # of the frame
_NEARLY_ALWAYS = 0.7  # the share of all motion that must touch a resident subject
_PATCHY = 0.6  # a subject is patchy if it is often thinner than this share of its thickest
_PATCH_SATURATION = 1.5  # times the threshold; a patch counts no more for being brighter
_PATCH_BLUR = 1.6  # times the subject's width, which joins paws into one body
_PATCH_LEVEL = 0.3  # of the blurred picture's peak
_LEAST_PATCH_LEVEL = 10  # grey levels above those of the noise
_LIMB = 0.15  # times the subject's width: the radius of the legs and tails that are dropped
_LARGEST_DISC = 15  # pixels; beyond this a square is used, which is much quicker


class Ground(NamedTuple):
    """What some frames of a recording say of it, at the size at which it is followed.

    Attributes:
        picture: uint8 `(h, w, 3)`, without the subjects.
        scale: The video's pixels in one of these.
        threshold: The contrast that sets a subject apart.
        noise: The median contrast of the bare ground.
        width: The subject's thickness.
        patchy: Whether it often shows only in pieces, as a black mouse does by its paws.
        samples: Those of the frames that show a subject.
    """

    picture: Picture
    scale: float
    threshold: float
    noise: float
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
            gain = 255 / (_PATCH_SATURATION * self.threshold)
            side = 2 * round(_PATCH_BLUR * self.width) + 1
            blurred = cv2.stackBlur(cv2.convertScaleAbs(contrast, alpha=gain), (side, side))
            least = _LEAST_PATCH_LEVEL + 1.25 * gain * self.noise
            return blurred, max(_PATCH_LEVEL * float(blurred.max()), least)
        side = 2 * round(_LIMB * self.width) + 1
        shape = cv2.MORPH_ELLIPSE if side <= _LARGEST_DISC else cv2.MORPH_RECT
        disc = cv2.getStructuringElement(shape, (side, side))
        return cv2.morphologyEx(contrast, cv2.MORPH_OPEN, disc), self.threshold


def working_size(frame: LazyFrame) -> tuple[Picture, float]:
    """A frame as uint8 `(h, w, 3)`, shrunk by a whole factor; and that factor."""
    pixels = frame.pixels()
    if pixels.is_floating_point():
        pixels = (pixels * 255).round().byte()
    picture = np.ascontiguousarray(pixels.permute(1, 2, 0).numpy())
    factor = max(round(max(picture.shape[:2]) / _WORKING_SIDE), 1)
    if factor == 1:
        return picture, factor
    height, width = (max(side // factor, 1) for side in picture.shape[:2])
    whole = picture[: height * factor, : width * factor]
    return cv2.resize(whole, (width, height), interpolation=cv2.INTER_AREA), factor


def find_ground(frames: Iterable[LazyFrame]) -> Ground:
    """Estimate the ground from 40 to 80 evenly spaced frames, however many there are."""
    samples: list[Picture] = []
    stride = 1
    scale = 1.0
    for number, frame in enumerate(frames):
        if number % stride == 0:
            picture, scale = working_size(frame)
            samples.append(picture)
        if len(samples) > 2 * _SAMPLES:
            samples = samples[::2]
            stride *= 2
    samples = _in_usual_light(samples)
    ground = _without_residents(_without_ghosts(samples), samples)
    return measure_ground(ground, scale, samples)


def is_blank(picture: Picture) -> bool:
    """Whether a frame shows nothing but noise, as when the light is out."""
    smooth = cv2.blur(picture, (5, 5))
    darkest, lightest, _, _ = cv2.minMaxLoc(smooth.reshape(len(smooth), -1))
    return lightest - darkest <= _LEAST_CONTRAST


def _in_usual_light(samples: list[Picture]) -> list[Picture]:
    """Leave out the frames in which the light is out or dimmed, or the lens is covered."""
    shown = [sample for sample in samples if not is_blank(sample)] or samples
    levels = np.array([np.median(sample[::4, ::4]) for sample in shown])
    usual = float(np.quantile(levels, 0.5, method="higher"))
    is_usual = np.abs(levels - usual) <= max(_OTHER_LIGHT * usual, _LEAST_CONTRAST)
    return list(itertools.compress(shown, is_usual))


def measure_ground(picture: Picture, scale: float, samples: list[Picture]) -> Ground:
    """Measure the contrast and the size of what lies on the ground `picture` in `samples`."""
    contrasts = [_contrast(sample, picture) for sample in samples]
    noise = float(np.median([contrast[::4, ::4] for contrast in contrasts]))
    # A subject may be away for most of the time, and the empty frames say nothing of it.
    peaks = np.array([contrast.max() for contrast in contrasts]) - _NOISE_PEAK * noise
    is_occupied = peaks >= min(_FAINTEST * np.quantile(peaks, 0.95), peaks.max())
    samples = list(itertools.compress(samples, is_occupied))
    contrasts = list(itertools.compress(contrasts, is_occupied))
    threshold = _threshold(contrasts)
    masks = [(contrast > threshold).view(np.uint8) for contrast in contrasts]
    depths = [cv2.distanceTransform(mask, cv2.DIST_L2, 3).max() for mask in masks if mask.any()]
    thin, usual, thick = np.quantile(depths or [1], [0.15, 0.5, 0.85]).tolist()
    width = min(2 * usual, *picture.shape[:2])
    return Ground(picture, scale, threshold, noise, width, thin < _PATCHY * thick, samples)


def _contrast(frame: Picture, ground: Picture) -> Picture:
    red, green, blue = cv2.split(cv2.absdiff(frame, ground))
    return cv2.blur(cv2.max(cv2.max(red, green), blue), (3, 3))


def _threshold(contrasts: list[Picture]) -> float:
    """Otsu's threshold, on the square roots, so that a few bright paws do not hide a dim body."""
    values = np.concatenate([contrast[::2, ::2].ravel() for contrast in contrasts])
    noise = max(_LEAST_CONTRAST / 2, 2 * float(np.median(values)))
    roots = (np.sqrt(values[values > noise] / 255) * 255).astype(np.uint8)
    if not roots.size:
        return _LEAST_CONTRAST
    level = cv2.threshold(roots[None], 0, 1, cv2.THRESH_OTSU)[0]
    return max(0.5 * (level / 255) ** 2 * 255, 2 * noise)


def _without_ghosts(samples: list[Picture]) -> Picture:
    """The median frame, less any subject that rests in one place for over half the time.

    Where the darkest or the lightest frames differ from the median, the ground is whichever has
    the weaker edge around that patch.
    """
    ordered = np.sort(np.stack(samples, -1), -1, kind="stable")
    rare = int(_RARE * len(samples))
    ground = ordered[..., len(samples) // 2].copy()
    darkest = ordered[..., rare].copy()
    lightest = ordered[..., -1 - rare].copy()
    # A coloured subject is lighter in one channel and darker in another.
    is_darker = cv2.absdiff(darkest, ground) > cv2.absdiff(lightest, ground)
    furthest = np.where(is_darker, darkest, lightest)
    level = max(_GHOST_CONTRAST * float(_contrast(furthest, ground).max()), _LEAST_CONTRAST)
    for other in (darkest, lightest, furthest):
        apart = _contrast(other, ground)
        patches = cv2.dilate((apart > level).view(np.uint8), np.ones((5, 5), np.uint8))
        count, labels = cv2.connectedComponents(patches)
        edge_lost = np.bincount(labels.ravel(), (_edges(ground) - _edges(other)).ravel(), count)
        is_no_shadow = np.bincount(labels[apart > 2 * level], minlength=count) > 0
        swap = (is_no_shadow & (edge_lost > 0))[labels.astype(np.intp)] & (labels > 0)
        ground[swap] = other[swap]
    return np.asarray(ground)


def _edges(picture: Picture) -> Picture:
    steps = cv2.morphologyEx(picture, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    red, green, blue = cv2.split(steps)
    return cv2.max(cv2.max(red, green), blue).astype(np.float32)


def _without_residents(ground: Picture, samples: list[Picture]) -> Picture:
    """Paint out a subject that never leaves its place: a patch that nearly all motion touches."""
    small = cv2.resize(ground, (48, 48), interpolation=cv2.INTER_AREA)
    plain = cv2.resize(cv2.medianBlur(small, 25), ground.shape[1::-1])
    contrasts = [_contrast(sample, ground) for sample in samples]
    level = max(_RESIDENT_CONTRAST * float(np.max(contrasts)), _LEAST_CONTRAST)
    stands_out = (_contrast(ground, plain) > level).view(np.uint8)
    patches = cv2.dilate(stands_out, np.ones((7, 7), np.uint8))
    count, labels, stats, _ = cv2.connectedComponentsWithStats(patches)
    touches = np.zeros(count)
    moving = 0
    for contrast in contrasts:
        changed = contrast > level
        if changed.any():
            touches[np.unique(labels[changed])] += 1
            moving += 1
    left, top, width, _, area = stats.T
    inside = (left > 0) & (top > 0) & (left + width < ground.shape[1])
    is_small = area < _LARGEST_RESIDENT * labels.size
    resident = inside & is_small & (touches > _NEARLY_ALWAYS * max(moving, 1))
    resident[0] = False  # the label of everything else
    return np.where(resident[labels][..., None], plain, ground)
