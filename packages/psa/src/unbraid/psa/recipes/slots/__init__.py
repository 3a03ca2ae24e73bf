"""The autoencoder of slots: PSA or slot attention, trained to reconstruct its input."""

from unbraid.psa.recipes.slots._agreement import compare
from unbraid.psa.recipes.slots._inference import load
from unbraid.psa.recipes.slots._pruning import add_scores
from unbraid.psa.recipes.slots._report import add_pictures
from unbraid.psa.recipes.slots._training import Objective, build_model, fit

__all__ = ["Objective", "add_pictures", "add_scores", "build_model", "compare", "fit", "load"]
