"""From a user's images to what a model trains on, and to their true factors."""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from unbraid.psa.config import PSAConfig
from unbraid.shared.data import (
    ImageSet,
    check_images,
    open_labels,
)
from unbraid.shared.errors import InputError, warn
from unbraid.shared.progress import log, track

ImageData = str | os.PathLike[str] | NDArray[Any] | Tensor | Dataset[Any] | ImageSet
"""What users may give as images: a path in a known layout, an array, a tensor or a data set."""


def selected(images: ImageSet, config: PSAConfig) -> ImageSet:
    """The images that `max_objects` allows, under any `crop`."""
    if config.max_objects is not None and not images.has_truth:
        warn(f"{images.origin} has no masks to count objects in, so --max-objects is ignored.")
    elif config.max_objects is not None:
        indices = track(range(len(images)), "Counting objects", len(images))
        few = [index for index in indices if _object_count(images, index) <= config.max_objects]
        if not few:
            raise InputError(f"--max-objects: every image of {images.origin} has more objects.")
        log.info(f"{len(few)} of {len(images)} images have at most {config.max_objects} objects.")
        images = images.subset(few)
    return images if config.crop is None else images.centre_crop(config.crop)


def _object_count(images: ImageSet, index: int) -> int:
    try:
        labels = images.truth(index).instances
    except InputError:  # the check of all files reports it
        return 0
    return 0 if labels is None else int((labels.unique() > 0).sum())


def true_factors(images: ImageSet) -> NDArray[np.float64] | None:
    """`(M, objects, F)`, with NaN for objects that an image lacks. None if the data has none."""
    tables = []
    for index in range(len(images)):
        known = [np.asarray(rows, float) for rows in images.properties(index).values()]
        if not known or len({len(rows) for rows in known}) > 1:
            return None
        tables.append(np.hstack([rows.reshape(len(rows), rows[:1].size) for rows in known]))
    objects, width = np.max([table.shape for table in tables], 0)
    factors = np.full((len(tables), objects, width), np.nan)
    for rows, table in zip(factors, tables, strict=True):
        rows[: len(table), : table.shape[1]] = table
    return factors if factors.size else None


def open_labelled(photos: ImageSet, config: PSAConfig) -> ImageSet | None:
    """The photos that `--labelled` corrects, with their masks. They may lie among `photos`."""
    if config.labelled is None:
        return None
    labelled = open_labels(
        config.labelled,
        photos,
        flag="--labelled",
        teaching=True,
        # `all` speaks of the corrected photos. One that nobody has touched must be named.
        complete=config.complete or (),
        limits=config.limits(),
    )
    return check_images(labelled, skip_bad=config.skip_bad, masks=True).images
