"""The settings that turn a stored image into the picture that a model sees."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import Tensor

from unbraid.shared.config import ChannelSettings
from unbraid.shared.data.images._brightness import fit_bounds, to_unit
from unbraid.shared.data.images._contrast import Histogram, SharedScale, own_bounds
from unbraid.shared.data.images._raw import Plane, RawImage, Values
from unbraid.shared.data.images._stored_runs import StoredScale
from unbraid.shared.errors import InputError

# Fiji's colours for the channels of a composite: red, green, blue, grey, cyan, magenta, yellow.
_CHANNEL_COLOURS = ((0,), (1,), (2,), (0, 1, 2), (1, 2), (0, 2), (0, 1))


@dataclass(frozen=True, kw_only=True)
class ImageReading:
    """How images are read. A run keeps this, and reads new images in the same way."""

    channel: tuple[str, ...] = ()
    """The channels to use, by name or by number from 1. By default all."""
    plane: Plane = "auto"
    """`auto` takes the maximum of a z-stack, and makes an image of each time, position or plain
    page. `max` and a number from 1 apply to z, or without it to those pages. `each` makes an image
    of every plane."""
    brightness: Literal["own", "shared", "checked", "stored"] | SharedScale | StoredScale = "own"
    """`own` stretches each image by its own range. `shared` stands for a `SharedScale` that has yet
    to be fitted, and `checked` for a strict one. `stored` scales each file by its bit depth."""

    def __post_init__(self) -> None:
        channel = [self.channel] if isinstance(self.channel, str | int) else self.channel
        object.__setattr__(self, "channel", tuple(map(str, channel)))
        counts_from_one = isinstance(self.plane, int) and self.plane >= 1
        if not counts_from_one and self.plane not in ("auto", "max", "each"):
            raise InputError(
                f"--plane cannot be {self.plane!r}: give auto, max, each, or a number from 1."
            )

    @classmethod
    def of(cls, settings: ChannelSettings, usual: Literal["own", "checked"] = "own") -> Self:
        """From a config, whose brightness `auto` stands for the method's `usual` one."""
        brightness = usual if settings.brightness == "auto" else settings.brightness
        return cls(channel=settings.channel, plane=settings.plane, brightness=brightness)

    def override(self, *, channel: tuple[str, ...] = (), plane: Plane | None = None) -> Self:
        """The same with the channels or the plane that a user gives for new images."""
        if isinstance(self.brightness, StoredScale) and (channel or plane not in (None, "auto")):
            raise InputError("--channel and --plane need a run that was trained with 0.4 or later.")
        plane = self.plane if plane is None else plane
        return dataclasses.replace(self, channel=channel or self.channel, plane=plane)

    def fitted(self, samples: Iterable[RawImage]) -> Self:
        """The same, with `shared` or `checked` replaced by the scale of these images."""
        histograms = []
        for raw in samples:
            if raw.is_photo:
                return dataclasses.replace(self, brightness="stored")
            histograms.append(Histogram.of(raw.visible))
        scale = SharedScale.fit(filter(None, histograms), strict=self.brightness == "checked")
        return dataclasses.replace(self, brightness=scale or "stored")

    def render(self, raw: RawImage, what: object) -> Tensor:
        """The picture `(3, H, W)`, as uint8 or as float in 0..1. `what` names it in errors."""
        values = raw.visible
        if raw.is_photo or (self.brightness == "stored" and values.dtype == np.uint8):
            return torch.from_numpy(composite(values)).expand(3, -1, -1)
        bounds = None
        if isinstance(self.brightness, SharedScale):
            bounds = self.brightness.bounds(values, what)
        elif self.brightness == "own":
            bounds = own_bounds(values)
        bounds = bounds or fit_bounds([values.transpose(1, 2, 0)])
        return torch.from_numpy(composite(to_unit(values, bounds))).expand(3, -1, -1)

    def describe(self) -> list[str]:
        """Lines for the summary of what was read."""
        lines = [f"Channels: {', '.join(self.channel)}."] if self.channel else []
        scale = self.brightness
        if scale == "own":
            lines.append("Brightness: 8-bit colour as it is, and any other image by its own range.")
        elif isinstance(scale, SharedScale):
            lines.append(f"Brightness: {scale.black:g} is black and {scale.white:g} white in all.")
        return lines

    def record(self) -> dict[str, Any]:
        """What a run's `config.json` keeps under `preprocessing`, as `reading`."""
        return dataclasses.asdict(self)

    @classmethod
    def from_record(cls, saved: Mapping[str, Any]) -> Self:
        """The inverse of `record`."""
        brightness = saved["brightness"]
        if isinstance(brightness, Mapping):
            kind = SharedScale if "white" in brightness else StoredScale
            brightness = kind(**brightness)
        return cls(channel=saved["channel"], plane=saved["plane"], brightness=brightness)


AS_STORED = ImageReading(brightness="stored")
"""An 8-bit file keeps every value, as a picture that is written out again must."""


def kept_reading(record: Mapping[str, Any]) -> ImageReading:
    """That of a run, from its `config.json`."""
    return ImageReading.from_record(record["preprocessing"]["reading"])


def composite(values: Values) -> Values:
    """One channel or three, from any number. Each has a colour, and the brightest shows."""
    if len(values) in (1, 3):
        return values
    picture = np.zeros((3, *values.shape[1:]), values.dtype)
    for number, channel in enumerate(values):
        for colour in _CHANNEL_COLOURS[number % len(_CHANNEL_COLOURS)]:
            np.maximum(picture[colour], channel, out=picture[colour])
    return picture
