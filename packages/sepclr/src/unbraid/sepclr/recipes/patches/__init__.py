"""For images with small lesions: the model of `cohort`, on each image's most salient patches."""

from unbraid.sepclr.recipes.cohort import build_model, fit, load
from unbraid.sepclr.recipes.patches._bank import BANK, PatchBank, PatchInputs, PooledImage

__all__ = ["BANK", "PatchBank", "PatchInputs", "PooledImage", "build_model", "fit", "load"]
