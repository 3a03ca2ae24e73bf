"""The paper's model: a sequence VAE whose networks learn everything."""

from unbraid.sta.recipes.vae._inference import TrainedSTA
from unbraid.sta.recipes.vae._recipe import (
    Networks,
    build_model,
    build_networks,
    fit,
    load,
    load_into,
)
from unbraid.sta.recipes.vae._training import Objective, fit_clips

__all__ = [
    "Networks",
    "Objective",
    "TrainedSTA",
    "build_model",
    "build_networks",
    "fit",
    "fit_clips",
    "load",
    "load_into",
]
