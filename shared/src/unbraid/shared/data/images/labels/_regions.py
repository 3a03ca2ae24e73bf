"""From the painted regions of a label image to its objects.

Tools differ in three ways, which are undone in turn: they smooth the edges, they give the ground
another value than 0, and they use one value for several objects.
"""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import label

from unbraid.shared.data.images._raw import Values
from unbraid.shared.errors import InputError, note, warn

Labels = NDArray[np.int64]
Mask = NDArray[np.bool_]

_LEAST_BLENDED = 0.15  # of the pixels at edges; thin objects that cross give far fewer
_BLUR_REACH = 4  # pixels; interpolation spreads an edge no further
_MOST_FAR = 0.2  # of the blended pixels; a picture has them everywhere, and not just at edges
_LEAST_EXACT = 0.4  # of a smoothed binary mask's pixels are still exactly black or white
_LEVEL_TOLERANCE = 0.15  # of the range; the most that compression moves a flat region
_GROUND_BORDER = 0.5  # the share of the image's border from which a value is the ground
_GROUND_SPAN = 0.95  # or the share of both sides that it spans
_LEAST_PART = 0.25  # of a value's largest part; smaller ones are crumbs of the same object
_MOST_PARTS = 3  # into which something in front may cut an object
_CLASS_PARTS = 2.5  # parts per value from which the values are classes
_WIDEST_CUT = 0.5  # times an object's length; parts that lie further apart are two objects


def find_instances(values: Values, path: Path) -> Labels:
    """From `(H, W, C)` to labels `(H, W)`, with 0 for the ground and 1 to N for the objects."""
    codes, colours = _numbered(values)
    blended = _blended(codes, values.sum(-1, np.float64))
    if blended is not None:
        binary = _thresholded(values)
        if binary is None:
            return _sharpened(values, codes, colours, blended, path)
        warn(f"{path.parent}: some masks were smoothed or compressed, and are cut at half height.")
        codes, colours = _numbered(binary[..., None].astype(np.uint8))
    ground = _ground(codes, colours, path)
    return _separated(np.where(codes == ground, 0, codes + 1), path)


def _numbered(values: Values) -> tuple[Labels, Values]:
    """The number of each pixel's colour `(H, W)`, from 0, and the colours `(K, C)`."""
    codes = np.zeros(values.shape[:2], np.int64)
    for channel in np.moveaxis(values, -1, 0):
        levels = np.unique(channel)
        codes = codes * len(levels) + np.searchsorted(levels, channel)
        if values.shape[-1] > 1:
            codes = np.searchsorted(np.unique(codes), codes)
    colours = np.zeros((codes.max() + 1, values.shape[-1]), values.dtype)
    colours[codes] = values
    return codes, colours


def _parts(codes: Labels) -> Labels:
    """A number for each connected region of one code. Code 0 stays 0."""
    return np.asarray(label(codes, connectivity=2), np.int64)  # type: ignore[no-untyped-call]


def _blended(codes: Labels, shade: NDArray[np.float64]) -> Mask | None:
    """The pixels of regions too thin to have an inside, if they show that edges were blended."""
    darkest = ndimage.minimum_filter(shade, 3)
    brightest = ndimage.maximum_filter(shade, 3)
    edges = darkest < brightest
    between = (darkest < shade) & (shade < brightest)
    least = _LEAST_BLENDED * edges.sum()
    if between.sum() <= least:
        return None
    parts = _parts(codes + 1)
    has_inside = np.bincount(parts[~edges], minlength=parts.max() + 1) > 0
    thin = ~has_inside[parts]
    return thin if (thin & between).sum() > least else None


def _thresholded(values: Values) -> Mask | None:
    """The brighter half, if the image is a black-and-white mask but for its edges."""
    if values.shape[-1] > 1:
        return None
    grey = values[..., 0].astype(np.float64)
    unit = (grey - grey.min()) / np.ptp(grey)
    if np.isin(unit, (0, 1)).mean() < _LEAST_EXACT:
        return None
    bright = unit > 0.5
    for side, level in ((bright, 1), (~bright, 0)):
        inside = unit[ndimage.binary_erosion(side, iterations=2)]
        if not len(inside) or np.percentile(abs(inside - level), 95) > _LEVEL_TOLERANCE:
            return None
    return np.asarray(bright)


def _sharpened(values: Values, codes: Labels, colours: Values, blended: Mask, path: Path) -> Labels:
    """Give each blended pixel to the nearest object or to the ground, whichever it is more like."""
    ground = _ground(codes, colours, path, quiet=True)
    solid = np.where(blended | (codes == ground), 0, codes + 1)
    distance, nearest = ndimage.distance_transform_edt(solid == 0, return_indices=True)
    far = blended & (codes != ground) & (distance > _BLUR_REACH)
    is_jpeg = path.suffix.lower() in (".jpg", ".jpeg")
    if ground is None or is_jpeg or not solid.any() or far.sum() > _MOST_FAR * blended.sum():
        raise InputError(
            f"{path} has {len(colours)} shades that blend into each other, so it is a photo, an "
            "overlay or a heavily smoothed mask, and not labels. Give a PNG or TIFF with one value "
            "for each object, and resize it only by nearest neighbours."
        )
    warn(f"{path.parent}: some masks have smoothed edges, which are made sharp again.")
    own = values.astype(np.float32)
    from_object = np.square(own - own[tuple(nearest)]).sum(-1)
    from_ground = np.square(own - colours[ground]).sum(-1)
    joins = (solid > 0) | (blended & (from_object <= from_ground))
    # The objects are told apart first, since their blended edges may touch.
    instances = np.where(joins, _separated(solid, path)[tuple(nearest)], 0)

    # A small object is all edge. Unlike the ringing around a large one, it is far from faint.
    blobs = _parts(np.where(from_ground > from_ground[solid > 0].min() / 4, 1, 0))
    has_inside = np.isin(blobs, blobs[solid > 0])
    small = (blobs > 0) & ~has_inside & np.isin(blobs, blobs[far])
    instances = np.where(has_inside, instances, 0)
    return np.where(small, _parts(small.astype(np.int64)) + instances.max(), instances)


def _ground(codes: Labels, colours: Values, path: Path, *, quiet: bool = False) -> int | None:
    """The code of the background. Objects that fill the frame have none."""
    border = np.concatenate([codes[0], codes[-1], codes[:, 0], codes[:, -1]])
    commonest = int(np.bincount(border).argmax())
    surrounds = (border == commonest).mean() > _GROUND_BORDER
    zeros = np.flatnonzero(~colours.any(-1))
    if len(zeros):
        zero = int(zeros[0])
        if zero == commonest or not surrounds or not _lies_within(codes, zero, commonest):
            return zero
    elif not (surrounds or len(colours) <= 2 or _spans_frame(codes == commonest)):
        return None
    if not quiet:
        value = ", ".join(f"{number:g}" for number in colours[commonest])
        say = warn if len(zeros) else note
        say(f"{path.parent}: the value {value} surrounds the others, and is taken for the ground.")
    return commonest


def _lies_within(codes: Labels, inner: int, outer: int) -> bool:
    """Whether `outer` is nearly all one region, and most regions of `inner` are holes in it."""
    sizes = np.bincount(_parts(np.where(codes == outer, 1, 0)).ravel())[1:]
    holes = _parts(np.where(codes == inner, 1, 0))
    at_border = np.union1d(holes[[0, -1]], holes[:, [0, -1]])
    is_one_region = sizes.max() > 0.9 * sizes.sum()
    return bool(is_one_region and np.count_nonzero(at_border) <= holes.max() / 2)


def _spans_frame(mask: Mask) -> bool:
    return bool(min(mask.any(0).mean(), mask.any(1).mean()) >= _GROUND_SPAN)


def _separated(labels: Labels, path: Path) -> Labels:
    """Number the objects from 1. One value may be a class, or one object that is cut in parts."""
    parts = _parts(labels)
    value_of = np.zeros(parts.max() + 1, np.int64)
    value_of[parts] = labels
    areas = np.bincount(parts.ravel())
    boxes = [(slice(0), slice(0)), *ndimage.find_objects(parts)]
    by_value: dict[int, list[int]] = {}
    for part in np.lexsort((-areas, value_of))[1:].tolist():  # the largest of each value first
        by_value.setdefault(int(value_of[part]), []).append(part)
    large = {
        value: [part for part in own if areas[part] >= _LEAST_PART * areas[own[0]]]
        for value, own in by_value.items()
    }
    part_count = sum(map(len, large.values()))
    are_classes = len(by_value) == 1 or part_count >= _CLASS_PARTS * len(by_value)

    numbers = np.zeros_like(value_of)
    count = 0
    for value, (largest, *others) in by_value.items():
        count += 1
        numbers[[largest, *others]] = count
        is_class = are_classes or len(large[value]) > _MOST_PARTS
        for part in others:
            if is_class or (part in large[value] and _far_apart(boxes[largest], boxes[part])):
                count += 1
                numbers[part] = count
    if count > len(by_value):
        note(f"{path.parent}: separate regions of one value are read as separate objects.")
    return numbers[parts]


def _far_apart(first: tuple[slice, slice], second: tuple[slice, slice]) -> bool:
    gap = max(max(a.start - b.stop, b.start - a.stop) for a, b in zip(first, second, strict=True))
    length = max(side.stop - side.start for side in first)
    return bool(gap > _WIDEST_CUT * length)
