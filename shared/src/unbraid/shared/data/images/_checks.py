"""Reading every file once before the work starts, so that none fails an hour into it."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, TypeVar

from torch import Tensor

from unbraid.shared.data._bad_files import describe_error, raise_or_skip
from unbraid.shared.data.images._sets import ImageSet
from unbraid.shared.errors import InputError, warn
from unbraid.shared.processes import distributed_map
from unbraid.shared.progress import track

T = TypeVar("T")

_QUEUE = 256
_MOST_LABELS = 16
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


def check_images(images: ImageSet, *, skip_bad: bool, masks: bool = False) -> CheckedImages:
    """Decode every image, and with `masks` its truth too. A broken one is refused or skipped."""

    def inspect(index: int) -> bytes | str:
        try:
            pixels = images.pixels(index) if masks else images.preview(index)
            size = pixels.shape[1:]
            for mask in images.truth(index) if masks else ():
                if mask is not None and mask.shape != size:
                    cure = _TURNED if mask.shape == size[::-1] else "Give both the same size."
                    raise InputError(
                        f"{images.name(index)} in {images.origin} is {size[1]}x{size[0]} but its "
                        f"mask is {mask.shape[-1]}x{mask.shape[0]}. {cure}"
                    )
            if images.encoded and _looks_like_labels(pixels):
                labels.append(index)
            return images.digest(index)
        except InputError as error:
            return describe_error(error, skip_bad=skip_bad)

    labels: list[int] = []
    images.reading()  # before the threads would each fit it
    digests, bad = {}, []
    results = distributed_map(
        partial(_check_each, inspect, threads=images.encoded), range(len(images))
    )
    for index, result in enumerate(results):
        if isinstance(result, str):
            bad.append(result)
        else:
            digests[index] = result[:8].hex()
    raise_or_skip(bad, len(images), images.origin, skip_bad=skip_bad)
    if 0.1 * len(images) <= len(labels) <= 0.7 * len(images):
        warn(
            f"{images.origin}: {len(labels)} file(s), such as {images.name(min(labels))}, have "
            "only a few grey values, as masks do. If they are labels, move them elsewhere."
        )
    return CheckedImages(images.subset(list(digests)) if bad else images, bad, digests)


def _looks_like_labels(pixels: Tensor) -> bool:
    some = pixels[(slice(None), *(slice(None, None, -(-side // 32)) for side in pixels.shape[1:]))]
    return bool((some == some[0]).all()) and 2 <= len(some[0].unique()) <= _MOST_LABELS


def _check_each(
    inspect: Callable[[int], T], indices: Sequence[int], *, threads: bool
) -> Iterator[T]:
    """`inspect` of each index, in order, with progress."""
    count = len(indices)

    def in_threads() -> Iterator[T]:
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            for start in range(0, count, _QUEUE):
                yield from pool.map(inspect, indices[start : start + _QUEUE])

    return track(in_threads() if threads else map(inspect, indices), "Checking files", count)
