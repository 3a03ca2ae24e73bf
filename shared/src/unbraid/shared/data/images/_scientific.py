"""The values in TIFF and DICOM files that are more than an 8-bit picture."""

import math
import re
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
_SECONDS = {"s": 1, "ms": 1e-3, "msec": 1e-3, "us": 1e-6, "µs": 1e-6, "min": 60, "h": 3600}
_SECONDS |= {"sec": 1, "second": 1, "usec": 1e-6, "minute": 60, "hr": 3600, "hour": 3600}
# JPEG Lossless and JPEG-LS, for which pydicom has no decoder of its own.
_CODECS = {f"1.2.840.10008.1.2.4.{number}": "jpeg_decode" for number in (57, 70)}
_CODECS |= {f"1.2.840.10008.1.2.4.{number}": "jpegls_decode" for number in (80, 81)}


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
        self.planes = sizes.get("Z", 1) if "T" in sizes else 1
        """Of each moment, which a frame is the brightest of."""
        self.frames = self.series.size // (math.prod(self.size) * self.bands * self.planes)
        # Some programs make each page a series of its own.
        same = [s for s in file.series if s.shape == self.series.shape]
        self._others = same if self.frames == 1 and len(same) > 1 else []
        self.frames = len(self._others) or self.frames
        notes = file.imagej_metadata or {}
        ome = dict(re.findall(r'\bTimeIncrement(Unit|)="([^"]*)"', file.ome_metadata or ""))
        step = float(notes.get("finterval") or ome.get("") or 0)
        unit = str(notes.get("tunit") or ome.get("Unit") or "s").lower()
        seconds = step * _SECONDS.get(unit, _SECONDS.get(unit.removesuffix("s"), 0))
        self.rate: float | None = 1 / seconds if seconds else notes.get("fps")
        self.plain_clock = not ome and (unit in ("s", "sec") or not step)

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
        if not self._others and 1 < self.frames == len(series) and "C" not in axes:
            values, axes, index = series.asarray(key=index), self.page.axes, 0
        else:
            values = series.asarray(out="memmap" if series.dataoffset else None)
            index *= not self._others
        bands, outer = [a for a in axes if a in "CS"], [a for a in axes if a not in "YXCS"]
        outer.sort(key=lambda axis: axis == "Z" and self.planes > 1)
        values = values.transpose([axes.index(a) for a in (*outer, "Y", "X", *bands)])
        values = values[np.unravel_index(index, values.shape[: len(outer) - (self.planes > 1)])]
        values = values.max(0) if self.planes > 1 else values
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


def frame_fact(file: Any, frame: int, name: str) -> Any:
    """An attribute of one frame. A multi-frame file has it in its own group or a shared one."""
    own = list(file.get("PerFrameFunctionalGroupsSequence", ())[frame : frame + 1])
    for group in (*own, *file.get("SharedFunctionalGroupsSequence", ())):
        for item in (item for part in group if part.VR == "SQ" for item in part.value):
            if name in item:
                return item.get(name)
    return file.get(name)


def dicom_values(file: Any, frame: int = 0) -> NDArray[Any]:
    """A frame `(H, W, C)` in the scanner's units, where more is brighter."""
    values = _stored_frame(file, frame)
    if file.PhotometricInterpretation == "PALETTE COLOR":
        values = require("pydicom.pixels", "volumes").apply_color_lut(values, file)
    if values.ndim == 3:
        return np.asarray(values)
    if file.PhotometricInterpretation == "MONOCHROME1":
        values = (0 if values.dtype.kind == "i" else 2**file.BitsStored - 1) - values
        return np.asarray(values[..., None])
    return np.asarray(_rescaled(values, file, frame)[..., None])


def dicom_picture(file: Any) -> NDArray[Any]:
    """The first frame as a viewer shows it: deep grey in 0..1, by its own window or depth."""
    values = _stored_frame(file, 0)
    if values.dtype == np.uint8 or not file.PhotometricInterpretation.startswith("MONO"):
        return dicom_values(file)
    centre, width = (
        np.ravel(frame_fact(file, 0, f"Window{n}") or 0)[0] for n in ("Center", "Width")
    )
    if width > 1:
        shown = (_rescaled(values, file, 0) - (float(centre) - 0.5)) / (float(width) - 1) + 0.5
    elif values.dtype.kind == "u" and file.BitsStored < 16 and _rescaled(values, file, 0) is values:
        shown = values / (2**file.BitsStored - 1)
    else:  # a file that claims all 16 bits often uses fewer, so the data set's values decide
        return dicom_values(file)
    shown = 1 - shown if file.PhotometricInterpretation == "MONOCHROME1" else shown
    return np.asarray(shown.clip(0, 1)[..., None], np.float32)


def _rescaled(values: NDArray[Any], file: Any, frame: int) -> NDArray[Any]:
    slope, start = (frame_fact(file, frame, f"Rescale{name}") for name in ("Slope", "Intercept"))
    plain = (slope or 1, start or 0) == (1, 0)
    return values if plain else values * float(slope or 1) + float(start or 0)


def _stored_frame(file: Any, frame: int) -> NDArray[Any]:
    if (codec := _CODECS.get(file.file_meta.get("TransferSyntaxUID"))) is None:
        return np.asarray(require("pydicom.pixels", "volumes").pixel_array(file, index=frame))
    import imagecodecs

    count = int(file.get("NumberOfFrames") or 1)
    data = require("pydicom.encaps", "volumes").get_frame(
        file.PixelData, frame, number_of_frames=count
    )
    values = getattr(imagecodecs, codec)(data)
    if not file.PixelRepresentation:
        return np.asarray(values)
    spare = 8 * values.itemsize - file.BitsStored  # the sign is in the highest bit that is stored
    return np.asarray((values << spare).view(f"i{values.itemsize}") >> spare)
