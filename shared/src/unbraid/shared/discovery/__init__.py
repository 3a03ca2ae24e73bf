"""Scoring a model that finds objects, and segmenting a folder with it."""

from unbraid.shared.discovery._baselines import grid_masks, kmeans_masks
from unbraid.shared.discovery._evaluate import Evaluation, Example, evaluate
from unbraid.shared.discovery._finder import Finder, Objects, to_labels
from unbraid.shared.discovery._segment import segment_to_folder

__all__ = [
    "Evaluation",
    "Example",
    "Finder",
    "Objects",
    "evaluate",
    "grid_masks",
    "kmeans_masks",
    "segment_to_folder",
    "to_labels",
]
