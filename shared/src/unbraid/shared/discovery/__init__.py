"""Scoring a model that finds objects, and segmenting a folder with it."""

from unbraid.shared.discovery._baselines import grid_masks, kmeans_masks
from unbraid.shared.discovery._editor import Edit, Editor, visible_slots
from unbraid.shared.discovery._evaluate import Evaluation, Example, evaluate, preview
from unbraid.shared.discovery._finder import Finder, Objects, merge_targets, to_labels
from unbraid.shared.discovery._photos import (
    hold_out,
    input_metadata,
    open_for_scoring,
    open_for_training,
    wants_backbone,
)
from unbraid.shared.discovery._segment import segment_to_folder
from unbraid.shared.discovery._segmenter import Segmentation, Segmenter

__all__ = [
    "Edit",
    "Editor",
    "Evaluation",
    "Example",
    "Finder",
    "Objects",
    "Segmentation",
    "Segmenter",
    "evaluate",
    "grid_masks",
    "hold_out",
    "input_metadata",
    "kmeans_masks",
    "merge_targets",
    "open_for_scoring",
    "open_for_training",
    "preview",
    "segment_to_folder",
    "to_labels",
    "visible_slots",
    "wants_backbone",
]
