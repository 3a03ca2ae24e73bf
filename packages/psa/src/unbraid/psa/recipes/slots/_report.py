"""The part of a report that shows slots."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor

from unbraid.psa.layers._autoencoder import Output
from unbraid.psa.recipes.slots._inference import TrainedPSA
from unbraid.shared.discovery import Evaluation, Example, to_labels
from unbraid.shared.report import Report, to_picture

_LEAST_EXPLAINED = 0.05  # of the variance; below it the model has learned next to nothing
_FADED = 0.9  # how much white covers the part of an image that is not a slot's


def add_pictures(report: Report, model: TrainedPSA, result: Evaluation) -> list[str]:
    """The masks, and each slot. Returns what looks wrong."""
    config = model.config
    problems = result.warnings
    draws_pixels = config.backbone is None
    target = "pixels" if draws_pixels else "frozen features"
    outputs = [model.reconstruct(example.inputs) for example in result.examples]
    explained = _explained(outputs)
    report.summary += (
        f" It is {config.variant} with {config.num_slots} slots and the {config.decoder} decoder."
        f" The slots explain {max(explained, 0):.0%} of the variance of the {target} shown."
    )
    if explained < _LEAST_EXPLAINED:
        problems.append(f"The slots reconstruct the {target} hardly better than their mean does.")
    result.add_pictures(report, f"The model's masks come from the {config.masks}.")

    paints_slots = draws_pixels and outputs[0].decoded.layers is not None
    rows = []
    for example, output in zip(result.examples, outputs, strict=True):
        pictures = [example.image]
        if draws_pixels:
            pictures.append(_enlarged(output.decoded.reconstruction[0], example))
        pictures += _painted_slots(output, example) if paints_slots else _cut_outs(model, example)
        rows.append(("", pictures))
    header = ["image", "reconstruction"] if draws_pixels else ["image"]
    header += [f"slot {slot}" for slot in range(config.num_slots)]
    if paints_slots:
        caption = "What each slot paints, under the decoder's mask."
    else:
        caption = "The part of the image that each slot takes."
    report.gallery("Each slot", header, rows, caption)
    return problems


def _explained(outputs: Sequence[Output]) -> float:
    """The share of the targets' variance that the reconstructions explain."""
    target = torch.cat([output.target for output in outputs])
    error = torch.cat([output.decoded.reconstruction for output in outputs]) - target
    return 1 - float(error.square().mean() / target.var((0, 2, 3)).mean().clamp_min(1e-12))


def _enlarged(pixels: Tensor, example: Example) -> Image.Image:
    return to_picture(pixels).resize(example.image.size, Image.Resampling.NEAREST)


def _painted_slots(output: Output, example: Example) -> list[Image.Image]:
    """What each slot paints, on white."""
    _, masks, layers = output.decoded
    assert masks is not None
    assert layers is not None
    alpha = masks[0, :, None]
    return [_enlarged(pixels, example) for pixels in layers[0] * alpha + (1 - alpha)]


def _cut_outs(model: TrainedPSA, example: Example) -> list[Image.Image]:
    """The part of the image that each slot takes, with the rest faded."""
    image = example.image
    labels = to_labels(model.find(example.inputs).masks, image.size[::-1]).cpu().numpy()
    faded = Image.blend(image, Image.new("RGB", image.size, "white"), _FADED)
    masks = (Image.fromarray(labels == slot) for slot in range(model.num_slots))
    return [Image.composite(image, faded, mask) for mask in masks]
