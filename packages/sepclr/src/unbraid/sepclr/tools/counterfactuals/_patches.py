"""Counterfactuals from heat maps: the salient patches are painted over, or taken from a donor."""

from collections.abc import Iterator

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.geometry import Floats
from unbraid.sepclr.inference import TrainedSepCLR
from unbraid.sepclr.recipes.patches import PatchInputs
from unbraid.sepclr.subtyping import load_definition
from unbraid.shared.errors import InputError
from unbraid.shared.progress import track
from unbraid.shared.report import to_picture

_SALIENT = 1.5  # standard deviations of the controls' patches; a lesion's rim is about this salient
_OF_PEAK = 0.3  # of the way from an image's median salience to its peak, where a large lesion ends
_MARGIN = 7  # pixels, by which the mask is widened to take in a lesion's halo
_INPAINT_RADIUS = 5

Region = NDArray[np.uint8]


@torch.no_grad()
def retouched(
    model: TrainedSepCLR, inputs: PatchInputs, patients: Cohort, donors: Cohort
) -> tuple[list[Tensor], list[Floats]]:
    """The images `(N, 3, H, W)` as they are, healed and swapped; and the first two's severity."""
    definition = load_definition(model.run)
    if definition is None:
        raise InputError(f"{model.run.path} is unfinished. Run its train command again.")
    images = []
    healed = []
    healed_rows = []
    marked = zip(patients.digests, _marked(inputs, patients), strict=True)
    for digest, (image, region) in track(marked, "Retouching", len(patients)):
        photo = np.asarray(to_picture(image))
        filled = cv2.inpaint(photo, region, _INPAINT_RADIUS, cv2.INPAINT_TELEA)
        without = _pasted(image, torch.from_numpy(filled).movedim(-1, 0) / 255, region)
        images.append(image)
        healed.append(without)
        healed_rows.append(inputs.bank.pool(inputs.cache.compute(without, inputs.view), digest).row)
    lesions = list(_marked(inputs, donors))
    swapped = [_pasted(image, *lesions[n % len(lesions)]) for n, image in enumerate(healed)]

    after = torch.stack(healed_rows)
    if definition.source == "codes":
        after = model.model(after.to(model.device)).salient.cpu()
    vectors = [definition.vectors(model, patients), after.numpy()]
    severities = [definition.space.severity(rows) for rows in vectors]
    return [torch.stack(some) for some in (images, healed, swapped)], severities


def _marked(inputs: PatchInputs, cohort: Cohort) -> Iterator[tuple[Tensor, Region]]:
    """Each image as the model sees it, and the mask of its salient part."""
    for row, pooled in enumerate(inputs.pooled(cohort)):
        image = inputs.view(cohort.samples.pixels(row))
        height, width = image.shape[1:]
        coarse = cv2.GaussianBlur(pooled.salience.numpy(), (0, 0), 0.5)
        threshold = max(_SALIENT, (1 - _OF_PEAK) * np.median(coarse) + _OF_PEAK * coarse.max())
        mask = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC) > threshold
        widened = cv2.dilate(mask.view(np.uint8), np.ones((_MARGIN, _MARGIN), np.uint8))
        yield image, np.asarray(widened, np.uint8)


def _pasted(under: Tensor, over: Tensor, region: Region) -> Tensor:
    opacity = cv2.GaussianBlur(region.astype(np.float32), (0, 0), 1)
    return under.lerp(over, torch.from_numpy(opacity))
