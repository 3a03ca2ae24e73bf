"""Slots that condition a frozen diffusion model."""

from unbraid.coda.recipes.diffusion._model import Parts, build_model
from unbraid.coda.recipes.diffusion._trained import TrainedCODA, from_weights, load
from unbraid.coda.recipes.diffusion._training import Objective, TrainingData, fit
