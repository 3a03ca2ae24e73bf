"""What tells whether two neighbouring regions are one object."""

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.coda.layers import SlotDiffusion
from unbraid.coda.layers._grouped import GroupedEncoder
from unbraid.coda.layers._slots import ForegroundStem
from unbraid.shared.discovery import Cues
from unbraid.shared.encoders.components import CLUSTER_THRESHOLDS, GENERAL, cluster

# Two regions are merged if that costs less than this, in the units of what describes them.
_FEATURE_COST = 0.125
_COLOUR_COST = 0.004
_CONTRAST = 0.15  # from the ground's colour, beyond which a pixel is surely an object's


@torch.no_grad()
def cues(model: SlotDiffusion, inputs: Tensor) -> Cues:
    """The cues for outlining one input `(C, h, w)` of the model's encoder."""
    encoder = model.encoder
    grid = inputs.shape[1:]
    inputs = inputs.float()
    if isinstance(encoder, GroupedEncoder):
        tokens, general, saliency = (part[0] for part in encoder.tokens(inputs[None]))
        width = len(inputs) // 3
        own = inputs[2 * width : -1] - encoder.mean[2 * width :, None, None]
        components = general.T.unflatten(1, grid)
        return Cues(
            tokens.movedim(-1, 0), saliency.view(grid), own, components, _FEATURE_COST, True
        )
    if isinstance(encoder.stem, ForegroundStem):
        contrast = inputs - inputs.flatten(1).median(1).values[:, None, None]
        saliency = 2 * (contrast.norm(dim=0) / _CONTRAST).clamp_max(1) - 1
        tokens = functional.pad(contrast, (0, 0, 0, 0, 0, 1), value=_CONTRAST)
        return Cues(tokens, saliency, inputs, inputs, _COLOUR_COST, True)
    cells = inputs.flatten(1).T.cpu()
    cells = cells - cells.mean(0)
    general = cells @ torch.linalg.svd(cells, full_matrices=False).Vh[:GENERAL].T
    tokens = cluster(general[None], grid, CLUSTER_THRESHOLDS)[0].movedim(-1, 0)
    return Cues(tokens, torch.zeros(grid), inputs, inputs, _FEATURE_COST, True)
