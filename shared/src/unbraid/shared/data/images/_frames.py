"""Reading a file as one frame of a video: its first image and three bands, by its bit depth.

Runs before format 4 read all their images so. Frames ignore DICOM's lookup tables, as those did.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from unbraid.shared.data._files import is_dicom
from unbraid.shared.data.images._brightness import Brightness, to_unit
from unbraid.shared.data.images._raw import Values
from unbraid.shared.data.images._stored_runs import scaled_alone
from unbraid.shared.data.images.formats import _dicom, _pillow
from unbraid.shared.data.images.formats._tiff import is_tiff, open_tiff
from unbraid.shared.errors import InputError, Limits, warn

_LOOKUP_TABLES = ("ModalityLUTSequence", "VOILUTSequence", "VOILUTFunction")


def read_pixels(
    path: Path, limits: Limits, brightness: Callable[[], Brightness | None] = lambda: None
) -> Tensor:
    """uint8 or float `(3, H, W)`. Only for a file deeper than 8 bits is `brightness` asked."""
    values, frames = _first_frame(path, limits)
    if frames > 1:
        warn(f"{path} holds several frames; only the first is read.")
    levels = None if values.dtype == np.uint8 else brightness()
    if levels not in (None, "fit", (0, 1)) and is_dicom(path):  # a scale in a scanner's units
        values, _ = _first_frame(path, limits, in_units=True)
    return scaled(values, levels)


def deep_values(path: Path, limits: Limits) -> Values | None:
    """The values `(H, W, 1 or 3)` of a readable file that is deeper than 8 bits; else None."""
    with suppress(InputError):  # reading it says so
        if is_dicom(path) or is_tiff(path) or _pillow.is_deep(path, limits):
            values, _ = _first_frame(path, limits)
            return None if values.dtype == np.uint8 else values
    return None


def _first_frame(path: Path, limits: Limits, *, in_units: bool = False) -> tuple[Values, int]:
    """Its values `(H, W, 1 or 3)`, and how many frames the file has."""
    if is_dicom(path):
        with _dicom.open_dicom(path) as file:
            for element in [one for one in file.iterall() if one.keyword in _LOOKUP_TABLES]:
                element.clear()
            raw = _dicom.read_frame(path, file, 0, limits)
            shown = (raw.values if raw.shown is None else raw.shown).transpose(1, 2, 0)
            return _dicom.brighter_values(file, 0) if in_units else shown, _dicom.count_frames(file)
    if is_tiff(path):
        with open_tiff(path, limits) as tiff:
            if tiff.scientific:
                return tiff.picture(), tiff.frames
    values = _pillow.read_picture(path, limits).values.transpose(1, 2, 0)
    paged = is_tiff(path) or path.suffix.lower() == ".gif"
    return values, _pillow.count_frames(path, limits) if paged else 1


def scaled(values: Values, brightness: Brightness | None) -> Tensor:
    """uint8 or float `(3, H, W)` from `(H, W, 1 or 3)`. With None, the values set their scale."""
    if values.dtype == np.uint8:
        values = np.require(values, requirements=["C", "W"])
    elif brightness == "each":
        values = scaled_alone(values)
    else:
        values = to_unit(values, brightness if isinstance(brightness, tuple) else None)
    return torch.from_numpy(values).permute(2, 0, 1).expand(3, -1, -1)
