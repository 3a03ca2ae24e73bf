"""Counterfactuals from heat maps: the salient patches are painted over, or taken from a donor."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.inference import TrainedSepCLR
from unbraid.sepclr.subtyping import Reference
from unbraid.shared.errors import InputError
from unbraid.shared.progress import track
from unbraid.shared.report import to_picture

_SALIENT = 1.5  # standard deviations of the controls' patches; a lesion's rim is about this salient


@torch.no_grad()
def retouched(
    model: TrainedSepCLR, patients: Cohort, donors: Cohort
) -> tuple[list[Tensor], list[NDArray[Any]]]:
    """The images `(N, 3, H, W)` as they are, healed and swapped; and the first two's severity."""
    inputs, reference = model.inputs, Reference.load(model.run.path, model.run.step)
    if reference is None or inputs.bank is None:
        raise InputError(f"{model.run.path} is unfinished. Run its train command again.")
    images, healed, rows = [], [], []
    for digest, (image, mask) in track(
        zip(patients.digests, _marked(model, patients), strict=True), "Retouching", len(patients)
    ):
        filled = cv2.inpaint(np.asarray(to_picture(image)), mask, 5, cv2.INPAINT_TELEA)
        images.append(image)
        healed.append(_pasted(image, torch.from_numpy(filled).movedim(-1, 0) / 255, mask))
        rows.append(inputs.bank.see(inputs.cache.compute(healed[-1], inputs.view), digest).row)
    parts = list(_marked(model, donors))
    swapped = [_pasted(image, *parts[n % len(parts)]) for n, image in enumerate(healed)]
    before = model.learned_codes(inputs(patients)).salient
    after = model.model(torch.stack(rows).to(model.device)).salient.cpu().numpy()
    severities = [reference.centroid.severity(codes) for codes in (before, after)]
    return [torch.stack(some) for some in (images, healed, swapped)], severities


def _marked(model: TrainedSepCLR, cohort: Cohort) -> Iterator[tuple[Tensor, NDArray[Any]]]:
    """Each image as the model sees it, and the mask of its salient part."""
    for row, seen in enumerate(model.inputs.seen(cohort)):
        image = model.inputs.view(cohort.samples.pixels(row))
        coarse = cv2.GaussianBlur(seen.salience.numpy(), (0, 0), 0.5)
        least = max(_SALIENT, 0.7 * np.median(coarse) + 0.3 * coarse.max())
        mask = cv2.resize(coarse, image.shape[:0:-1], interpolation=cv2.INTER_CUBIC) > least
        yield image, cv2.dilate(mask.view(np.uint8), np.ones((7, 7), np.uint8))


def _pasted(under: Tensor, over: Tensor, mask: NDArray[Any]) -> Tensor:
    return under.lerp(over, torch.from_numpy(cv2.GaussianBlur(mask.astype(np.float32), (0, 0), 1)))
