"""The report of a run, after training or evaluation."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from unbraid.coda.evaluation._generation import draws_quickly, register_attention
from unbraid.coda.pretrained.miniature import CANNOT_DRAW_PHOTOS, is_miniature
from unbraid.coda.recipes.diffusion import TrainedCODA
from unbraid.shared import discovery
from unbraid.shared.data import ImageSet, Resize
from unbraid.shared.discovery import Evaluation, Example
from unbraid.shared.outputs import Outputs
from unbraid.shared.processes import on_main
from unbraid.shared.progress import log
from unbraid.shared.report import Report, add_run, add_skipped, new_figure, to_picture

_DRAWN_EXAMPLES = 4
_LEAST_EFFECT = 0.01  # the mean change of a pixel, in 0..1, when the slots are another image's


@on_main
def write_training_report(model: TrainedCODA, images: ImageSet, held_out: bool) -> None:
    """Report on images of the training data, without looking at any labels."""
    assert model.run is not None
    masks, summary = discovery.preview(model, model.before_training(), images, held_out, "coda")
    outputs = model.run.results
    skipped = model.run.record["data"]["skipped"]
    write_report(model, masks, outputs, summary, [], skipped, draw=draws_quickly(model))


@on_main
def write_report(
    model: TrainedCODA,
    result: Evaluation,
    outputs: Outputs,
    summary: str,
    notes: Sequence[str],
    skipped: Sequence[str],
    *,
    draw: bool,
) -> None:
    """Pictures, then scores, then how the run was trained."""
    config = model.config
    small = is_miniature(model.config.pipeline)
    pipeline = "the miniature pipeline" if small else config.pipeline
    progress = f", after {model.run.step} steps" if model.run else ""
    report = Report(
        f"CODA: {Path(model.name).resolve().name}",
        f"{config.num_slots} slots on {pipeline}{progress}. {summary}",
    )
    report.methods.append(
        "Objects were found with Contrastive Object-centric Diffusion Alignment (Nguyen et al. "
        f"2026), in which {config.num_slots} slots condition a frozen diffusion model, here "
        f"{pipeline}."
    )
    problems = result.warnings
    if small and config.backbone is not None:
        problems.append(CANNOT_DRAW_PHOTOS)
    outlined = ", made to follow the photo's edges" if config.outline else ""
    result.add_pictures(report, f"The model's masks are the encoder's last attention{outlined}.")
    if draw:
        problems += _add_drawings(report, model, result.examples[:_DRAWN_EXAMPLES])
    for problem in problems:
        log.warning(problem)
    report.warnings += [*notes, *problems]
    for title, table in result.tables().items():
        report.table(title, table)
    if model.run is None:
        add_skipped(report, skipped)
    else:
        add_run(report, model.run, skipped)
    report.publish(outputs, result.scores or None)


def _add_drawings(report: Report, model: TrainedCODA, examples: Sequence[Example]) -> list[str]:
    """Each slot drawn alone, and the registers' attention. Returns what looks wrong."""
    count = model.num_slots
    side = model.decoder.size
    slots = torch.stack([model.find(example.inputs).slots for example in examples])
    keep = torch.cat([torch.ones(1, count), torch.eye(count)]).bool()
    drawn = torch.stack([model.generate(s.expand(count + 1, -1, -1), keep) for s in slots])
    rows = []
    for example, pictures in zip(examples, drawn, strict=True):
        size = example.image.size
        enlarged = [to_picture(p).resize(size, Image.Resampling.NEAREST) for p in pictures]
        rows.append(("", [example.image, *enlarged]))
    report.gallery(
        "Each slot generated alone",
        ["image", "all slots", *(f"slot {slot}" for slot in range(count))],
        rows,
        f"{model.config.sampling_steps} DDIM steps at guidance {model.config.guidance:g}, all from "
        "the same noise.",
    )
    if registers := len(model.model.registers):
        pixels = (torch.from_numpy(np.array(e.image)).movedim(-1, 0) for e in examples)
        shares = register_attention(model, slots, torch.stack([*map(Resize(side, side), pixels)]))
        even = registers / (registers + count)
        figure, (panel,) = new_figure(1)
        panel.bar(range(len(shares)), shares.tolist())
        panel.axhline(even, color="C1", linestyle=":", label="if spread evenly")
        panel.set(ylim=(0, 1), xlabel="cross-attention layer", xticks=range(len(shares)))
        panel.legend(frameon=False)
        report.figure(
            "Attention that the registers absorb",
            figure,
            f"The {registers} registers take {shares.mean():.0%} of the U-Net's cross-attention, "
            "over the images above and five levels of noise. The slots have the rest.",
        )
    if len(drawn) > 1 and drawn[:, 0].diff(dim=0).abs().mean() < _LEAST_EFFECT:
        return ["The decoder ignores the slots: it draws every image alike. Train for longer."]
    return []
