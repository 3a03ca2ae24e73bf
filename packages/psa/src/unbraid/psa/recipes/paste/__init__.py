"""Slots on frozen features, whose encoder learns to tell pasted objects apart."""

from unbraid.psa.recipes.paste._inference import add_pictures, load
from unbraid.psa.recipes.paste._training import Objective, build_model, fit
from unbraid.psa.recipes.slots import add_scores, compare

__all__ = ["Objective", "add_pictures", "add_scores", "build_model", "compare", "fit", "load"]
