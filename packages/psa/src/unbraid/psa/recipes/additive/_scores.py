"""How well blocks of latents hold the true factors, and each other."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from unbraid.psa.data import true_factors
from unbraid.psa.recipes.additive._inference import TrainedBlocks
from unbraid.psa.recipes.base import TRUTH, Pair, PairScores
from unbraid.shared.data import ImageSet
from unbraid.shared.discovery import Evaluation
from unbraid.shared.metrics import block_matching, spearman_matching
from unbraid.shared.metrics._latents import LEAST_IMAGES, MOST_REGROUPED
from unbraid.shared.processes import on_main


def add_scores(result: Evaluation, model: TrainedBlocks, images: ImageSet) -> None:
    """Add the `block_scores`."""
    headings = {"rmse": "RMSE", "latent_matching": "latent matching"}
    caption = "Pixels are in 0..1, and the latent matching score is in points out of 100."
    result.add("Blocks", block_scores(model, images), headings, caption)


@on_main
def block_scores(model: TrainedBlocks, images: ImageSet) -> dict[str, dict[str, float]]:
    """The reconstruction's error beside the mean image's, and the match to any true factors."""
    mean_image = model.model.mean.cpu()
    model_error = 0.0
    mean_error = 0.0
    for index, z in enumerate(model.latents(images)):
        image = model.cache.get(images, index, model.view)
        model_error += float((model.generate(z[None]) - image).square().mean())
        mean_error += float((mean_image - image).square().mean())
    scores = {
        "model": {"rmse": math.sqrt(model_error / len(images))},
        "mean_image": {"rmse": math.sqrt(mean_error / len(images))},
    }
    for row, candidate in {"model": model, **model.before_training()}.items():
        score = factor_matching(candidate, images)
        if score is not None:
            scores.setdefault(row, {})["latent_matching"] = score
    return scores


def factor_matching(model: TrainedBlocks, images: ImageSet) -> float | None:
    """The score against true factors, a block per object, if every image has the same objects."""
    factors = true_factors(images)
    if factors is None or len(factors) < LEAST_IMAGES or np.isnan(factors).any():
        return None
    varies = np.ptp(factors, axis=0) > 0  # (objects, F)
    sizes = [int(size) for size in varies.sum(1) if size]
    if not sizes:
        return None
    return _matching(model, model.latents(images).numpy(), factors[:, varies], sizes)


def compare(
    models: Mapping[str, TrainedBlocks], images: ImageSet, pairs: Sequence[Pair]
) -> PairScores:
    """The latent matching score of each pair."""
    latents = {name: model.latents(images).numpy() for name, model in models.items()}
    scores = {}
    for first, second in pairs:
        if first == TRUTH:
            score = factor_matching(models[second], images)
        else:
            sizes = models[first].config.blocks
            score = _matching(models[second], latents[second], latents[first], sizes)
        if score is not None:
            scores[first, second] = {"latent_matching": score}
    return scores


def _matching(
    model: TrainedBlocks,
    latents: NDArray[np.float64],
    truth: NDArray[np.float64],
    sizes: Sequence[int],
) -> float:
    """The latent matching score of `model`'s `latents` against `truth`, in blocks of `sizes`."""
    blocks = model.config.blocks
    if all(size == 1 for size in (*sizes, *blocks)):
        return spearman_matching(truth, latents)
    regroup = model.config.decoder == "joint" and sum(blocks) <= MOST_REGROUPED
    return block_matching(truth, latents, sizes, blocks, regroup=regroup)
