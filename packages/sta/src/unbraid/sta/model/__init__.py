"""The sequence VAE, its vector fields and its networks."""

from unbraid.sta.model._fields import FieldValues, HelmholtzFields
from unbraid.sta.model._linear import MOST_SPEED, refitted_spikes
from unbraid.sta.model._start import start_from_data
from unbraid.sta.model._vae import Motion, Posterior, SequenceVAE, build_model, new_model

__all__ = [
    "MOST_SPEED",
    "FieldValues",
    "HelmholtzFields",
    "Motion",
    "Posterior",
    "SequenceVAE",
    "build_model",
    "new_model",
    "refitted_spikes",
    "start_from_data",
]
