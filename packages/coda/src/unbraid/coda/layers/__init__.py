"""The slot encoder, and the frozen U-Net that it conditions, with plain arguments."""

from unbraid.coda.layers._denoiser import Denoiser
from unbraid.coda.layers._diffusion import SlotDiffusion
from unbraid.coda.layers._slots import SlotEncoder
from unbraid.shared.encoders.layers import SlotAttention

__all__ = ["Denoiser", "SlotAttention", "SlotDiffusion", "SlotEncoder"]
