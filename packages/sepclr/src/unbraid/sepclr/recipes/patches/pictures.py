"""Heat maps of what is salient in an image, and the patches that are typical of each subtype."""

from collections.abc import Mapping

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.recipes.patches._bank import PatchInputs
from unbraid.shared.data import evenly_spaced
from unbraid.shared.report import Report, to_picture

_COOL = 1.0  # colour starts here at the earliest, in standard deviations of the controls' patches
_HOT = 5.0  # and is full here at the earliest
_WORKING_SIDE = 256  # pixels
_SURROUND = 21  # pixels, which is a little over one patch
_SHOWN = 18  # heat maps in a report
_ACROSS = 3
_TYPICAL = 8  # patches of each subtype
_TILE = 112  # pixels a side of each of those

Heat = NDArray[np.float32]


def heat_map(pixels: Tensor, salience: Tensor) -> Heat:
    """Enlarge the `salience` `(h, w)` of an image `(3, H, W)` to its size."""
    # A patch is coarser than a crack or a spot, so within it the heat goes to the pixels that
    # differ most from those around them.
    photo = np.asarray(to_picture(pixels))
    height, width = photo.shape[:2]
    scale = min(_WORKING_SIDE / max(height, width), 1)
    size = [max(round(side * scale), 1) for side in (width, height)]
    small = cv2.resize(photo, size, interpolation=cv2.INTER_AREA)
    smoothed = cv2.GaussianBlur(small.astype(np.float32), (0, 0), 1)
    local_contrast = np.sqrt(np.abs(smoothed - cv2.medianBlur(small, _SURROUND)).mean(2) + 2)
    coarse = cv2.GaussianBlur(salience.numpy(), (0, 0), 0.6)
    heat = cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC).clip(0)
    heat = heat * local_contrast / local_contrast.mean()
    return np.asarray(cv2.resize(heat, (width, height)), np.float32)


def overlay(pixels: Tensor, heat: Heat) -> Image.Image:
    """Draw the image under its heat map."""
    # A token knows of the whole image, so a large lesion warms every patch. The scale moves up.
    usual, peak = np.quantile(heat, [0.7, 0.998])
    coolest = max(_COOL, usual + (peak - usual) / 5)
    level = np.interp(heat, (coolest, max(_HOT, peak)), (0, 1))
    colours = cv2.applyColorMap((255 * level).astype(np.uint8), cv2.COLORMAP_AUTUMN)[..., ::-1]
    opacity = 0.75 * np.sqrt(level)[..., None]
    mixed = (1 - opacity) * np.asarray(to_picture(pixels)) + opacity * colours
    return Image.fromarray(mixed.astype(np.uint8))


def add_heat_maps(report: Report, inputs: PatchInputs, patients: Cohort) -> None:
    """Show some of these patients, each beside its heat map."""
    shown = patients.subset(np.array(evenly_spaced(len(patients), _SHOWN)))
    pictures = []
    for row, pooled in enumerate(inputs.pooled(shown)):
        pixels = shown.samples.pixels(row)
        pictures += [to_picture(pixels), overlay(pixels, heat_map(pixels, pooled.salience))]
    lines = []
    for start in range(0, len(shown), _ACROSS):
        end = start + _ACROSS
        lines.append(("; ".join(shown.ids[start:end]), pictures[2 * start : 2 * end]))
    report.gallery(
        "What is salient",
        ["", "heat map"] * _ACROSS,
        lines,
        "Red, and then yellow, is what other patients have and controls never do. If that is a "
        "ruler, a label or the backdrop, the model has found that and not the disease.",
    )


def add_typical_patches(report: Report, inputs: PatchInputs, groups: Mapping[str, Cohort]) -> None:
    """Show the most salient patch of the first few subjects of each named group of patients."""
    lines = []
    for name, patients in groups.items():
        first_rows = np.sort(np.unique(patients.subjects, return_index=True)[1])
        shown = patients.subset(first_rows[:_TYPICAL])
        crops = [
            _hottest_place(shown.samples.pixels(row), pooled.salience)
            for row, pooled in enumerate(inputs.pooled(shown))
        ]
        lines.append((name, crops))
    note = "The hottest place in each of the most typical patients."
    report.gallery("Typical patches", [""] * _TYPICAL, lines, note)


def _hottest_place(pixels: Tensor, salience: Tensor) -> Image.Image:
    heat = heat_map(pixels, salience)
    side = max(min(heat.shape) // 3, 1)
    centre = np.array(np.unravel_index(heat.argmax(), heat.shape))
    top, left = (centre - side // 2).clip(0, np.array(heat.shape) - side).tolist()
    return to_picture(pixels[:, top : top + side, left : left + side]).resize((_TILE, _TILE))
