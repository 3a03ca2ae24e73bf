"""The sequence VAE on principal components, whose fields start from least squares."""

from unbraid.sta.recipes.linear._model import adapt, build_model
from unbraid.sta.recipes.vae import Objective, load
