"""Showing a user which labels were read, in words and drawn on their photos."""

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from unbraid.shared.data.images._resize import as_bytes
from unbraid.shared.data.images._sets import ImageSet

_SIDE = 512  # pixels; the longer side of a drawing
_TINT = 0.35  # of an object's colour over the photo
_GOLDEN_ANGLE = 68.75  # in OpenCV's hues of 0 to 180; neighbouring labels get distant colours
_FALSE_COLOUR = (255, 0, 0)
_UNKNOWN_COLOUR = (128, 128, 128)


def describe_labels(labelled: ImageSet) -> list[str]:
    """Lines on how many photos, objects and classes were read."""
    counts = []
    marked = 0
    for index in range(len(labelled)):
        truth = labelled.truth(index)
        counts.append(
            0 if truth.instances is None else int(truth.instances.unique().count_nonzero())
        )
        if truth.not_objects is not None:
            marked += 1
    spread = f", {min(counts)} to {max(counts)} in each" if min(counts) < max(counts) else ""
    lines = [f"Labels: {sum(counts)} object(s) in {len(counts)} photo(s){spread}."]
    if marked:
        lines.append(f"False objects are marked in {marked} photo(s).")
    names = labelled.class_names()
    if len(names) > 1:
        lines.append(f"Classes: {', '.join(names.values())}.")
    return lines


def draw_labels(labelled: ImageSet, index: int) -> Image.Image:
    """A photo with each object tinted and outlined. False ones are red, and unknown pixels grey."""
    photo = as_bytes(labelled.pixels(index)).permute(1, 2, 0).numpy()
    scale = _SIDE / max(photo.shape[:2])
    size = max(round(photo.shape[1] * scale), 1), max(round(photo.shape[0] * scale), 1)
    picture = cv2.resize(np.ascontiguousarray(photo), size, interpolation=cv2.INTER_AREA)

    def resized(mask: Tensor) -> NDArray[np.int32]:
        return np.array(Image.fromarray(mask.int().numpy()).resize(size, Image.Resampling.NEAREST))

    truth = labelled.truth(index)
    if truth.instances is not None:
        labels = resized(truth.instances)
        hues = (labels * _GOLDEN_ANGLE % 180).astype(np.uint8)
        vivid = np.full_like(hues, 255)
        colours = cv2.cvtColor(np.dstack([hues, vivid, vivid]), cv2.COLOR_HSV2RGB)
        padded = np.pad(labels, 1, mode="edge")
        outline = (labels != padded[:-2, 1:-1]) | (labels != padded[2:, 1:-1])
        outline |= (labels != padded[1:-1, :-2]) | (labels != padded[1:-1, 2:])
        weight = np.where(labels == 0, 0, np.where(outline, 1, _TINT))[..., None]
        picture = (picture * (1 - weight) + colours * weight).astype(np.uint8)
    for mask in (truth.ignore, truth.crowd):
        if mask is not None:
            picture[resized(mask) > 0] = _UNKNOWN_COLOUR
    if truth.not_objects is not None:
        picture[resized(truth.not_objects) > 0] = _FALSE_COLOUR
    return Image.fromarray(picture)
