"""The part of a report that shows blocks of latents."""

import torch
from torch import Tensor

from unbraid.psa.recipes.additive._inference import TrainedBlocks
from unbraid.shared.discovery import Evaluation
from unbraid.shared.report import Report, to_picture

_MOST_UNEXPLAINED = 0.5  # of the variance; beyond it the reconstruction is called poor
_LEAST_STRENGTH = 0.05  # of the strongest block's drawing; below it a block is called idle
_LEAST_GAIN = 1  # in points of latent matching, over the model before training
_MOST_TRAVERSED = 24  # latents, which keeps the page small


def add_pictures(report: Report, model: TrainedBlocks, result: Evaluation) -> list[str]:
    """What each block draws, and a traversal of each latent. Returns what looks wrong."""
    sizes = ", ".join(map(str, model.config.blocks))
    report.summary += f" It has blocks of {sizes} latents and the {model.config.decoder} decoder."
    images = torch.stack([example.inputs for example in result.examples])
    latents = model.latents(images)
    reconstructions = model.generate(latents)
    contributions = torch.stack([model.contributions(z) for z in latents]).cpu()

    background = model.generate(model.model.examples).median(0).values
    rows = torch.cat([images[:, None], reconstructions[:, None], background + contributions], 1)
    report.gallery(
        "What each block draws",
        ["image", "reconstruction", *(f"block {block}" for block in range(contributions.shape[1]))],
        [("", [to_picture(picture) for picture in row]) for row in rows],
        "Each block's change to the picture, over the usual background.",
    )
    _add_traversals(report, model, latents[0])
    result.add_pictures(report, "A pixel goes to the block that changes it most, if any does.")

    unexplained = float((reconstructions - images).square().mean()) / float(model.model.spread) ** 2
    return _problems(result, unexplained, contributions)


def _add_traversals(report: Report, model: TrainedBlocks, z: Tensor) -> None:
    names = [
        f"block {block}, latent {latent}"
        for block, size in enumerate(model.config.blocks)
        for latent in range(size)
    ]
    rows = [
        (name, [to_picture(picture) for picture in model.traverse(z, latent)])
        for latent, name in enumerate(names[:_MOST_TRAVERSED])
    ]
    note = "The first image, as one latent crosses its range. A block should move one thing alone."
    report.gallery("Traversals", [""] * len(rows[0][1]), rows, note)


def _problems(result: Evaluation, unexplained: float, contributions: Tensor) -> list[str]:
    problems = []
    if unexplained > _MOST_UNEXPLAINED:
        problems.append(
            "The reconstruction is poor, and blocks are only identified when it is nearly exact. "
            "Train for longer, with larger --blocks, or from other --seeds."
        )
    strengths = contributions.square().mean((0, 2, 3, 4)).sqrt().tolist()
    for block, strength in enumerate(strengths):
        if strength < _LEAST_STRENGTH * max(strengths):
            problems.append(f"Block {block} draws next to nothing.")
    now = result.scores.get("model", {}).get("latent_matching")
    start = result.scores.get("initialised", {}).get("latent_matching")
    if now is not None and start is not None and now < start + _LEAST_GAIN:
        problems.append(
            "Training adds nothing to the latents. Before its first gradient step, the model's "
            f"latent matching score was {start:.1f}, and it is now {now:.1f}."
        )
    return problems
