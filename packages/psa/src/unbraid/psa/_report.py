"""The report of a run, after training or evaluation."""

from collections.abc import Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from unbraid.psa._block_report import add_blocks
from unbraid.psa.blocks import TrainedBlocks
from unbraid.psa.inference import TrainedPSA
from unbraid.psa.model import Output
from unbraid.shared import discovery
from unbraid.shared.data import ImageSet
from unbraid.shared.discovery import Evaluation, Example, to_labels
from unbraid.shared.processes import on_main
from unbraid.shared.progress import log
from unbraid.shared.report import Report, add_run, to_picture

_LEAST_EXPLAINED = 0.05


@on_main
def write_training_report(
    model: TrainedPSA | TrainedBlocks, images: ImageSet, held_out: bool
) -> None:
    """Report on images of the training data, without looking at any labels."""
    result, summary = discovery.preview(model, model.untrained(), images, held_out, "psa")
    skipped = model.run.record["data"]["skipped"]
    write_report(model, result, model.run.path / "report.html", summary, [], skipped)


@on_main
def write_report(
    model: TrainedPSA | TrainedBlocks,
    result: Evaluation,
    path: Path,
    summary: str,
    notes: Sequence[str],
    skipped: Sequence[str],
) -> None:
    """Pictures, then scores, then how the run was trained."""
    config, run = model.config, model.run
    parts = f"{config.variant} with {config.num_slots} slots"
    if config.has_blocks:
        parts = f"Blocks of {', '.join(map(str, config.blocks))} latents"
    report = Report(
        f"PSA: {run.path.resolve().name}",
        f"{parts} and the {config.decoder} decoder, after {run.step} steps. {summary}",
    )
    if isinstance(model, TrainedBlocks):
        troubles, source = add_blocks(report, model, result.examples), "decoder"
        result.add_pictures(report, "A pixel goes to the block that changes it most, if any does.")
    else:
        troubles, source = _add_slots(report, model, result), config.masks
    for trouble in troubles:
        log.warning(trouble)
    report.warnings += [*notes, *troubles]
    for title, table in result.tables().items():
        more = f" Masks from the {source}." if title == "Segmentation" else ""
        report.table(title, table._replace(caption=table.caption + more))
    add_run(report, run, skipped)
    report.save(path)


def _add_slots(report: Report, model: TrainedPSA, result: Evaluation) -> list[str]:
    """The masks, and each slot. Returns what looks wrong."""
    config, troubles = model.config, result.warnings
    outputs = [model.reconstruct(example.inputs) for example in result.examples]
    explained, what = _explained(outputs), "frozen features" if config.backbone else "pixels"
    report.summary += (
        f" The slots explain {max(explained, 0):.0%} of the variance of the {what} shown."
    )
    if explained < _LEAST_EXPLAINED:
        troubles.append(f"The slots reconstruct the {what} hardly better than their mean does.")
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
    return troubles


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
