"""The objective of STA and its terms, with plain arguments."""

from unbraid.sta.losses._elbo import SequenceELBO
from unbraid.sta.losses._terms import divergence_loss, hamilton_jacobi_loss, path_kl, spike_kl

__all__ = ["SequenceELBO", "divergence_loss", "hamilton_jacobi_loss", "path_kl", "spike_kl"]
