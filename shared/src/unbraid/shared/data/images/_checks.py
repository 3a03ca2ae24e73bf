"""Reading every file once before the work starts, so that none fails an hour into it."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, TypeVar

from unbraid.shared.data._bad_files import describe_error, raise_or_skip
from unbraid.shared.data.images._sets import ImageSet
from unbraid.shared.errors import InputError
from unbraid.shared.processes import distributed_map
from unbraid.shared.progress import track

T = TypeVar("T")

_QUEUE = 256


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
            size = images.pixels(index).shape[1:]
            for mask in images.truth(index) if masks else ():
                if mask is not None and mask.shape != size:
                    raise InputError(
                        f"{images.name(index)} in {images.origin} is {size[1]}x{size[0]} but its "
                        f"mask is {mask.shape[-1]}x{mask.shape[0]}. Give both the same size."
                    )
        except InputError as error:
            return describe_error(error, skip_bad=skip_bad)
        return images.digest(index)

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
    return CheckedImages(images.subset(list(digests)) if bad else images, bad, digests)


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
