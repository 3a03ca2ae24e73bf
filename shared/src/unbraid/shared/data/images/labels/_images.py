"""Label images, in which each object is painted in a value or a colour."""

import os
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.data.images._raw import Values
from unbraid.shared.data.images._sets import GroundTruthMasks
from unbraid.shared.data.images.formats import _pillow
from unbraid.shared.data.images.formats._tiff import is_tiff, open_tiff
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits

_VOID = 255  # VOC's mark for pixels of unknown truth
_MOST_BESIDE_VOID = 200  # among more labels than this, 255 may be just one more


def read_labels(path: str | os.PathLike[str], *, limits: Limits = USUAL_LIMITS) -> Tensor:
    """Read a mask as int64 `(H, W)`: grey values, or the indices of a palette image."""
    values, _ = _stored(Path(path), limits)
    colours = values[..., :3] if values.shape[-1] > 2 else values[..., :1]
    if (colours != colours[..., :1]).any():
        raise InputError(f"{path} holds colours, not labels. Save it as grey or palette PNG.")
    return torch.from_numpy(values[..., 0].astype(np.int64))


def read_instances(path: Path, limits: Limits) -> GroundTruthMasks:
    """The objects of a label image, numbered from 1, whichever way its tool painted them."""
    # Imported here, since SciPy is slow to import and most commands read no labels.
    from unbraid.shared.data.images.labels._regions import find_instances

    values, has_palette = _stored(path, limits)
    values = _without_idle_channels(np.nan_to_num(values))
    unknown = _unknown(values, has_palette)
    if np.concatenate([unknown[[0, -1]], unknown[:, [0, -1]].T], 1).mean() > 0.5:
        unknown[:] = False  # what surrounds the objects is their ground
    instances = find_instances(np.where(unknown[..., None], 0, values), path)
    ignore = torch.from_numpy(unknown) if unknown.any() else None
    return GroundTruthMasks(torch.from_numpy(instances), ignore=ignore)


def read_marks(path: Path, limits: Limits) -> Tensor:
    """The painted pixels `(H, W)` of a label image."""
    values, _ = _stored(path, limits)
    return torch.from_numpy(np.asarray(_without_idle_channels(values).any(-1)))


def _stored(path: Path, limits: Limits) -> tuple[Values, bool]:
    """The numbers `(H, W, C)` in the file, and whether they index a palette."""
    if is_tiff(path):
        with open_tiff(path, limits) as tiff:
            if tiff.has_plain_values:
                stacks = tiff.stills("max")
                if len(stacks) != 1:
                    raise InputError(f"{path} holds {len(stacks)} label images. Save one per file.")
                return tiff.read(stacks[0]).values.transpose(1, 2, 0), False
    image = _pillow.decode(path, limits)
    values = np.atleast_3d(np.array(image))
    return values.astype(np.uint8) if values.dtype == np.bool_ else values, image.mode == "P"


def _without_idle_channels(values: Values) -> Values:
    """Transparent pixels become 0. An opaque alpha channel goes, and so do copies of grey."""
    if values.shape[-1] in (2, 4) and values.dtype == np.uint8:
        alpha = values[..., -1:]
        if (alpha == alpha.max()).all():
            values = values[..., :-1]
        else:
            values = np.where(alpha == 0, 0, values)
    return values[..., :1] if (values == values[..., :1]).all() else values


def _unknown(values: Values, has_palette: bool) -> NDArray[np.bool_]:
    """Negative labels; and 255 beside a ground of 0, in a palette or after the labels 1, 2, 3."""
    first = values[..., 0]
    if values.dtype == np.uint8 and values.shape[-1] == 1:
        counts = np.bincount(first.ravel(), minlength=_VOID + 1)
        others = np.flatnonzero(counts[1:_VOID]) + 1
        counted = 0 < len(others) < _MOST_BESIDE_VOID and others[-1] == len(others)
        if counts[0] and len(others) and (has_palette or counted):
            return np.asarray(first == _VOID)
    return np.asarray(first < 0)
