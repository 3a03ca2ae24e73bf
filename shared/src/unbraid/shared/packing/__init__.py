"""Sharing a run: its packed copy, its model card, and the upload."""

from unbraid.shared.packing._pack import Weights, pack_run
from unbraid.shared.packing._scenes import scene_exposure

__all__ = ["Weights", "pack_run", "scene_exposure"]
