"""What `find`, `segment` and `export` read and write. `--help` can import this module quickly."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from unbraid.shared.config import Count, FileSettings, Fraction, Positive, Whole, flag
from unbraid.shared.errors import InputError, Limits

_SQUARE_MICROMETRES = "um2"


class Area(NamedTuple):
    """A limit on the size of objects."""

    value: float
    in_micrometres: bool


@dataclass(frozen=True, kw_only=True)
class ExportSettings(FileSettings):
    """How the photos are read, and what is written."""

    split: str | None = None
    """The part of the data to use, by name."""
    fps: Positive | None = None
    """Of a video file, take this many frames a second. By default 1."""
    channel: tuple[str, ...] = ()
    """The channels to find objects in, by name or by number from 1. All channels are measured."""
    plane: Count | Literal["auto", "max", "each"] | None = None
    """Which plane of a stack to read. By default, a z-stack is projected by its maximum."""
    pixel_size: Positive | None = None
    """The side of a pixel in micrometres. By default it is read from each file."""
    min_score: Fraction | None = None
    """Export the objects that score at least this. Less gives a longer list. Usually 0.5."""
    min_area: str | float | None = None
    """Leave out smaller objects. Give pixels, as 50, or square micrometres, as 12.5um2."""
    max_area: str | float | None = None
    """Leave out larger objects."""
    polygons: bool = False
    """Give the objects in objects/coco.json polygons, and not run lengths."""
    slots: bool = False
    """Also write the slots' files. Models that find their objects by slots alone always do."""
    judge: Whole | None = None
    """Check this many photos against other tries. By default 24 for a model of slots, or else 0."""
    max_annotation_mb: Count = Limits.max_annotation_mb
    """Refuse a file of annotations that is larger than this many megabytes."""

    def __post_init__(self) -> None:
        channels = [self.channel] if isinstance(self.channel, str | int) else self.channel
        object.__setattr__(self, "channel", tuple(map(str, channels)))
        super().__post_init__()
        least, most = self.area_limits()
        if least.in_micrometres == most.in_micrometres and least.value > most.value:
            raise InputError("--min-area is greater than --max-area, so no object could be kept.")

    def area_limits(self) -> tuple[Area, Area]:
        """The least and the greatest area of an object that is exported."""
        return _area("min_area", self.min_area, 0), _area("max_area", self.max_area, math.inf)


def _area(name: str, given: str | float | None, default: float) -> Area:
    if given is None:
        return Area(default, in_micrometres=False)
    text = str(given)
    try:
        value = float(text.removesuffix(_SQUARE_MICROMETRES))
    except ValueError:
        value = math.nan
    if math.isnan(value) or value < 0:
        raise InputError(
            f"{flag(name)} cannot be {given!r}. Give pixels, as 50, or square micrometres, as "
            f"12.5{_SQUARE_MICROMETRES}."
        )
    return Area(value, text.endswith(_SQUARE_MICROMETRES))
