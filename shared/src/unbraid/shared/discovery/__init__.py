"""Scoring a model that finds objects, and segmenting a folder with it."""

from unbraid.shared.discovery._editor import (
    Choice,
    Edit,
    Editor,
    SlottedPhoto,
    check_changes,
    choice_numbers,
    edit_outputs,
    visible_slots,
)
from unbraid.shared.discovery._finder import Cues, Finder, Objects, merge_targets, to_labels
from unbraid.shared.discovery._photos import (
    hold_out,
    input_metadata,
    open_for_scoring,
    open_for_training,
    summarise,
    wants_backbone,
    write_check,
)
from unbraid.shared.discovery._segmenter import Segmentation, Segmenter, TrainedSegmenter
from unbraid.shared.discovery.exports._collection import Match
from unbraid.shared.discovery.exports._search import search
from unbraid.shared.discovery.exports._segment import segment_outputs, segment_to_folder
from unbraid.shared.discovery.objects._parse import Parse
from unbraid.shared.discovery.scoring._baselines import grid_masks, kmeans_masks
from unbraid.shared.discovery.scoring._evaluate import evaluate, preview
from unbraid.shared.discovery.scoring._properties import add_properties
from unbraid.shared.discovery.scoring._results import Evaluation, Example
from unbraid.shared.discovery.scoring._stability import JUDGED

__all__ = [
    "JUDGED",
    "Choice",
    "Cues",
    "Edit",
    "Editor",
    "Evaluation",
    "Example",
    "Finder",
    "Match",
    "Objects",
    "Parse",
    "Segmentation",
    "Segmenter",
    "SlottedPhoto",
    "TrainedSegmenter",
    "add_properties",
    "check_changes",
    "choice_numbers",
    "edit_outputs",
    "evaluate",
    "grid_masks",
    "hold_out",
    "input_metadata",
    "kmeans_masks",
    "merge_targets",
    "open_for_scoring",
    "open_for_training",
    "preview",
    "search",
    "segment_outputs",
    "segment_to_folder",
    "summarise",
    "to_labels",
    "visible_slots",
    "wants_backbone",
    "write_check",
]
