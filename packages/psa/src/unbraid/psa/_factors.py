"""The true factors of a data set's objects, and how well blocks of latents hold them."""

import numpy as np
from numpy.typing import NDArray

from unbraid.psa.blocks import TrainedBlocks
from unbraid.shared.data import ImageSet
from unbraid.shared.metrics import block_matching, spearman_matching
from unbraid.shared.processes import on_main

_LEAST_IMAGES = 20
_MOST_REGROUPED = 8


def true_factors(images: ImageSet) -> NDArray[np.float64] | None:
    """`(M, objects, F)`, with NaN for objects that an image lacks. None if the data has none."""
    tables = []
    for index in range(len(images)):
        known = [np.asarray(rows, float) for rows in images.properties(index).values()]
        if not known or len({len(rows) for rows in known}) > 1:
            return None
        tables.append(np.hstack([rows.reshape(len(rows), rows[:1].size) for rows in known]))
    factors = np.full((len(tables), *np.max([table.shape for table in tables], 0)), np.nan)
    for rows, table in zip(factors, tables, strict=True):
        rows[: len(table), : table.shape[1]] = table
    return factors if factors.size else None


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


@on_main
def block_scores(model: TrainedBlocks, images: ImageSet) -> dict[str, dict[str, float]]:
    """The reconstruction's error beside the mean image's, and the match to any true factors."""
    squares, mean = np.zeros(2), model.model.mean.cpu()
    for index, z in enumerate(model.latents(images)):
        image = model.cache.get(images, index, model.view)
        squares += [float((x - image).square().mean()) for x in (model.generate(z[None]), mean)]
    own, plain = np.sqrt(squares / len(images)).tolist()
    scores = {"model": {"rmse": own}, "mean_image": {"rmse": plain}}
    for row, candidate in (("model", model), ("untrained", model.untrained())):
        if (score := factor_matching(candidate, images)) is not None:
            scores.setdefault(row, {})["latent_matching"] = score
    return scores
