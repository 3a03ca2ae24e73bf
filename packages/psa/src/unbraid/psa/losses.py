"""What training minimises."""

from torch import Tensor, nn
from torch.nn import functional

from unbraid.psa.model import Output, SlotAutoencoder
from unbraid.shared.training import Losses

__all__ = ["Objective", "reconstruction_losses"]


def reconstruction_losses(output: Output) -> Losses:
    """The mean squared error, with the effective number of slots, exp H(π), logged beside it."""
    error = functional.mse_loss(output.decoded.reconstruction.float(), output.target)
    weight = output.encoded.mixture.weight.detach()
    return Losses(error, {"effective_slots": (-weight.xlogy(weight).sum(-1)).exp().mean()})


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
