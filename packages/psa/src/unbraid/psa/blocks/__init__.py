"""The autoencoder of latent blocks: additive decoders (Lachapelle et al. 2023)."""

from unbraid.psa.blocks._family import Blocks
from unbraid.psa.blocks._inference import TrainedBlocks
from unbraid.psa.blocks._model import AdditiveDecoder, BlockAutoencoder, JointDecoder
from unbraid.psa.blocks._objective import BlockObjective
from unbraid.psa.blocks._scores import block_scores

__all__ = [
    "AdditiveDecoder",
    "BlockAutoencoder",
    "BlockObjective",
    "Blocks",
    "JointDecoder",
    "TrainedBlocks",
    "block_scores",
]
