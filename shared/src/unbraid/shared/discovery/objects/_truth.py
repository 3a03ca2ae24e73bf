"""A user's masks, as objects."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from unbraid.shared.data import GroundTruthMasks, ImageSet
from unbraid.shared.discovery.objects._instances import Instance, instances_of


def class_names(images: ImageSet) -> dict[int, str]:
    """The names of the classes that the masks show, by label. A single class needs no name."""
    names = images.class_names()
    if len(names) < 2:
        return {}
    shown: set[int] = set()
    for index in range(len(images)):
        classes = images.truth(index).classes
        if classes is not None:
            shown.update(classes.unique().tolist())
    used = {label: name for label, name in names.items() if label in shown}
    return used if len(used) > 1 else {}


def true_objects(
    images: ImageSet,
    index: int,
    labels: Sequence[int] = (),
    truth: GroundTruthMasks | None = None,
) -> list[Instance]:
    """The true objects of one photo.

    Args:
        images: Photos with masks.
        index: The photo's number.
        labels: Class labels. An object's category is the place of its class among them.
        truth: The photo's masks, if they have been read already.

    Returns:
        Each object whole, even where another lies over it.
    """
    truth = truth or images.truth(index)
    if truth.instances is None:
        return []
    if truth.ignore is not None and truth.ignore.any():  # one label image cannot hold overlaps
        objects = [whole for mask in images.object_masks(index) for whole in as_region(mask)]
    else:
        objects = instances_of(truth.instances.numpy())
    if not labels or truth.classes is None:
        return objects
    classified = []
    for instance in objects:
        label = int(np.bincount(truth.classes.numpy()[instance.window][instance.mask]).argmax())
        classified.append(instance._replace(category=labels.index(label) if label in labels else 0))
    return classified


def as_region(mask: Tensor | None) -> list[Instance]:
    """A boolean mask `(H, W)` as a list of one instance, or of none if it is absent or empty."""
    return [Instance.of(mask.numpy())] if mask is not None and mask.any() else []
