"""The paper's model: a sequence VAE whose networks learn everything."""

from unbraid.sta.recipes.vae._inference import load
from unbraid.sta.recipes.vae._training import Objective, adapt, build_model
