"""The values in TIFF and DICOM files that are more than an 8-bit picture."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from unbraid.shared.errors import InputError, Limits, check_size, require, warn

TIFF_SUFFIXES = (".tif", ".tiff", ".btf")

_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PLAIN = (
    tifffile.PHOTOMETRIC.MINISBLACK,
    tifffile.PHOTOMETRIC.MINISWHITE,
    tifffile.PHOTOMETRIC.RGB,
)
_ORIENTATION, _NO_DATA = 274, 42113


def is_tiff(path: Path) -> bool:
    """Whether a file starts as a TIFF does."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(4) in _TIFF_MAGIC
    return False


class Tiff:
    """The first series of a TIFF file, as frames of one or more bands. Use `open_tiff`."""

    def __init__(self, path: Path, file: Any) -> None:
        self.path, self.series, self.page = path, file.series[0], file.series[0].keyframe
        sizes = dict(zip(self.series.axes, self.series.shape, strict=True))
        self.size = (sizes.get("X", 1), sizes.get("Y", 1))
        self.bands = sizes.get("S", 1) * sizes.get("C", 1)
        self.frames = self.series.size // (math.prod(self.size) * self.bands)
        # Some programs make each page a series of its own.
        same = [s for s in file.series if s.shape == self.series.shape]
        self._others = same if self.frames == 1 and len(same) > 1 else []
        self.frames = len(self._others) or self.frames
        notes = file.imagej_metadata or {}
        seconds = notes.get("finterval") if notes.get("tunit", "sec") in ("s", "sec") else None
        self.rate: float | None = 1 / seconds if seconds else notes.get("fps")

    @property
    def scientific(self) -> bool:
        """Whether it is anything but an 8-bit picture, or one whose colours are coded."""
        deep = self.series.dtype not in (np.uint8, np.bool_)
        banded = self.bands not in (1, 3) or "C" in self.series.axes
        # Pillow scrambles a grey picture that is stored sideways.
        sideways = self.page.tags.valueof(_ORIENTATION, 1) > 4 and self.series.dtype == np.uint8
        return self.page.photometric in _PLAIN and (deep or banded or sideways)

    def frame(self, index: int) -> NDArray[Any]:
        """Upright `(H, W, C)`, where more is brighter and NaN is no data."""
        values = self._stored(index)
        if _NO_DATA in self.page.tags and (blank := values == self.page.nodata).any():
            # Counts stay counts, so that they are scaled alike with and without a hole.
            counts = values.dtype.kind == "u"
            values = np.where(blank, 0 if counts else np.nan, values)
        if self.page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            whole = values.dtype.kind == "u"
            values = (2**self.page.bitspersample - 1 if whole else 1) - values
        turn = int(self.page.tags.valueof(_ORIENTATION, 1))
        values = values.swapaxes(0, 1) if turn > 4 else values
        across, down = turn in (2, 3, 6, 7), turn in (3, 4, 7, 8)
        return np.asarray(values[:: -1 if down else 1, :: -1 if across else 1])

    def _stored(self, index: int) -> NDArray[Any]:
        series, axes = (self._others[index] if self._others else self.series), self.series.axes
        if not self._others and self.frames > 1 and "C" not in axes and len(series) == self.frames:
            values, axes, index = series.asarray(key=index), self.page.axes, 0
        else:
            values = series.asarray(out="memmap" if series.dataoffset else None)
            index *= not self._others
        bands, outer = [a for a in axes if a in "CS"], [a for a in axes if a not in "YXCS"]
        values = values.transpose([axes.index(a) for a in (*outer, "Y", "X", *bands)])
        values = values[np.unravel_index(index, values.shape[: len(outer)])]
        return np.array(values).reshape(*values.shape[:2], -1)

    def picture(self, index: int = 0) -> NDArray[Any]:
        """A frame with one band or three. Any transparency is laid over white."""
        values, extras = self.frame(index), self.page.extrasamples
        if values.shape[-1] in (2, 4) and extras and extras[-1] != tifffile.EXTRASAMPLE.UNSPECIFIED:
            full = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
            alpha, values = values[..., -1:] / full, values[..., :-1]
            if (alpha == 1).mean() > 0.01 and np.isin(alpha, (0, 1)).mean() > 0.5:
                shown = values if extras[-1] == tifffile.EXTRASAMPLE.ASSOCALPHA else values * alpha
                white = full if values.dtype == np.uint8 else np.nanmax(values)
                return np.asarray((shown + white * (1 - alpha)).astype(values.dtype))
            warn(f"{self.path}: hardly a pixel is opaque, so the alpha band is taken for data.")
        if values.shape[-1] > 3 and self.page.photometric != tifffile.PHOTOMETRIC.RGB:
            warn(f"{self.path} has {values.shape[-1]} bands; only the first three are read.")
        return (
            np.pad(values, ((0, 0), (0, 0), (0, 1))) if values.shape[-1] == 2 else values[..., :3]
        )


@contextmanager
def open_tiff(path: Path, limits: Limits) -> Iterator[Tiff]:
    """Open a TIFF file. Within the block, whatever is wrong with it is an `InputError`."""
    try:
        with tifffile.TiffFile(path) as file:
            tiff = Tiff(path, file)
            check_size(path, tiff.size, "pixels", limits)
            yield tiff
    except InputError:
        raise
    except (OSError, ValueError, KeyError, IndexError, RuntimeError, ImportError) as error:
        raise InputError(f"{path} cannot be read: {error}. Copy it again or remove it.") from error


@contextmanager
def open_dicom(path: Path, *, pixels: bool = True) -> Iterator[Any]:
    """Open a DICOM file. Within the block, whatever is wrong with it is an `InputError`."""
    pydicom = require("pydicom", "volumes")
    try:
        yield pydicom.dcmread(path, defer_size="64 KB", stop_before_pixels=not pixels)
    except InputError:
        raise
    except Exception as error:  # its own errors have no common base
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"{path} cannot be read as a DICOM image: {cause}.") from error


def dicom_values(file: Any) -> NDArray[Any]:
    """The first frame `(H, W, C)` in the scanner's units, where more is brighter."""
    pixels = require("pydicom.pixels", "volumes")
    values = pixels.pixel_array(file, index=0)
    if file.PhotometricInterpretation == "PALETTE COLOR":
        values = pixels.apply_color_lut(values, file)
    if values.ndim == 3:
        return np.asarray(values)
    if file.PhotometricInterpretation == "MONOCHROME1":
        values = (0 if values.dtype.kind == "i" else 2**file.BitsStored - 1) - values
    elif (file.get("RescaleSlope") or 1, file.get("RescaleIntercept") or 0) != (1, 0):
        values = pixels.apply_modality_lut(values, file)
    return np.asarray(values[..., None])
