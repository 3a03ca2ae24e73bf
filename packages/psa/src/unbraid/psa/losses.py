"""What training minimises."""

from torch.nn import functional

from unbraid.psa.model import Output
from unbraid.shared.training import Losses

__all__ = ["reconstruction_losses"]


def reconstruction_losses(output: Output) -> Losses:
    """The mean squared error, with the effective number of slots, exp H(π), logged beside it."""
    error = functional.mse_loss(output.decoded.reconstruction.float(), output.target)
    weight = output.encoded.mixture.weight.detach()
    return Losses(error, {"effective_slots": (-weight.xlogy(weight).sum(-1)).exp().mean()})
