"""Reading every file once before the work starts, so that none fails an hour into it."""

import hashlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from unbraid.shared.data._bad_files import describe_error, raise_or_skip
from unbraid.shared.data.images._sets import ImageSet
from unbraid.shared.data.images._stored_runs import StoredScale
from unbraid.shared.errors import InputError, warn
from unbraid.shared.processes import distributed_map
from unbraid.shared.progress import track

T = TypeVar("T")

_QUEUE = 256  # images in flight at once, which bounds the memory
_MOST_THREADS = 8
_SAMPLED_SIDE = 32  # pixels a side that are looked at to tell a mask
_MOST_GREYS = 16  # in that sample of a mask
_FLAT_SHARE = 0.6  # of a label image's painted pixels equal their neighbour; few of a photo's do
_FEWEST_MASKS = 0.1  # of the files; fewer are more likely empty fields
_MOST_MASKS = 0.7  # of the files; more are the data itself, such as drawn shapes
_TURNED = (
    "The photo's EXIF rotation is applied, and the annotations were probably made without it. "
    "Export them again for the upright photos, or remove the photos' orientation tags."
)


class CheckedImages(NamedTuple):
    """What a check found."""

    images: ImageSet
    """The readable ones."""
    skipped: list[str]
    """Why each other one was left out."""
    digests: dict[int, str]
    """A short hash of each readable image, by its place in the set that was checked."""

    @property
    def fingerprint(self) -> str:
        """One hash of all the readable images."""
        return hashlib.sha256("".join(self.digests.values()).encode()).hexdigest()

    def by_name(self) -> dict[str, str]:
        """The same hashes, by each image's name."""
        return {self.images.name(i): digest for i, digest in enumerate(self.digests.values())}


class _Readable(NamedTuple):
    digest: str
    has_few_greys: bool
    """As a mask has, but also a drawing."""
    is_label_image: bool


def check_images(images: ImageSet, *, skip_bad: bool, masks: bool = False) -> CheckedImages:
    """Decode every image, and with `masks` its truth too. A broken one is refused or skipped."""
    images.reading()  # before the threads would each fit it
    inspect = partial(_inspect, images, skip_bad=skip_bad, masks=masks)
    check_some = partial(_check_each, inspect, threads=images.encoded)
    results = distributed_map(check_some, range(len(images)))
    bad = [result for result in results if isinstance(result, str)]
    raise_or_skip(bad, len(images), images.origin, skip_bad=skip_bad)

    readable = {index: one for index, one in enumerate(results) if not isinstance(one, str)}
    labels = _stray_labels(images, readable)
    skipped = bad + [f"{images.name(index)} is a label image." for index in labels]
    digests = {index: one.digest for index, one in readable.items() if index not in labels}
    return CheckedImages(images.subset(list(digests)) if skipped else images, skipped, digests)


def _inspect(images: ImageSet, index: int, *, skip_bad: bool, masks: bool) -> _Readable | str:
    """What an image is like, or why it cannot be read."""
    try:
        pixels = images.pixels(index) if masks else images.preview(index)
        if masks:
            _check_sizes(images, index, pixels)
        digest = images.digest(index)[:8].hex()
        greys = _sampled_greys(pixels) if images.encoded and not masks else None
        if greys is None:
            return _Readable(digest, False, False)
        has_few_greys = 2 <= len(greys.unique()) <= _MOST_GREYS
        is_label_image = _is_flat_picture(pixels) and _counts_objects(images, index)
        return _Readable(digest, has_few_greys, is_label_image)
    except InputError as error:
        return describe_error(error, skip_bad=skip_bad)


def _check_sizes(images: ImageSet, index: int, pixels: Tensor) -> None:
    height, width = pixels.shape[1:]
    for mask in images.truth(index):
        if mask is not None and mask.shape != (height, width):
            cure = _TURNED if mask.shape == (width, height) else "Give both the same size."
            raise InputError(
                f"{images.name(index)} in {images.origin} is {width}x{height} but its mask is "
                f"{mask.shape[-1]}x{mask.shape[0]}. {cure}"
            )


def _sampled_greys(pixels: Tensor) -> Tensor | None:
    """Some pixels of a grey image or volume; None of a colour image."""
    steps = (slice(None, None, math.ceil(side / _SAMPLED_SIDE)) for side in pixels.shape[1:])
    some = pixels[(slice(None), *steps)]
    return some[0] if (some == some[0]).all() else None


def _is_flat_picture(pixels: Tensor) -> bool:
    rows = pixels[0, :: math.ceil(pixels.shape[1] / _SAMPLED_SIDE)]
    return rows.ndim == 2 and bool((rows[:, 1:] == rows[:, :-1]).float().mean() > _FLAT_SHARE)


def _counts_objects(images: ImageSet, index: int) -> bool:
    """Whether an image is flat regions of 1, 2, 3 and so on, which a viewer would show as black."""
    if isinstance(images.reading().brightness, StoredScale):  # its run was trained on them too
        return False
    values = images.raw(index).values[0]
    if values.dtype.kind not in "iu" or values.min() != 0:
        return False
    painted = values[:, 1:] > 0
    if not painted.any() or values.max() >= 2 * len(np.unique(values)):
        return False
    # Most labels must be flat. In a dark photo only the ground's few values are.
    labels = values[:, 1:][painted].astype(np.intp)
    is_flat = (values[:, 1:] == values[:, :-1])[painted]
    areas = np.bincount(labels)
    flat_shares = np.bincount(labels, is_flat)[areas > 0] / areas[areas > 0]
    return bool(np.median(flat_shares) > _FLAT_SHARE)


def _stray_labels(images: ImageSet, readable: dict[int, _Readable]) -> dict[int, _Readable]:
    """The label images that lie among photos under names that do not give them away."""
    most = _MOST_MASKS * len(images)
    labels = {index: one for index, one in readable.items() if one.is_label_image}
    if len(labels) > most:
        return {}
    if labels:
        warn(
            f"{images.origin}: {len(labels)} file(s), such as {images.name(min(labels))}, hold "
            "numbered objects, as label images do. They are left out."
        )
    doubtful = [
        index for index, one in readable.items() if one.has_few_greys and index not in labels
    ]
    if _FEWEST_MASKS * len(images) <= len(doubtful) <= most:
        warn(
            f"{images.origin}: {len(doubtful)} file(s), such as {images.name(doubtful[0])}, have "
            "only a few grey values, as masks do. If they are labels, move them elsewhere."
        )
    return labels


def _check_each(
    inspect: Callable[[int], T], indices: Sequence[int], *, threads: bool
) -> Iterator[T]:
    """`inspect` of each index, in order, with progress."""
    count = len(indices)

    def in_threads() -> Iterator[T]:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
            for start in range(0, count, _QUEUE):
                yield from pool.map(inspect, indices[start : start + _QUEUE])

    return track(in_threads() if threads else map(inspect, indices), "Checking files", count)
