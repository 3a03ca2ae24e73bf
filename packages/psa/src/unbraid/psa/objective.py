"""From a batch to its losses."""

from torch import Tensor, nn

from unbraid.psa.losses import reconstruction_losses
from unbraid.psa.model import SlotAutoencoder
from unbraid.shared.training import Losses

__all__ = ["Objective"]


class Objective(nn.Module):
    """The model as the training loop sees it: from a batch to its losses."""

    def __init__(
        self, model: SlotAutoencoder, prune: float | None = None, merge: float | None = None
    ) -> None:
        super().__init__()
        self.model, self.prune, self.merge = model, prune, merge

    def forward(self, batch: Tensor, step: int = 0) -> Losses:
        """Reconstruct `batch`."""
        return reconstruction_losses(self.model(batch, prune=self.prune, merge=self.merge))
