"""Scores: arrays in, numbers out."""

from unbraid.shared.metrics._disentanglement import DCI, dci, mig
from unbraid.shared.metrics._probes import Probe, linear_probe
from unbraid.shared.metrics._segmentation import (
    SegmentationProtocol,
    SegmentationScores,
    segmentation_scores,
)
from unbraid.shared.metrics._threads import one_thread

__all__ = [
    "DCI",
    "Probe",
    "SegmentationProtocol",
    "SegmentationScores",
    "dci",
    "linear_probe",
    "mig",
    "one_thread",
    "segmentation_scores",
]
