"""The part of a report that shows blocks of latents."""

import torch

from unbraid.psa.recipes.additive._inference import TrainedBlocks
from unbraid.shared.discovery import Evaluation
from unbraid.shared.report import Report, to_picture

_POOR = 0.5  # of the variance, left unexplained
_IDLE = 0.05  # of the strongest block's drawing
_MOST_TRAVERSED = 24


def add_pictures(report: Report, model: TrainedBlocks, result: Evaluation) -> list[str]:
    """What each block draws, and a traversal of each latent. Returns what looks wrong."""
    blocks, inputs = (
        model.config.blocks,
        torch.stack([example.inputs for example in result.examples]),
    )
    sizes = ", ".join(map(str, blocks))
    report.summary += f" It has blocks of {sizes} latents and the {model.config.decoder} decoder."
    latents = model.latents(inputs)
    whole, parts = model.generate(latents), torch.stack([*map(model.contributions, latents)]).cpu()
    ground = model.generate(model.model.examples).median(0).values
    report.gallery(
        "What each block draws",
        ["image", "reconstruction", *(f"block {block}" for block in range(len(blocks)))],
        [
            ("", [*map(to_picture, (image, again, *(ground + own)))])
            for image, again, own in zip(inputs, whole, parts, strict=True)
        ],
        "Each block's change to the picture, over the usual background.",
    )
    names = [f"block {b}, latent {i}" for b, size in enumerate(blocks) for i in range(size)]
    rows = [
        (name, [*map(to_picture, model.traverse(latents[0], latent))])
        for latent, name in enumerate(names[:_MOST_TRAVERSED])
    ]
    note = "The first image, as one latent crosses its range. A block should move one thing alone."
    report.gallery("Traversals", [""] * len(rows[0][1]), rows, note)

    problems, strength = [], parts.square().mean((0, 2, 3, 4)).sqrt()
    if (whole - inputs).square().mean() > _POOR * float(model.model.spread) ** 2:
        problems.append(
            "The reconstruction is poor, and blocks are only identified when it is nearly exact. "
            "Train for longer, with larger --blocks, or from other --seeds."
        )
    for block in (strength < _IDLE * strength.max()).nonzero()[:, 0].tolist():
        problems.append(f"Block {block} draws next to nothing.")
    result.add_pictures(report, "A pixel goes to the block that changes it most, if any does.")
    now, start = (result.scores.get(r, {}).get("latent_matching") for r in ("model", "initialised"))
    if now is not None and start is not None and now < start + 1:
        problems.append(
            "Training adds nothing to the latents. Before its first gradient step, the model's "
            f"latent matching score was {start:.1f}, and it is now {now:.1f}."
        )
    return problems
