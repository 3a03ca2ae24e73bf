"""The sequence VAE, its vector fields and its networks."""

from unbraid.sta.model._axes import AxisVAE
from unbraid.sta.model._build import build_model, new_model
from unbraid.sta.model._fields import FieldValues, HelmholtzFields
from unbraid.sta.model._linear import MOST_SPEED, affine_fields, spikes_under
from unbraid.sta.model._start import linear_clips, start_from_data
from unbraid.sta.model._vae import Motion, Posterior, SequenceVAE

__all__ = [
    "MOST_SPEED",
    "AxisVAE",
    "FieldValues",
    "HelmholtzFields",
    "Motion",
    "Posterior",
    "SequenceVAE",
    "affine_fields",
    "build_model",
    "linear_clips",
    "new_model",
    "spikes_under",
    "start_from_data",
]
