"""The pixels of DICOM files, through pydicom."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unbraid.shared.data.images._raw import RawImage, Values
from unbraid.shared.errors import InputError, Limits, check_size, require

if TYPE_CHECKING:
    from pydicom import Dataset

# JPEG Lossless and JPEG-LS, for which pydicom has no decoder of its own.
_CODECS = {
    "1.2.840.10008.1.2.4.57": "jpeg_decode",
    "1.2.840.10008.1.2.4.70": "jpeg_decode",
    "1.2.840.10008.1.2.4.80": "jpegls_decode",
    "1.2.840.10008.1.2.4.81": "jpegls_decode",
}
_WINDOW_BITS = 16  # pydicom maps a window onto the range of this many bits


@contextmanager
def open_dicom(path: Path, *, pixels: bool = True) -> Iterator["Dataset"]:
    """Open a DICOM file. Within the block, whatever is wrong with it is an `InputError`."""
    pydicom = require("pydicom", "volumes")
    try:
        yield pydicom.dcmread(path, defer_size="64 KB", stop_before_pixels=not pixels)
    except InputError:
        raise
    except Exception as error:  # its own errors have no common base
        cause = " ".join(str(error).split()).rstrip(".")
        raise InputError(f"{path} cannot be read as a DICOM image: {cause}.") from error


def count_frames(file: "Dataset") -> int:
    """How many images the file holds."""
    return int(file.get("NumberOfFrames") or 1)


def frame_attribute(file: "Dataset", frame: int, name: str) -> Any:
    """An attribute of one frame. A multi-frame file has it in its own group or a shared one."""
    own = list(file.get("PerFrameFunctionalGroupsSequence", ())[frame : frame + 1])
    for group in (*own, *file.get("SharedFunctionalGroupsSequence", ())):
        for item in (item for part in group if part.VR == "SQ" for item in part.value):
            if name in item:
                return item.get(name)
    return file.get(name)


def read_frame(path: Path, file: "Dataset", frame: int, limits: Limits) -> RawImage:
    """One frame, in the scanner's units and as a viewer shows it."""
    from pydicom.pixels import apply_color_lut

    check_size(path, (file.Columns, file.Rows), "pixels", limits)
    stored = _stored_values(file, frame)
    pixel_size = _pixel_size(file, frame)
    if file.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, file)
    if stored.ndim == 3:
        return RawImage.of(stored.transpose(2, 0, 1), colour=True, pixel_size=pixel_size)
    values = _in_units(stored, file, frame)
    shown = _shown(stored, values, file, frame)
    return RawImage.of(values[None], pixel_size=pixel_size, shown=shown[None])


def brighter_values(file: "Dataset", frame: int) -> Values:
    """A frame `(H, W, C)` in the scanner's units, inverted if more is darker in it."""
    from pydicom.pixels import apply_color_lut

    stored = _stored_values(file, frame)
    if file.PhotometricInterpretation == "PALETTE COLOR":
        stored = apply_color_lut(stored, file)
    if stored.ndim == 3:
        return stored
    if file.PhotometricInterpretation == "MONOCHROME1":
        return _inverted(stored, file)[..., None]
    return _in_units(stored, file, frame)[..., None]


def _pixel_size(file: "Dataset", frame: int) -> tuple[float, float] | None:
    millimetres = frame_attribute(file, frame, "PixelSpacing") or file.get("ImagerPixelSpacing")
    if not millimetres or np.size(millimetres) != 2 or min(millimetres) <= 0:
        return None
    return 1000 * float(millimetres[0]), 1000 * float(millimetres[1])


def _attributes(file: "Dataset", frame: int, *names: str) -> "Dataset":
    """A data set of those attributes of one frame, since pydicom's functions ignore frames."""
    from pydicom import Dataset

    found = Dataset()
    found.file_meta = file.file_meta
    found.PixelRepresentation = 0
    for name in names:
        value = frame_attribute(file, frame, name)
        if value is not None and value != "":
            setattr(found, name, value)
    return found


def _in_units(stored: Values, file: "Dataset", frame: int) -> Values:
    """After the modality LUT, or the slope and intercept. Without either, `stored` itself."""
    from pydicom.pixels import apply_modality_lut

    table = _attributes(file, frame, "ModalityLUTSequence", "RescaleSlope", "RescaleIntercept")
    table.RescaleSlope = table.get("RescaleSlope") or 1
    table.RescaleIntercept = table.get("RescaleIntercept") or 0
    unscaled = (table.RescaleSlope, table.RescaleIntercept) == (1, 0)
    if unscaled and not table.get("ModalityLUTSequence"):
        return stored
    return apply_modality_lut(stored, table)


def _shown(stored: Values, values: Values, file: "Dataset", frame: int) -> Values:
    """Deep grey in 0..1, by the file's VOI LUT, window or depth, if it declares any of them."""
    more_is_darker = file.PhotometricInterpretation == "MONOCHROME1"
    unit = None if stored.dtype == np.uint8 else _values_of_interest(values, file, frame)
    plain_counts = values is stored and stored.dtype.kind == "u" and stored.dtype != np.uint8
    # A file that claims all 16 bits often uses fewer, so that claim says nothing.
    if unit is None and plain_counts and file.BitsStored < 16:
        unit = stored / (2**file.BitsStored - 1)
    if unit is None:
        return _inverted(stored, file) if more_is_darker else values
    if more_is_darker:
        unit = 1 - unit
    return np.asarray(unit.clip(0, 1), np.float32)


def _values_of_interest(values: Values, file: "Dataset", frame: int) -> Values | None:
    """In 0..1 by the VOI LUT or the window; None if the file has neither."""
    from pydicom.pixels import apply_voi, apply_windowing

    view = _attributes(
        file, frame, "VOILUTSequence", "WindowCenter", "WindowWidth", "VOILUTFunction"
    )
    if view.get("VOILUTSequence"):
        bits = view.VOILUTSequence[0].LUTDescriptor[2]
        return np.asarray(apply_voi(np.rint(values).astype(np.int64), view) / (2**bits - 1))
    if "WindowCenter" not in view or np.ravel(view.get("WindowWidth", 0))[0] <= 1:
        return None
    view.PhotometricInterpretation = "MONOCHROME2"
    view.BitsStored = _WINDOW_BITS
    return np.asarray(apply_windowing(values, view) / (2**_WINDOW_BITS - 1))


def _inverted(stored: Values, file: "Dataset") -> Values:
    white = 0 if stored.dtype.kind == "i" else 2**file.BitsStored - 1
    return np.asarray(white - stored)


def _stored_values(file: "Dataset", frame: int) -> Values:
    import imagecodecs
    from pydicom.encaps import get_frame
    from pydicom.pixels import pixel_array

    codec = _CODECS.get(str(file.file_meta.get("TransferSyntaxUID")))
    if codec is None:
        return pixel_array(file, index=frame)
    data = get_frame(file.PixelData, frame, number_of_frames=count_frames(file))
    values = getattr(imagecodecs, codec)(data)
    if not file.PixelRepresentation:
        return np.asarray(values)
    spare = 8 * values.itemsize - file.BitsStored  # the sign is in the highest bit that is stored
    return np.asarray((values << spare).view(f"i{values.itemsize}") >> spare)
