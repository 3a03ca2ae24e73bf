"""Finding every object of a photo, and learning what those of one collection look like."""

from unbraid.psa.recipes.objects._inference import add_pictures, add_scores, load
from unbraid.psa.recipes.objects._training import Objective, build_model, fit
from unbraid.psa.recipes.slots import compare

__all__ = ["Objective", "add_pictures", "add_scores", "build_model", "compare", "fit", "load"]
