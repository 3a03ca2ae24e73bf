"""TIFF files as microscopes write them: channels, planes, times and positions, through tifffile.

A series of OME or Micro-Manager may span sibling files. A file is read as the frames that begin
in it, so a folder of such files gives each frame once.
"""

import logging
import math
import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import PHOTOMETRIC, TiffPageSeries

from unbraid.shared.data.images._raw import Plane, RawImage, Values
from unbraid.shared.data.images.formats._tiff_metadata import TiffMetadata
from unbraid.shared.errors import InputError, Limits, check_size, warn
from unbraid.shared.storage import file_stamp

_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_UNCODED = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB)
_ORIENTATION_TAG = 274
_NO_DATA_TAG = 42113
_MOST_KEPT_OPEN = 16  # one for each thread that reads
# Axes, by tifffile's letters.
_CHANNEL_AXES = "CS"
_POSITION_AXES = "RM"
_PLANE_AXES = "YX" + _CHANNEL_AXES
# A true alpha band has some opaque pixels, and is mostly all or nothing.
_LEAST_OPAQUE = 0.01
_LEAST_BINARY = 0.5

# Its remarks on missing pages would be printed each time that a file is opened. Ours come once.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def is_tiff(path: Path) -> bool:
    """Whether a file starts as a TIFF does."""
    with suppress(OSError), path.open("rb") as file:
        return file.read(4) in _MAGIC
    return False


class _Plane(NamedTuple):
    """All channels at one position, time and depth."""

    series: TiffPageSeries
    where: tuple[int | slice, ...]
    """Along each axis of the series."""
    position: Hashable
    moment: Hashable
    """What the planes of one z-stack share."""
    files: tuple[str, ...]
    """The names of the files that hold its channels. One that was never recorded has none."""


Frame = list[_Plane]
"""The planes whose maximum is one image."""


class Tiff:
    """An open TIFF file. Use `open_tiff`.

    Attributes:
        series: The first one that has pages in this file.
        position: Which of the file's `positions` is its video, from 0.
    """

    def __init__(self, path: Path, file: tifffile.TiffFile, position: int = 0) -> None:
        self.path = path
        self.position = position
        self._file = file
        self._stills: dict[Plane, list[Frame]] = {}
        self._metadata: dict[int, TiffMetadata] = {}
        planes = [plane for series in _image_series(file) for plane in _planes_of(file, series)]
        by_position: dict[Hashable, list[_Plane]] = defaultdict(list)
        for plane in planes:
            by_position[plane.position].append(plane)
        here = dict.fromkeys(plane.position for plane in planes if file.filename in plane.files)
        declared = [plane for position in here for plane in by_position[position]]
        self._planes = [plane for plane in declared if plane.files]
        if not self._planes:
            raise ValueError("it holds no image")
        if lost := len(declared) - len(self._planes):
            warn(f"{path} lacks {lost} of the {len(declared)} planes that its notes declare.")
        self.series = self._planes[0].series
        self._page = self.series.keyframe
        self._sizes = dict(zip(self.series.axes, self.series.shape, strict=True))
        self.size = (self._sizes.get("X", 1), self._sizes.get("Y", 1))

    @property
    def has_plain_values(self) -> bool:
        """Whether its numbers are intensities, and not codes for colours that Pillow knows."""
        lookup_table = self._page.photometric == PHOTOMETRIC.PALETTE and self._file.is_imagej
        uncoded = self._page.photometric in _UNCODED or lookup_table
        return uncoded and self.series.dtype != np.bool_

    def stills(self, plane: Plane) -> list[Frame]:
        """The images that begin in this file, under the setting `--plane`."""
        if plane not in self._stills:
            self._stills[plane] = self._list_stills(plane)
        return self._stills[plane]

    def _list_stills(self, plane: Plane) -> list[Frame]:
        frames = self._stacks(plane)
        if isinstance(plane, int):
            count = min(map(len, frames))
            if plane > count:
                raise InputError(
                    f"--plane: {self.path} has {count} plane(s), and no plane {plane}."
                )
            frames = [[frame[plane - 1]] for frame in frames]
        return [frame for frame in frames if frame[0].files[0] == self._file.filename]

    def first_file(self, plane: Plane) -> Path:
        """The sibling in which the image begins, if this file only continues one."""
        stack = next(
            stack
            for stack in self._stacks(plane)
            if any(self._file.filename in one.files for one in stack)
        )
        return self.path.with_name(stack[plane - 1 if isinstance(plane, int) else 0].files[0])

    def _stacks(self, plane: Plane) -> list[Frame]:
        if plane == "each":
            return [[one] for one in self._planes]
        by_moment = plane == "auto" or "Z" in self._sizes
        stacks: dict[Hashable, Frame] = defaultdict(list)
        for one in self._planes:
            stacks[one.moment if by_moment else one.position].append(one)
        return list(stacks.values())

    def read(self, frame: Frame) -> RawImage:
        """The maximum of some planes, upright, with any transparency laid over white."""
        series = frame[0].series
        page = series.keyframe
        values = _channels(frame[0])
        for plane in frame[1:]:
            values = np.fmax(values, _channels(plane))
        values = self._without_alpha(_upright(_with_holes(values, page), page), page)
        metadata = self._metadata.setdefault(id(series), TiffMetadata(self._file, series))
        pixel_size = metadata.pixel_size()
        if pixel_size and page.tags.valueof(_ORIENTATION_TAG, 1) > 4:
            pixel_size = pixel_size[1], pixel_size[0]
        shown = None
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            white = 2**page.bitspersample - 1 if values.dtype.kind == "u" else 1
            shown = white - values
        return RawImage.of(
            values,
            names=metadata.channel_names(len(values)),
            colour=page.photometric == PHOTOMETRIC.RGB and len(values) >= 3,
            pixel_size=pixel_size,
            shown=shown,
        )

    def _without_alpha(self, values: Values, page: tifffile.TiffPage) -> Values:
        kind = page.extrasamples[-1] if page.extrasamples else tifffile.EXTRASAMPLE.UNSPECIFIED
        if len(values) not in (2, 4) or kind == tifffile.EXTRASAMPLE.UNSPECIFIED:
            return values
        opaque = 1 if values.dtype.kind == "f" else np.iinfo(values.dtype).max
        alpha = values[-1] / opaque
        if (alpha == 1).mean() <= _LEAST_OPAQUE or np.isin(alpha, (0, 1)).mean() <= _LEAST_BINARY:
            warn(f"{self.path}: hardly a pixel is opaque, so the alpha band is taken for data.")
            return values
        colours = values[:-1]
        white = opaque if values.dtype == np.uint8 else np.nanmax(colours)
        weighted = colours if kind == tifffile.EXTRASAMPLE.ASSOCALPHA else colours * alpha
        return np.asarray(weighted + white * (1 - alpha)).astype(values.dtype)

    # The same file as a video.

    @cached_property
    def _videos(self) -> list[list[Frame]]:
        """The frames of each position. Without an axis of time, the planes are taken for it."""
        videos: dict[Hashable, list[Frame]] = defaultdict(list)
        for frame in self.stills("auto" if "T" in self._sizes else "each"):
            videos[frame[0].position].append(frame)
        return list(videos.values()) or [[]]

    @property
    def positions(self) -> int:
        """How many stage positions begin in this file. Each is a video of its own."""
        return len(self._videos)

    @property
    def frames(self) -> int:
        """The length of the video."""
        return len(self._videos[self.position])

    @property
    def planes(self) -> int:
        """The planes at each time, of which a frame is the maximum."""
        return self._sizes.get("Z", 1) if "T" in self._sizes else 1

    @property
    def rate(self) -> float | None:
        """Frames a second, if the file notes them."""
        return TiffMetadata(self._file, self.series).frame_rate()

    @property
    def plain_clock(self) -> bool:
        """Whether any interval is ImageJ's, in seconds."""
        return TiffMetadata(self._file, self.series).has_plain_clock()

    @property
    def scientific(self) -> bool:
        """Whether it is more than the 8-bit picture that Pillow would make of it."""
        deep = self.series.dtype not in (np.uint8, np.bool_)
        banded = self._sizes.get("S", 1) not in (1, 3) or "C" in self._sizes
        # Pillow scrambles a grey picture that is stored sideways.
        sideways = self._page.tags.valueof(_ORIENTATION_TAG, 1) > 4
        sideways = sideways and self.series.dtype == np.uint8
        return self._page.photometric in _UNCODED and (deep or banded or sideways)

    def picture(self, index: int = 0) -> Values:
        """A frame of the video as `(H, W, 1 or 3)`: its one channel, or its first three."""
        video = self._videos[self.position]
        raw = self.read(video[index] if video else self._planes[:1])
        values = raw.values if raw.shown is None else raw.shown
        if len(values) > 3 and not raw.colour:
            warn(f"{self.path} has {len(values)} bands; only the first three are read.")
        if len(values) == 2:
            values = np.concatenate([values, np.zeros_like(values[:1])])
        values = values[:3]
        if self.series.dtype is not None and self.series.dtype.kind == "u":
            # Counts stay counts, so that they are scaled alike with and without a hole.
            values = np.nan_to_num(values).astype(self.series.dtype, copy=False)
        return values.transpose(1, 2, 0)


@contextmanager
def open_tiff(
    path: Path, limits: Limits, position: int = 0, *, keep_open: bool = False
) -> Iterator[Tiff]:
    """Open a TIFF file. Within the block, whatever is wrong with it is an `InputError`.

    Args:
        path: The file.
        limits: The largest image that is read.
        position: The stage position that is its video.
        keep_open: More of its images will be wanted, so do not parse its pages for each.

    Yields:
        The file.
    """
    try:
        with ExitStack() as stack:
            if keep_open:
                owner = os.getpid(), threading.get_ident()  # a handle has one place in its file
                tiff = _kept_open(path, position, file_stamp(path), owner)
            else:
                tiff = Tiff(path, stack.enter_context(tifffile.TiffFile(path)), position)
            check_size(path, tiff.size, "pixels", limits)
            yield tiff
    except InputError:
        raise
    except (OSError, ValueError, KeyError, IndexError, RuntimeError, ImportError) as error:
        raise InputError(f"{path} cannot be read: {error}. Copy it again or remove it.") from error


@lru_cache(_MOST_KEPT_OPEN)
def _kept_open(path: Path, position: int, stamp: str, owner: tuple[int, int]) -> Tiff:
    with ExitStack() as stack:
        tiff = Tiff(path, stack.enter_context(tifffile.TiffFile(path)), position)
        weakref.finalize(tiff, stack.pop_all().close)
    return tiff


def _image_series(file: tifffile.TiffFile) -> list[TiffPageSeries]:
    """Those that are images, and not thumbnails or a slide's label."""
    first = file.series[0]
    if first.kind == "ome":
        extras = ("label", "macro", "thumbnail", "overview")
        return [s for s in file.series if s is first or not s.name.lower().startswith(extras)]
    # Some programs make each page a series of its own.
    return [series for series in file.series if series.shape == first.shape]


def _planes_of(file: tifffile.TiffFile, series: TiffPageSeries) -> Iterator[_Plane]:
    """All that it declares. An acquisition that was stopped early has not recorded them all."""
    axes = series.axes
    counts = [1 if axis in _PLANE_AXES else n for axis, n in zip(axes, series.shape, strict=True)]
    # Series of one page each are the pages of one stack. Any others are places of their own.
    place = id(series) if series.kind == "ome" or math.prod(counts) > 1 else None
    pages = _page_numbers(series) if series.kind in ("ome", "mmstack") else None
    for numbers in np.ndindex(*counts):
        along = list(zip(axes, numbers, strict=True))
        index = tuple(slice(None) if axis in _PLANE_AXES else n for axis, n in along)
        files: tuple[str, ...] = (file.filename,)
        if pages is not None:
            own = [series[int(number)] for number in pages[index[: pages.ndim]].ravel()]
            files = tuple(page.parent.filename for page in own if page is not None)
            if len(files) < len(own):
                _refuse_lost_channels(file, files)
                files = ()
        position = place, *(n for axis, n in along if axis in _POSITION_AXES)
        moment = id(series), *(n for axis, n in along if axis != "Z")
        yield _Plane(series, index, position, moment, files)


def _refuse_lost_channels(file: tifffile.TiffFile, files: Sequence[str]) -> None:
    """A plane lacks some channels. In a file that holds just that plane, they are lost siblings."""
    if file.filename in files and len(file.pages) <= len(files):
        raise ValueError("some of its channels are in other files, which are not beside it")


def _page_numbers(series: TiffPageSeries) -> NDArray[np.intp] | None:
    """The number of each page, along the series' outer axes; None if pages do not follow those."""
    outer = series.shape[: len(series.shape) - len(series.keyframe.shape)]
    if math.prod(outer) != len(series) or series.shape[len(outer) :] != series.keyframe.shape:
        return None
    return np.arange(len(series)).reshape(outer)


def _channels(plane: _Plane) -> Values:
    """`(C, H, W)`. Only the pages that hold them are read, where the file allows that."""
    series = plane.series
    pages = _page_numbers(series)
    if pages is None or pages.ndim == 0:
        contiguous = series.dataoffset is not None
        values = series.asarray(out="memmap" if contiguous else None)[plane.where]
    else:
        wanted = pages[plane.where[: pages.ndim]]
        read = [_read_page(series, int(number)) for number in wanted.ravel()]
        values = np.reshape(read, (*wanted.shape, *series.keyframe.shape))
        values = values[(..., *plane.where[pages.ndim :])]
    axes = [axis for axis in series.axes if axis in _PLANE_AXES]
    order = sorted(range(len(axes)), key=lambda place: "CSYX".index(axes[place]))
    # A side of one pixel may have no axis.
    height = values.shape[axes.index("Y")] if "Y" in axes else 1
    width = values.shape[axes.index("X")] if "X" in axes else 1
    native = values.dtype.newbyteorder("=")
    return np.array(values.transpose(order), native).reshape(-1, height, width)


def _read_page(series: TiffPageSeries, number: int) -> Values:
    page = series[number]
    assert page is not None
    handle = page.parent.filehandle
    if not handle.closed:
        return page.asarray()
    handle.open()  # tifffile closes the siblings of a file
    try:
        return page.asarray()
    finally:
        handle.close()


def _with_holes(values: Values, page: tifffile.TiffPage) -> Values:
    """NaN in place of the value that the file declares to mean no data."""
    if _NO_DATA_TAG not in page.tags:
        return values
    holes = values == page.nodata
    return np.where(holes, np.nan, values) if holes.any() else values


def _upright(values: Values, page: tifffile.TiffPage) -> Values:
    orientation = int(page.tags.valueof(_ORIENTATION_TAG, 1))
    if orientation > 4:
        values = values.swapaxes(1, 2)
    if orientation in (2, 3, 6, 7):
        values = values[:, :, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[:, ::-1]
    return values if orientation == 1 else values.copy()
