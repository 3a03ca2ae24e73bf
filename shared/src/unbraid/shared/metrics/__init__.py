"""Scores: arrays in, numbers out."""

from unbraid.shared.metrics._disentanglement import DCI, dci, mig
from unbraid.shared.metrics._probes import Probe, linear_probe
from unbraid.shared.metrics._segmentation import (
    SegmentationProtocol,
    SegmentationScores,
    segmentation_scores,
)
from unbraid.shared.metrics._spikes import SpikeMatch, match_spikes, speed_correlation
from unbraid.shared.metrics._threads import one_thread

__all__ = [
    "DCI",
    "Probe",
    "SegmentationProtocol",
    "SegmentationScores",
    "SpikeMatch",
    "dci",
    "linear_probe",
    "match_spikes",
    "mig",
    "one_thread",
    "segmentation_scores",
    "speed_correlation",
]
