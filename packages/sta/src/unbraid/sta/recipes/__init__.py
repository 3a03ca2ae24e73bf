"""The models that sta can train. Each module here meets the protocol `Recipe`."""

from unbraid.sta.recipes._inputs import ClipData, Parts, TrackData
from unbraid.sta.recipes._lookup import Objective, build_model, motion_recipe, new_model, recipe_of

__all__ = [
    "ClipData",
    "Objective",
    "Parts",
    "TrackData",
    "build_model",
    "motion_recipe",
    "new_model",
    "recipe_of",
]
