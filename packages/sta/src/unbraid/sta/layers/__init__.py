"""The sequence VAE of STA, its vector fields and its networks, with plain arguments."""

from unbraid.sta.layers._fields import HelmholtzFields
from unbraid.sta.layers._networks import ConvDecoder, FrameEncoder, LayerDecoder, MotionEncoder
from unbraid.sta.layers._vae import SequenceVAE

__all__ = [
    "ConvDecoder",
    "FrameEncoder",
    "HelmholtzFields",
    "LayerDecoder",
    "MotionEncoder",
    "SequenceVAE",
]
