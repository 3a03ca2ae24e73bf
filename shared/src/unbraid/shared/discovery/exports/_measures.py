"""The size, shape and intensity of objects."""

import dataclasses
import math

import cv2
import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data import RawImage
from unbraid.shared.discovery._settings import Area, ExportSettings
from unbraid.shared.discovery.objects._instances import Instance
from unbraid.shared.discovery.objects._photo import Detection, Photo
from unbraid.shared.errors import InputError, require

PixelSize = tuple[float, float]
"""The height and the width of a pixel, in micrometres."""

METHOD = (
    "Objects were measured with scikit-image: the perimeter by Crofton's formula, the axes as "
    "those of the ellipse with the same second moments, and circularity as 4π area / perimeter². "
    "Intensities are in each file's own units, with no background subtracted."
)

# Significant digits in the tables. An outline is not known any better.
_DIGITS = 6


def pixel_size_of(photo: Photo, settings: ExportSettings) -> PixelSize | None:
    """The size that the user gave, or else the one in the file, if there is one."""
    if settings.pixel_size is not None:
        return settings.pixel_size, settings.pixel_size
    return photo.raw.pixel_size


def within_size(found: Detection, photo: Photo, settings: ExportSettings) -> Detection:
    """Leave out the objects that `min_area` and `max_area` exclude."""

    def in_pixels(limit: Area) -> float:
        if not limit.in_micrometres:
            return limit.value
        pixel_size = pixel_size_of(photo, settings)
        if pixel_size is None:
            raise InputError(
                f"{photo.name} does not say how large its pixels are, so an area in um2 cannot be "
                "applied. Give --pixel-size in micrometres."
            )
        return limit.value / math.prod(pixel_size)

    least, most = map(in_pixels, settings.area_limits())
    kept = [instance for instance in found.objects if least <= instance.area <= most]
    if found.objects and not kept:
        return Detection([], found.trust, "The limits on area left out every object.")
    return dataclasses.replace(found, objects=kept)


def measure(instance: Instance, raw: RawImage, pixel_size: PixelSize | None) -> dict[str, float]:
    """An object's columns in `table.csv`, beyond its box and its area in pixels."""
    moments = cv2.moments(instance.mask.view(np.uint8), binaryImage=True)
    perimeter, major_axis, minor_axis = _lengths(instance, (1, 1))
    area = moments["m00"]
    values = {
        "centre_x": instance.left + moments["m10"] / area + 0.5,
        "centre_y": instance.top + moments["m01"] / area + 0.5,
        "perimeter": perimeter,
        "major_axis": major_axis,
        "minor_axis": minor_axis,
    }
    if pixel_size is not None:
        height, width = pixel_size
        area *= height * width
        if math.isclose(height, width):
            perimeter, major_axis, minor_axis = np.multiply(
                [perimeter, major_axis, minor_axis], width
            )
        else:
            perimeter, major_axis, minor_axis = _lengths(instance, pixel_size)
        values["area_um2"] = area
        values["perimeter_um"] = perimeter
        values["major_axis_um"] = major_axis
        values["minor_axis_um"] = minor_axis
    # The perimeter of a few pixels is too short, so that the formula can exceed a circle's 1.
    values["circularity"] = min(4 * math.pi * area / perimeter**2, 1)
    columns_by_name = {name: rounded(value) for name, value in values.items()}
    columns_by_name["touches_edge"] = int(instance.touches_edge(*raw.values.shape[1:]))

    for name, channel in zip(raw.channels, raw.values, strict=True):
        samples = channel[instance.window][instance.mask]
        if samples.dtype.kind == "f":
            samples = samples[np.isfinite(samples)]
        if len(samples):
            total = float(samples.sum(dtype=np.float64))
            columns_by_name[f"mean_{name}"] = rounded(total / len(samples))
            columns_by_name[f"max_{name}"] = float(samples.max())
            columns_by_name[f"sum_{name}"] = total
    return columns_by_name


def rounded(value: float) -> float:
    """A measurement, without the digits that mean nothing."""
    return float(f"{value:.{_DIGITS}g}")


def _lengths(instance: Instance, pixel_size: PixelSize) -> tuple[float, float, float]:
    """The perimeter, the major axis and the minor axis, in the unit of `pixel_size`."""
    measure = require("skimage.measure", "objects")
    mask = instance.mask.view(np.uint8)
    unit = min(pixel_size)
    if pixel_size[0] != pixel_size[1]:  # scikit-image's perimeters need square pixels
        height, width = (
            round(n * side / unit) for n, side in zip(mask.shape, pixel_size, strict=True)
        )
        mask = np.asarray(
            cv2.resize(mask, (width, height), interpolation=cv2.INTER_LINEAR), np.uint8
        )
    # `regionprops` gives the same, but takes several times as long for one object.
    major, minor = 4 * np.sqrt(measure.inertia_tensor_eigvals(mask, mu=_central_moments(mask)))
    return unit * measure.perimeter_crofton(mask), unit * major, unit * minor


def _central_moments(mask: NDArray[np.uint8]) -> NDArray[np.float64]:
    moments = cv2.moments(mask, binaryImage=True)
    return np.array([
        [moments["m00"], 0, moments["mu20"]],
        [0, moments["mu11"], 0],
        [moments["mu02"], 0, 0],
    ])  # fmt: skip
