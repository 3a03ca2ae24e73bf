"""From a batch to its losses."""

from torch import Tensor, nn

from unbraid.psa.config import PSAConfig
from unbraid.psa.losses import reconstruction_losses
from unbraid.psa.model import SlotAutoencoder, SpriteDecoder
from unbraid.shared.processes import normal_like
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
        losses = reconstruction_losses(output)
        if not isinstance(decoder := self.model.decoder, SpriteDecoder):
            return losses
        slots, var = (part[..., : decoder.width] for part in output.encoded.mixture[:2])
        if self.model.sample and self.training:
            slots = slots + var.sqrt() * normal_like(slots)
        guided = reconstruction_losses(output._replace(decoded=decoder.guide(slots, output.keep)))
        return Losses(losses.total + guided.total, {**losses.terms, "guide": guided.total})
