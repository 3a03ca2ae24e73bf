"""The slot encoder, and the frozen U-Net that it conditions."""

from unbraid.coda.model._denoiser import Condition, Denoiser, NoisyLatents
from unbraid.coda.model._slots import (
    Encoded,
    ForegroundStem,
    SlotDiffusion,
    SlotEncoder,
    build_model,
    new_model,
)

__all__ = [
    "Condition",
    "Denoiser",
    "Encoded",
    "ForegroundStem",
    "NoisyLatents",
    "SlotDiffusion",
    "SlotEncoder",
    "build_model",
    "new_model",
]
