"""The autoencoder of latent blocks, with the additive decoder or its joint twin."""

from unbraid.psa.recipes.additive._inference import load
from unbraid.psa.recipes.additive._objective import Objective
from unbraid.psa.recipes.additive._report import add_pictures
from unbraid.psa.recipes.additive._scores import add_scores, compare
from unbraid.psa.recipes.additive._training import build_model, fit

__all__ = ["Objective", "add_pictures", "add_scores", "build_model", "compare", "fit", "load"]
