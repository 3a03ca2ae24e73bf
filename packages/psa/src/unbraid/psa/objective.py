"""From a batch to its losses."""

from torch import Tensor, nn

from unbraid.psa.config import PSAConfig
from unbraid.psa.losses import reconstruction_losses
from unbraid.psa.model import SlotAutoencoder
from unbraid.shared.training import Losses

__all__ = ["Objective"]


class Objective(nn.Module):
    """The model as the training loop sees it: from a batch to its losses.

    Args:
        model: What is trained.
        config: The settings.
    """

    def __init__(self, model: SlotAutoencoder, config: PSAConfig) -> None:
        super().__init__()
        self.model, self.config = model, config

    def forward(self, batch: Tensor, step: int = 0) -> Losses:
        """Reconstruct a batch.

        Args:
            batch: Pixels in 0..1 or frozen features, `(B, C, H, W)`.
            step: The optimiser step, from 0.

        Returns:
            The scalar loss, and its named terms.
        """
        output = self.model(batch, prune=self.config.prune, merge=self.config.merge)
        return reconstruction_losses(output)
