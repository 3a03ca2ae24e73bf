"""Heat maps of what is salient in an image, and the patches that are typical of each subtype."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.inference import TrainedSepCLR
from unbraid.shared.data import evenly_spaced
from unbraid.shared.report import Report, to_picture

COOL, HOT = 1.0, 5.0
"""The least at which colour starts and ends, in standard deviations of the controls' patches."""

_WORKING_SIDE, _SURROUND = 256, 21  # pixels; the second is a little over one patch
_SHOWN, _ACROSS, _TILE = 18, 3, 112


def heat_map(pixels: Tensor, salience: Tensor) -> NDArray[np.float32]:
    """The `salience` `(h, w)` of an image `(3, H, W)`, at its size."""
    # A patch is coarser than a crack or a spot, so within it the heat goes to the pixels that
    # differ most from those around them.
    photo = np.asarray(to_picture(pixels))
    scale = min(_WORKING_SIDE / max(photo.shape[:2]), 1)
    size = [max(round(side * scale), 1) for side in photo.shape[1::-1]]
    small = cv2.resize(photo, size, interpolation=cv2.INTER_AREA)
    own = cv2.GaussianBlur(small.astype(np.float32), (0, 0), 1)
    odd = np.sqrt(np.abs(own - cv2.medianBlur(small, _SURROUND)).mean(2) + 2)
    coarse = cv2.GaussianBlur(salience.numpy(), (0, 0), 0.6)
    heat = cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC).clip(0) * odd / odd.mean()
    return np.asarray(cv2.resize(heat, photo.shape[1::-1]), np.float32)


def glowing(pixels: Tensor, heat: NDArray[Any]) -> Image.Image:
    """The image under its heat map."""
    # A token knows of the whole image, so a large lesion warms every patch. The scale moves up.
    usual, peak = np.quantile(heat, [0.7, 0.998])
    level = np.interp(heat, (max(COOL, usual + (peak - usual) / 5), max(HOT, peak)), (0, 1))
    colours = cv2.applyColorMap((255 * level).astype(np.uint8), cv2.COLORMAP_AUTUMN)[..., ::-1]
    cover = 0.75 * np.sqrt(level)[..., None]
    mixed = (1 - cover) * np.asarray(to_picture(pixels)) + cover * colours
    return Image.fromarray(mixed.astype(np.uint8))


def add_heat_maps(report: Report, model: TrainedSepCLR, cohort: Cohort) -> None:
    """Some of these patients, each beside its heat map."""
    shown, cells = cohort.subset(np.array(evenly_spaced(len(cohort), _SHOWN))), []
    for row, seen in enumerate(model.inputs.seen(shown)):
        pixels = shown.samples.pixels(row)
        cells.append([to_picture(pixels), glowing(pixels, heat_map(pixels, seen.salience))])
    parts = [slice(start, start + _ACROSS) for start in range(0, len(cells), _ACROSS)]
    report.gallery(
        "What is salient",
        ["", "heat map"] * _ACROSS,
        [("; ".join(shown.ids[p]), [one for pair in cells[p] for one in pair]) for p in parts],
        "Red, and then yellow, is what other patients have and controls never do. If that is a "
        "ruler, a label or the backdrop, the model has found that and not the disease.",
    )


def add_typical_patches(
    report: Report,
    model: TrainedSepCLR,
    patients: Cohort,
    points: Any,
    labels: NDArray[Any],
    title: str,
) -> None:
    """The most salient patch of the patients whose `points` lie nearest each subtype's centre."""
    rows, seen = [], model.inputs.seen(patients)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        nearest = members[np.square(points[members] - points[members].mean(0)).sum(1).argsort()]
        firsts = np.sort(np.unique(patients.subjects[nearest], return_index=True)[1])
        chosen = nearest[firsts[:8]].tolist()
        crops = [_peak(patients.samples.pixels(row), seen[row].salience) for row in chosen]
        rows.append((f"{title} {label}" if labels.any() else "all targets", crops))
    note = "The hottest place in each of the most typical patients."
    report.gallery("Typical patches", [""] * 8, rows, note)


def _peak(pixels: Tensor, salience: Tensor) -> Image.Image:
    heat = heat_map(pixels, salience)
    side = max(min(heat.shape) // 3, 1)
    centre = np.array(np.unravel_index(heat.argmax(), heat.shape))
    top, left = (centre - side // 2).clip(0, np.array(heat.shape) - side).tolist()
    return to_picture(pixels[:, top : top + side, left : left + side]).resize((_TILE, _TILE))
