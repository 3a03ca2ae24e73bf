"""Training, applying and scoring the autoencoder of slots."""

from unbraid.psa.slots._family import Slots
from unbraid.psa.slots._inference import TrainedPSA, slot_noise
from unbraid.psa.slots._posterior import aggregate_posterior
from unbraid.psa.slots._pruning import pruning_scores

__all__ = ["Slots", "TrainedPSA", "aggregate_posterior", "pruning_scores", "slot_noise"]
