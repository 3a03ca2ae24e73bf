"""Image files as a data set. A file that holds several images gives a sample for each."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import torch
from torch import Tensor

from unbraid.shared.data._files import is_dicom
from unbraid.shared.data.images._contrast import SharedScale
from unbraid.shared.data.images._frames import deep_values, read_pixels
from unbraid.shared.data.images._raw import RawImage, Values
from unbraid.shared.data.images._reading import TIFF_SUFFIXES, count_images, read_raw
from unbraid.shared.data.images._sets import ImageSet
from unbraid.shared.data.images._settings import ImageReading
from unbraid.shared.data.images._stored_runs import StoredScale
from unbraid.shared.data.images.formats._pillow import small_jpeg
from unbraid.shared.data.images.formats._tiff import is_tiff
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits, note

_MAY_HOLD_SEVERAL = TIFF_SUFFIXES | {".gif", ".dcm", ".dicom", ".ima"}
_NUMBERED = re.compile(r"(?P<stem>.*)#(?P<number>\d+)(?P<suffix>\.[^./]*|)")


class ImageFiles(ImageSet):
    """Image files, named by their paths relative to `root`.

    The third image in the file `a.tif` is called `a#3.tif`.
    """

    encoded = True
    scales_images = True
    _reading = ImageReading()

    def __init__(self, root: Path, names: Sequence[str], limits: Limits = USUAL_LIMITS) -> None:
        self.root = root
        self.names = names
        self.limits = limits
        self.origin = str(root)
        self.folder = root

    def __len__(self) -> int:
        return len(self.names)

    def name(self, index: int) -> str:
        return self.names[index]

    def path(self, index: int) -> Path:
        """Where the file is."""
        return self._locate(index)[0]

    def _locate(self, index: int) -> tuple[Path, int | None]:
        """The file, and the image's place in it if it holds several."""
        name = self.names[index]
        numbered = _NUMBERED.fullmatch(name)
        if numbered is None or (self.root / name).exists():
            return self.root / name, None
        return self.root / (numbered["stem"] + numbered["suffix"]), int(numbered["number"]) - 1

    def raw(self, index: int) -> RawImage:
        path, number = self._locate(index)
        if isinstance(self._reading.brightness, StoredScale):
            return read_raw(path, "each", self.limits, 0)
        raw = read_raw(path, self._reading.plane, self.limits, number)
        if len(raw.chosen) > 1 and not raw.colour and not self._reading.channel:
            note(f"The channels {raw.list_channels()} are overlaid. --channel picks some.")
        return raw.choose(self._reading.channel, path)

    def pixels(self, index: int) -> Tensor:
        reading = self.reading()
        scale = reading.brightness
        if isinstance(scale, StoredScale):
            return read_pixels(self.path(index), self.limits, lambda: scale.levels)
        return reading.render(self.raw(index), self.root / self.names[index])

    def preview(self, index: int) -> Tensor:
        path = self.path(index)
        is_jpeg = path.suffix.lower() in {".jpg", ".jpeg"} and not (is_dicom(path) or is_tiff(path))
        reading = self.reading()
        scale = reading.brightness
        may_refuse = reading.channel or (isinstance(scale, SharedScale) and scale.dtype != "uint8")
        small = small_jpeg(path, self.limits) if is_jpeg and not may_refuse else None
        return self.pixels(index) if small is None else torch.from_numpy(small).permute(2, 0, 1)

    def _deep(self, index: int) -> Values | None:
        return deep_values(self.path(index), self.limits)

    def group(self, index: int) -> str:
        path, number = self._locate(index)
        return self.names[index] if number is None else path.relative_to(self.root).as_posix()

    def digest(self, index: int) -> bytes:
        path, number = self._locate(index)
        if number is not None:  # to hash a long stack once for each frame would take too long
            values = self.raw(index).values
            return hashlib.sha256(str(values.shape).encode() + values.tobytes()).digest()
        try:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
        except OSError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def image_names(
    root: Path, files: Sequence[str], reading: ImageReading, limits: Limits
) -> list[str]:
    """A name for each image in these files."""
    if isinstance(reading.brightness, StoredScale):
        return list(files)
    names = []
    for file in files:
        count = _count(root / file, reading, limits)
        if count == 1:
            names.append(file)
        elif count > 1:
            path = PurePosixPath(file)
            names += [str(path.with_stem(f"{path.stem}#{n}")) for n in range(1, count + 1)]
            note(
                "A file with several times, positions or pages gives an image for each, numbered "
                "after a #. --plane max takes the maximum of plain pages."
            )
    return names or list(files)  # reading them says which file they continue


def without_continuations(root: Path, files: Sequence[str]) -> list[str]:
    """Leave out the files that hold further channels or planes of an image in a sibling."""
    tiffs = (file for file in files if PurePosixPath(file).suffix.lower() in TIFF_SUFFIXES)
    continuing = {file for file in tiffs if not _count(root / file, ImageReading(), USUAL_LIMITS)}
    return [file for file in files if file not in continuing]


def _count(path: Path, reading: ImageReading, limits: Limits) -> int:
    if path.suffix.lower() not in _MAY_HOLD_SEVERAL and path.suffix[1:2].isalpha():
        return 1
    try:
        count = count_images(path, reading.plane, limits)
    except InputError:  # the check of all files reports it
        return 1
    if count == 0:
        note("Files that hold further channels or planes of an image are read with its first file.")
    return count
