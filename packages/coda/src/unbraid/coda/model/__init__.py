"""The slot encoder, and the frozen U-Net that it conditions."""

from unbraid.coda.model._denoiser import Condition, Denoiser, Known, NoisyLatents
from unbraid.coda.model._diffusion import SlotDiffusion, build_model, new_model
from unbraid.coda.model._grouped import GroupedEncoder
from unbraid.coda.model._slots import Encoded, ForegroundStem, SlotEncoder

__all__ = [
    "Condition",
    "Denoiser",
    "Encoded",
    "ForegroundStem",
    "GroupedEncoder",
    "Known",
    "NoisyLatents",
    "SlotDiffusion",
    "SlotEncoder",
    "build_model",
    "new_model",
]
