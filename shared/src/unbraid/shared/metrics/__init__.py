"""Scores: arrays in, numbers out."""

from unbraid.shared.metrics._disentanglement import DCI, dci, mig
from unbraid.shared.metrics._latents import block_matching, spearman_matching
from unbraid.shared.metrics._probes import Probe, linear_probe
from unbraid.shared.metrics._quality import Distances, feature_distances, inception
from unbraid.shared.metrics._segmentation import (
    SegmentationProtocol,
    SegmentationScores,
    segmentation_scores,
)
from unbraid.shared.metrics._slots import (
    SlotMCC,
    compositional_contrast,
    slot_identifiability,
    slot_mcc,
    slot_r2,
)
from unbraid.shared.metrics._spikes import SpikeMatch, match_spikes, speed_correlation
from unbraid.shared.metrics._threads import one_thread

__all__ = [
    "DCI",
    "Distances",
    "Probe",
    "SegmentationProtocol",
    "SegmentationScores",
    "SlotMCC",
    "SpikeMatch",
    "block_matching",
    "compositional_contrast",
    "dci",
    "feature_distances",
    "inception",
    "linear_probe",
    "match_spikes",
    "mig",
    "one_thread",
    "segmentation_scores",
    "slot_identifiability",
    "slot_mcc",
    "slot_r2",
    "spearman_matching",
    "speed_correlation",
]
