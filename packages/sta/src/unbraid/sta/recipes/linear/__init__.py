"""The sequence VAE on principal components, whose fields start from least squares."""

from unbraid.sta.recipes.linear._recipe import build_model, fit, load

__all__ = ["build_model", "fit", "load"]
