"""The part of a report that shows slots."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from unbraid.psa.layers._autoencoder import Output
from unbraid.psa.recipes.slots._inference import TrainedPSA
from unbraid.shared.discovery import Evaluation, Example, to_labels
from unbraid.shared.report import Report, to_picture

_LEAST_EXPLAINED = 0.05


def add_pictures(report: Report, model: TrainedPSA, result: Evaluation) -> list[str]:
    """The masks, and each slot. Returns what looks wrong."""
    config, problems = model.config, result.warnings
    outputs = [model.reconstruct(example.inputs) for example in result.examples]
    explained, what = _explained(outputs), "frozen features" if config.backbone else "pixels"
    report.summary += (
        f" It is {config.variant} with {config.num_slots} slots and the {config.decoder} decoder."
        f" The slots explain {max(explained, 0):.0%} of the variance of the {what} shown."
    )
    if explained < _LEAST_EXPLAINED:
        problems.append(f"The slots reconstruct the {what} hardly better than their mean does.")
    result.add_pictures(report, f"The model's masks come from the {config.masks}.")
    header = ["image", "reconstruction"] if config.backbone is None else ["image"]
    report.gallery(
        "Each slot",
        [*header, *(f"slot {slot}" for slot in range(config.num_slots))],
        [("", _slots(model, *pair)) for pair in zip(result.examples, outputs, strict=True)],
        "What each slot paints, under the decoder's mask."
        if config.backbone is None and outputs[0].decoded.layers is not None
        else "The part of the image that each slot takes.",
    )
    return problems


def _explained(outputs: Sequence[Output]) -> float:
    target = torch.cat([output.target for output in outputs])
    error = torch.cat([output.decoded.reconstruction for output in outputs]) - target
    return 1 - float(error.square().mean() / target.var((0, 2, 3)).mean().clamp_min(1e-12))


def _slots(model: TrainedPSA, example: Example, output: Output) -> list[Image.Image]:
    image, decoded = example.image, output.decoded
    pictures: list[Tensor] = [decoded.reconstruction[0]] if model.config.backbone is None else []
    if pictures and decoded.layers is not None and decoded.masks is not None:
        masks = decoded.masks[0, :, None]
        pictures += list(decoded.layers[0] * masks + (1 - masks))
    drawn = [to_picture(p).resize(image.size, Image.Resampling.NEAREST) for p in pictures]
    if len(drawn) <= 1:
        labels = to_labels(model.find(example.inputs).masks, image.size[::-1]).cpu().numpy()
        faded = Image.blend(image, Image.new("RGB", image.size, "white"), 0.9)
        slots = (Image.fromarray(labels == slot) for slot in range(model.num_slots))
        drawn += [Image.composite(image, faded, mask) for mask in slots]
    return [image, *drawn]
