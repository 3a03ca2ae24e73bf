"""The weights that are set in closed form."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from unbraid.sepclr.clusters import Compass
from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.split import Rows
from unbraid.sepclr.linear import fit_linear, starting_axes
from unbraid.sepclr.model import Flattened, ResidualBranch, TwoSpaces
from unbraid.shared.encoders import Features

_MOST_ROWS = 4000  # of each side


@torch.no_grad()
def start_linear(
    model: TwoSpaces, config: SepCLRConfig, samples: Features, is_target: Rows, training: Rows
) -> None:
    """Fit the residual encoder's linear map, or the whole of a rival, to the training rows."""
    controls, targets = _sides(samples, is_target, training)
    if isinstance(model.salient, ResidualBranch):
        axes = starting_axes(controls, targets, config.salient_dim)
        model.salient.skip.weight.copy_(torch.from_numpy(axes.T.copy()))
        model.salient.start.copy_(model.salient.skip.weight.T)
        return
    dims = (config.common_dim, config.salient_dim)
    (fitted,) = fit_linear((config.method,), controls, targets, dims).values()
    for branch, axes in ((model.common, fitted.common), (model.salient, fitted.salient)):
        assert branch is not None
        branch.head.weight.copy_(torch.from_numpy(axes.T.copy()))
        branch.head.bias.copy_(torch.from_numpy(-fitted.origin @ axes))


@torch.no_grad()
def mix_with_start(
    branch: ResidualBranch, share: float, samples: Features, is_target: Rows, training: Rows
) -> None:
    """Make the code the targets' main directions in the trained code and the first, side by side.

    Training finds subtypes that the linear start misses, and loses some that it had. The trained
    code gets `share` of the variance, each being in units of its own median control.
    """
    rows = (
        torch.from_numpy(side).to(branch.start) for side in _sides(samples, is_target, training)
    )
    controls, targets = (branch.parts(side)[:, :-1].cpu().double().numpy() for side in rows)
    origin, dim = controls.mean(0), controls.shape[1] // 2
    units = [Compass.of(part).unit for part in np.split(controls, 2, 1)]
    weights = np.repeat(np.sqrt([share, 1 - share]) / units, dim)
    controls, targets = ((side - origin) * weights for side in (controls, targets))
    axes = weights[:, None] * starting_axes(controls, targets, dim)
    branch.mixing.copy_(torch.from_numpy(np.vstack([axes, -origin @ axes])))


def _sides(samples: Features, is_target: Rows, training: Rows) -> list[NDArray[Any]]:
    """Some training rows of the controls, and of the targets."""
    random, sides = np.random.default_rng(0), []
    for side in (~is_target, is_target):
        rows = np.sort(random.permutation(np.flatnonzero(training & side))[:_MOST_ROWS])
        batches = (samples.batch(part.tolist()) for part in torch.from_numpy(rows).split(64))
        sides.append(torch.cat([Flattened()(batch) for batch in batches]).double().numpy())
    return sides
