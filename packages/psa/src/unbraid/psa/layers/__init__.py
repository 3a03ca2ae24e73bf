"""The modules of Probabilistic Slot Attention and of additive decoders, with plain arguments."""

from unbraid.psa.layers._additive import AdditiveDecoder, BlockAutoencoder, JointDecoder
from unbraid.psa.layers._attention import (
    PlainSlotAttention,
    ProbabilisticSlotAttention,
    annealed_beta,
)
from unbraid.psa.layers._autoencoder import SlotAutoencoder
from unbraid.psa.layers._decoders import (
    BroadcastDecoder,
    MlpDecoder,
    NoADecoder,
)
from unbraid.psa.layers._mixture import aggregate_posterior
from unbraid.psa.layers._transformer import TransformerDecoder
from unbraid.psa.tokens import ConvTokens

__all__ = [
    "AdditiveDecoder",
    "BlockAutoencoder",
    "BroadcastDecoder",
    "ConvTokens",
    "JointDecoder",
    "MlpDecoder",
    "NoADecoder",
    "PlainSlotAttention",
    "ProbabilisticSlotAttention",
    "SlotAutoencoder",
    "TransformerDecoder",
    "aggregate_posterior",
    "annealed_beta",
]
