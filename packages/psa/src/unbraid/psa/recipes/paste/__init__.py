"""Slots on frozen features, whose encoder learns to tell pasted objects apart."""

from unbraid.psa.recipes.paste._inference import TrainedPaste as Trained
from unbraid.psa.recipes.paste._inference import add_pictures
from unbraid.psa.recipes.paste._training import Objective, build_model, fit
from unbraid.psa.recipes.slots import add_scores, compare
