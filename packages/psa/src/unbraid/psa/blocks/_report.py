"""The part of a report that shows blocks of latents."""

from collections.abc import Sequence

import torch

from unbraid.psa.blocks._inference import TrainedBlocks
from unbraid.shared.discovery import Example
from unbraid.shared.report import Report, to_picture

_POOR = 0.5  # of the variance, left unexplained
_IDLE = 0.05  # of the strongest block's drawing
_MOST_TRAVERSED = 24


def add_blocks(report: Report, model: TrainedBlocks, examples: Sequence[Example]) -> list[str]:
    """What each block draws, and a traversal of each latent. Returns what looks wrong."""
    blocks, inputs = model.config.blocks, torch.stack([example.inputs for example in examples])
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
    return problems
