"""Sharing a run: its packed copy, its model card, and the upload."""

from unbraid.shared.packing._pack import Packer, Weights
from unbraid.shared.packing._scenes import scene_exposure
