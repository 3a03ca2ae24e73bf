"""Teaching the net of `find` from a few corrected photos."""

from unbraid.psa.recipes.objects._inference import load
from unbraid.psa.recipes.objects._model import build_model
from unbraid.psa.recipes.objects._report import add_pictures, add_scores, compare
from unbraid.psa.recipes.objects._training import Objective, fit

__all__ = ["Objective", "add_pictures", "add_scores", "build_model", "compare", "fit", "load"]
