"""An image as its file stores it, before it is scaled for a model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.errors import InputError

Values = NDArray[Any]
"""An array in whatever type of number its file has."""

Plane = Literal["auto", "max", "each"] | int
"""What becomes of a stack's planes. `ImageReading.plane` explains each choice."""

RGB = ("red", "green", "blue")


@dataclass(frozen=True)
class RawImage:
    """An upright image in its file's own units.

    Attributes:
        values: All channels, `(C, H, W)`. NaN marks pixels without data.
        channels: Their names. One that the file does not name is called by its number, from 1.
        chosen: The indices of the channels that a model is to see.
        colour: Whether the first three channels are red, green and blue.
        pixel_size: The height and width of a pixel in micrometres, if the file gives them.
        shown: What a viewer shows, `(C, H, W)`, if that differs from `values`. It does under a
            DICOM window, and where 0 is white.
        in_unit_range: Whether its maker has scaled it to 0..1, as a tensor of floats must be.
    """

    values: Values
    channels: tuple[str, ...]
    chosen: tuple[int, ...]
    colour: bool = False
    pixel_size: tuple[float, float] | None = None
    shown: Values | None = None
    in_unit_range: bool = False

    @classmethod
    def of(
        cls,
        values: Values,
        *,
        names: Sequence[str] = (),
        colour: bool = False,
        pixel_size: tuple[float, float] | None = None,
        shown: Values | None = None,
    ) -> Self:
        """From `(C, H, W)`. All channels are chosen, or of a colour image the first three."""
        count = len(values)
        known = RGB if colour else names
        channels = tuple(known[i] if i < len(known) else str(i + 1) for i in range(count))
        if len(set(channels)) < count or not all(channels):
            channels = tuple(str(i + 1) for i in range(count))
        chosen = tuple(range(len(RGB) if colour else count))
        return cls(values, channels, chosen, colour, pixel_size, shown)

    @staticmethod
    def maximum(planes: Iterable["RawImage"]) -> "RawImage":
        """The projection of one or more planes that are alike in all but their values."""
        first, *others = planes
        for plane in others:
            shown = None
            if first.shown is not None and plane.shown is not None:
                shown = np.fmax(first.shown, plane.shown)
            first = replace(first, values=np.fmax(first.values, plane.values), shown=shown)
        return first

    def choose(self, wanted: Sequence[str], what: object) -> Self:
        """Choose channels by name, or by number from 1. `what` names the image in errors."""
        if not wanted:
            return self
        return replace(self, chosen=tuple(self._index(str(name), what) for name in wanted))

    def _index(self, wanted: str, what: object) -> int:
        if wanted.isdecimal() and 1 <= int(wanted) <= len(self.channels):
            return int(wanted) - 1
        folded = [name.casefold() for name in self.channels]
        if wanted.casefold() in folded:
            return folded.index(wanted.casefold())
        raise InputError(
            f"--channel: {what} has no channel {wanted}. Choose from {self.list_channels()}. "
            "If its channels are saved as plain pages, choose one with --plane."
        )

    def list_channels(self) -> str:
        """Such as `1 (DAPI), 2 (GFP)`."""
        return ", ".join(
            name if name == str(number) else f"{number} ({name})"
            for number, name in enumerate(self.channels, 1)
        )

    @property
    def in_colour(self) -> bool:
        """Whether the chosen channels are red, green and blue, and are not all the same grey."""
        return self.colour and self.chosen == (0, 1, 2) and len(self.visible) > 1

    @property
    def is_photo(self) -> bool:
        """Whether it is in colour on a screen's scale, so that black and white are settled."""
        return self.in_colour and (self.values.dtype == np.uint8 or self.in_unit_range)

    @cached_property
    def visible(self) -> Values:
        """The chosen channels as a viewer shows them, `(C, H, W)`. Grey saved as RGB has one."""
        values = self.values if self.shown is None else self.shown
        if self.chosen != tuple(range(len(values))):
            values = values[list(self.chosen)]
        if self.colour and _is_grey(values):
            return values[:1]
        return values


def _is_grey(values: Values) -> bool:
    # A few pixels settle it for nearly every colour photo.
    few = values[:, ::16, ::16]
    return bool((few == few[0]).all() and (values == values[0]).all())
