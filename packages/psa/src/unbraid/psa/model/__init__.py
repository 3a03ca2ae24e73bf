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
from unbraid.psa.model._paste import Components, PasteTokens

__all__ = [
    "BroadcastDecoder",
    "Components",
    "Decoded",
    "Encoded",
    "MlpDecoder",
    "NoADecoder",
    "Output",
    "PasteTokens",
    "SlotAutoencoder",
    "TransformerDecoder",
    "build_model",
    "surviving_slots",
]
