"""The linear rivals: PCA and contrastive PCA."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from torch.nn import functional

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.split import ProbeSplit, Rows, halves
from unbraid.sepclr.evaluation._probing import Spaces, read
from unbraid.shared.encoders import Features

_ALPHAS = (1.0, 0.3, 3.0, 10.0, 30.0, 100.0)
_MOST_AXES = 256  # wider data is first reduced by PCA, which also keeps the covariances estimable
_GRID = {4: 32, 5: 14}  # images and volumes are averaged onto at most this many cells a side
_FROZEN_CHANNELS = 8  # more than this are frozen features, which are averaged whole


def flattened(inputs: Features) -> NDArray[np.float32]:
    """One vector of moderate length per input."""
    vectors = []
    for rows in torch.arange(len(inputs)).split(32):
        batch = inputs.batch(rows.tolist())
        if batch.ndim > 2:
            side = (
                1 if batch.shape[1] > _FROZEN_CHANNELS else min(_GRID[batch.ndim], batch.shape[-1])
            )
            batch = functional.interpolate(batch, side, mode="area")
        vectors.append(batch.flatten(1))
    return torch.cat(vectors).numpy()


def contrastive_axes(
    target: NDArray[Any], background: NDArray[Any], alpha: float, count: int
) -> NDArray[Any]:
    """The top eigenvectors of Cov(target) - α Cov(background), as columns."""
    contrast = np.atleast_2d(np.cov(target.T) - alpha * np.cov(background.T))
    return np.asarray(np.linalg.eigh(contrast).eigenvectors[:, ::-1][:, :count])


def linear_rivals(
    vectors: NDArray[Any], cohort: Cohort, split: ProbeSplit, dims: tuple[int, int]
) -> tuple[dict[str, Spaces], float]:
    """The spaces of `pca` and `cpca`, as wide as the model's, and the α that was chosen.

    Both take the background's principal components as the common space. α is the one that reads the
    salient attributes best within the fitting rows, so this baseline gets labels that SepCLR lacks.
    """
    if vectors.shape[1] > _MOST_AXES:
        axes = min(_MOST_AXES, int(split.fit.sum()) - 1)
        vectors = PCA(axes, random_state=0).fit(vectors[split.fit]).transform(vectors)

    def salient(rows: Rows, alpha: float) -> NDArray[Any]:
        groups = (vectors[rows & cohort.is_target], vectors[rows & ~cohort.is_target])
        return np.asarray(vectors @ contrastive_axes(*groups, alpha, dims[1]))

    def merit(alpha: float) -> float:
        total = 0.0
        for fit, test in (inner, inner[::-1]):
            codes, part = salient(fit, alpha), ProbeSplit(fit, test, "")
            probes = (read(codes, a, cohort, part, cohort.is_target) for a in wanted)
            total += sum(probe.score for probe in probes if probe)
        return total

    wanted, inner = (
        [a for a in cohort.attributes.values() if a.salient],
        halves(cohort, split.fit, 0),
    )
    enough = all(
        (rows & side).sum() > 1 for rows in inner for side in (cohort.is_target, ~cohort.is_target)
    )
    alpha = max(_ALPHAS, key=merit) if wanted and enough else _ALPHAS[0]
    controls = vectors[split.fit & ~cohort.is_target]
    common = vectors @ contrastive_axes(controls, controls, 0, dims[0])
    return {
        "pca": (common, salient(split.fit, 0)),
        "cpca": (common, salient(split.fit, alpha)),
    }, alpha
