"""What the paste encoder's head minimises, beside the decoder's reconstruction."""

import torch
from torch import Tensor, nn

from unbraid.psa.config import PSAConfig
from unbraid.psa.losses import reconstruction_losses
from unbraid.psa.model import PasteTokens, SlotAutoencoder
from unbraid.shared.encoders import grid_positions
from unbraid.shared.training import Losses

_POSITION, _TEMPERATURE = 0.5, 0.1


def grouping_loss(cells: Tensor, shares: Tensor) -> Tensor:
    """Each cell should be nearer to the mean of its own label than to that of any other.

    The loss is the cross-entropy of a softmax over -‖u - μ‖² / 2T. A label of n cells weighs √n,
    so that small objects count.

    Args:
        cells: u, `(B, N, D)`.
        shares: How much of each cell each label covers, `(B, N, L)`.

    Returns:
        The mean over the batch.
    """
    with torch.autocast(cells.device.type, enabled=False):
        sizes = shares.sum(1, keepdim=True)
        means = shares.mT @ cells / sizes.mT.clamp_min(1e-6)
        logits = (cells @ means.mT - means.square().sum(-1)[:, None] / 2) / _TEMPERATURE
        chances = logits.masked_fill(sizes < 1e-3, -1e4).log_softmax(-1)
        weights = shares / sizes.clamp_min(1).sqrt()
        return (-(weights * chances).sum((1, 2)) / weights.sum((1, 2)).clamp_min(1e-6)).mean()


class PasteObjective(nn.Module):
    """From features and their labels' shares to both losses."""

    def __init__(self, model: SlotAutoencoder, config: PSAConfig) -> None:
        super().__init__()
        self.model, self.config = model, config

    def forward(self, batch: tuple[Tensor, Tensor], step: int = 0) -> Losses:
        features, shares = batch
        output = self.model(features, prune=self.config.prune, merge=self.config.merge)
        assert isinstance(self.model.encoder, PasteTokens)
        positions = _POSITION * grid_positions(features.shape[2:], device=features.device)
        cells = [self.model.encoder.head(output.target), positions.expand(len(features), -1, -1)]
        grouping = grouping_loss(torch.cat(cells, -1), shares)
        error, terms = reconstruction_losses(output)
        return Losses(grouping + error, {"grouping": grouping, "reconstruction": error, **terms})
