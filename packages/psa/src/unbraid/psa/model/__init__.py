"""The autoencoder of slots, and its decoders."""

from unbraid.psa.model._autoencoder import (
    Encoded,
    Output,
    SlotAutoencoder,
    build_model,
    surviving_slots,
)
from unbraid.psa.model._decoders import (
    BroadcastDecoder,
    Decoded,
    MlpDecoder,
    NoADecoder,
    TransformerDecoder,
)

__all__ = [
    "BroadcastDecoder",
    "Decoded",
    "Encoded",
    "MlpDecoder",
    "NoADecoder",
    "Output",
    "SlotAutoencoder",
    "TransformerDecoder",
    "build_model",
    "surviving_slots",
]
