"""How well blocks of latents hold the true factors, and each other."""

import itertools
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from unbraid.psa.data import true_factors
from unbraid.psa.recipes.additive._inference import TrainedBlocks
from unbraid.psa.recipes.base import TRUTH, PairScores
from unbraid.shared.data import ImageSet
from unbraid.shared.discovery import Evaluation
from unbraid.shared.metrics import block_matching, spearman_matching
from unbraid.shared.processes import on_main

_LEAST_IMAGES = 20
_MOST_REGROUPED = 8


def matching(
    model: TrainedBlocks, latents: NDArray[np.float64], truth: NDArray[np.float64], sizes: list[int]
) -> float:
    """The latent matching score of `model`'s latents against `truth`, in blocks of `sizes`."""
    blocks = model.config.blocks
    if {*sizes, *blocks} == {1}:
        return spearman_matching(truth, latents)
    regroup = model.config.decoder == "joint" and sum(blocks) <= _MOST_REGROUPED
    return block_matching(truth, latents, sizes, blocks, regroup=regroup)


def factor_matching(model: TrainedBlocks, images: ImageSet) -> float | None:
    """The score against true factors, a block per object, if every image has the same objects."""
    factors = true_factors(images)
    if factors is None or len(factors) < _LEAST_IMAGES or np.isnan(factors).any():
        return None
    varies = np.ptp(factors, axis=0) > 0
    sizes = [int(size) for size in varies.sum(1) if size]
    return (
        matching(model, model.latents(images).numpy(), factors[:, varies], sizes) if sizes else None
    )


def add_scores(result: Evaluation, model: TrainedBlocks, images: ImageSet) -> None:
    """Add the `block_scores`."""
    headings = {"rmse": "RMSE", "latent_matching": "latent matching"}
    caption = "Pixels are in 0..1, and the latent matching score is in points out of 100."
    result.add("Blocks", block_scores(model, images), headings, caption)


@on_main
def block_scores(model: TrainedBlocks, images: ImageSet) -> dict[str, dict[str, float]]:
    """The reconstruction's error beside the mean image's, and the match to any true factors."""
    squares, mean = np.zeros(2), model.model.mean.cpu()
    for index, z in enumerate(model.latents(images)):
        image = model.cache.get(images, index, model.view)
        squares += [float((x - image).square().mean()) for x in (model.generate(z[None]), mean)]
    own, plain = np.sqrt(squares / len(images)).tolist()
    scores = {"model": {"rmse": own}, "mean_image": {"rmse": plain}}
    for row, candidate in {"model": model, **model.before_training()}.items():
        if (score := factor_matching(candidate, images)) is not None:
            scores.setdefault(row, {})["latent_matching"] = score
    return scores


def compare(models: Mapping[str, TrainedBlocks], images: ImageSet) -> PairScores:
    """The latent matching score of every two models, and of each against any true factors."""
    z = {name: model.latents(images).numpy() for name, model in models.items()}
    scores: dict[tuple[str, str], float | None] = {
        (a, b): matching(models[b], z[b], z[a], list(models[a].config.blocks))
        for a, b in itertools.combinations(models, 2)
    }
    scores |= {(TRUTH, name): factor_matching(model, images) for name, model in models.items()}
    return {pair: {"latent_matching": s} for pair, s in scores.items() if s is not None}
