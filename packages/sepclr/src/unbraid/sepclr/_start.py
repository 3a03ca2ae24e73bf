"""The weights that are set in closed form."""

import numpy as np
import torch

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
    random, sides = np.random.default_rng(0), []
    for side in (~is_target, is_target):
        rows = np.sort(random.permutation(np.flatnonzero(training & side))[:_MOST_ROWS])
        batches = (samples.batch(part.tolist()) for part in torch.from_numpy(rows).split(64))
        sides.append(torch.cat([Flattened()(batch) for batch in batches]).double().numpy())
    controls, targets = sides
    if isinstance(model.salient, ResidualBranch):
        axes = starting_axes(controls, targets, config.salient_dim)
        model.salient.skip.weight.copy_(torch.from_numpy(axes.T.copy()))
        return
    dims = (config.common_dim, config.salient_dim)
    (fitted,) = fit_linear((config.method,), controls, targets, dims).values()
    for branch, axes in ((model.common, fitted.common), (model.salient, fitted.salient)):
        assert branch is not None
        branch.head.weight.copy_(torch.from_numpy(axes.T.copy()))
        branch.head.bias.copy_(torch.from_numpy(-fitted.origin @ axes))
