"""Scores: arrays in, numbers out."""

from unbraid.shared.metrics._segmentation import (
    SegmentationProtocol,
    SegmentationScores,
    segmentation_scores,
)

__all__ = ["SegmentationProtocol", "SegmentationScores", "segmentation_scores"]
