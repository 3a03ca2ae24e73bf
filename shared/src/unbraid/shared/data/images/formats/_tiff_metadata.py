"""What OME, ImageJ and Micro-Manager note in a TIFF: channel names, pixel size and frame rate."""

import itertools
from functools import cached_property
from xml.etree import ElementTree

import tifffile

_SECONDS = {
    **dict.fromkeys(["us", "µs", "usec"], 1e-6),
    **dict.fromkeys(["ms", "msec"], 1e-3),
    **dict.fromkeys(["s", "sec", "second"], 1),
    **dict.fromkeys(["min", "minute"], 60),
    **dict.fromkeys(["h", "hr", "hour"], 3600),
}
_MICROMETRES = {
    **dict.fromkeys(["å", "angstrom"], 1e-4),
    **dict.fromkeys(["nm", "nanometer", "nanometre"], 1e-3),
    **dict.fromkeys(["um", "µm", "μm", r"\u00b5m", "micron", "micrometer", "micrometre"], 1),
    **dict.fromkeys(["mm", "millimeter", "millimetre"], 1e3),
    "cm": 1e4,
    "m": 1e6,
}
_MICROMETRES_PER_INCH = 25_400
_FINEST_PRINT = 1200  # dots per inch; up to this, a resolution is a setting for printing
_USUAL_PRINT = (72, 96, 100, 150, 200, 300, 600)  # dots per inch, which some give per centimetre


class TiffMetadata:
    """The notes on one series of an open file."""

    def __init__(self, file: tifffile.TiffFile, series: tifffile.TiffPageSeries) -> None:
        self._file = file
        self._series = series
        self._imagej = file.imagej_metadata or {}

    @cached_property
    def _ome(self) -> ElementTree.Element | None:
        """The `Pixels` element that describes the series."""
        if self._series.kind not in ("ome", "mmstack") or not self._file.ome_metadata:
            return None
        try:
            images = ElementTree.fromstring(self._file.ome_metadata).findall("{*}Image")
        except ElementTree.ParseError:
            return None
        if len(images) == len(self._file.series):
            images = [images[self._file.series.index(self._series)]]
        named = [image for image in images if image.get("Name") == self._series.name]
        return (named or images)[0].find("{*}Pixels") if images else None

    @cached_property
    def _micro_manager(self) -> dict[str, object]:
        if self._series.kind != "mmstack":
            return {}
        return dict((self._file.micromanager_metadata or {}).get("Summary", {}))

    def channel_names(self, count: int) -> list[str]:
        """The names of the `count` channels, or none."""
        names = self._micro_manager.get("ChNames")
        if not names and self._ome is not None:
            channels = itertools.islice(self._ome.iterfind("{*}Channel"), count)
            names = [channel.get("Name", "") for channel in channels]
        if not names and count > 1:
            names = self._imagej.get("Labels")  # one for each page, and channels vary fastest
        return [str(name).strip() for name in names[:count]] if isinstance(names, list) else []

    def pixel_size(self) -> tuple[float, float] | None:
        """The height and width of a stored pixel in micrometres."""
        side = self._micro_manager.get("PixelSize_um")
        if self._ome is not None and "PhysicalSizeX" in self._ome.attrib:
            width = self._ome_length("PhysicalSizeX")
            height = self._ome_length("PhysicalSizeY") or width
        elif isinstance(side, float | int):
            height = width = side
        else:
            height, width = self._size_from_resolution()
        return (height, width) if height > 0 and width > 0 else None

    def _ome_length(self, name: str) -> float:
        assert self._ome is not None
        unit = self._ome.get(f"{name}Unit", "µm")
        return float(self._ome.get(name, 0)) * _in_units(unit, _MICROMETRES)

    def _size_from_resolution(self) -> tuple[float, float]:
        page = self._series.keyframe
        across, down = page.resolution
        if "XResolution" not in page.tags or min(across, down) <= 0:
            return 0, 0
        unit = _in_units(str(self._imagej.get("unit", "")), _MICROMETRES)
        if not unit and page.resolutionunit == tifffile.RESUNIT.CENTIMETER:
            dots_per_inch = round(across * 2.54)
            unit = 0 if across == 1 or dots_per_inch in _USUAL_PRINT else _MICROMETRES["cm"]
        elif not unit and page.resolutionunit == tifffile.RESUNIT.INCH and across > _FINEST_PRINT:
            unit = _MICROMETRES_PER_INCH
        return unit / down, unit / across

    def _interval(self) -> tuple[float, str]:
        """The time between frames and its unit; 0 if there is none."""
        ome = {} if self._ome is None else self._ome.attrib
        step = float(self._imagej.get("finterval") or ome.get("TimeIncrement") or 0)
        return step, str(self._imagej.get("tunit") or ome.get("TimeIncrementUnit") or "s").lower()

    def frame_rate(self) -> float | None:
        """Frames a second."""
        step, unit = self._interval()
        seconds = step * _in_units(unit, _SECONDS)
        return 1 / seconds if seconds else self._imagej.get("fps")

    def has_plain_clock(self) -> bool:
        """Whether any interval is ImageJ's, in seconds. Runs before format 3 read no other."""
        if self._ome is not None and "TimeIncrement" in self._ome.attrib:
            return False
        step, unit = self._interval()
        return not step or unit in ("s", "sec")


def _in_units(unit: str, table: dict[str, float]) -> float:
    """The size of a unit, which may be a plural; 0 for an unknown one."""
    unit = unit.strip().lower()
    return table.get(unit, table.get(unit.removesuffix("s"), 0))
