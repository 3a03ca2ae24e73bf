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
    MaskedDecoder,
    MlpDecoder,
    NoADecoder,
    TransformerDecoder,
)
from unbraid.psa.model._paste import Components, PasteTokens
from unbraid.psa.model._sprites import SpriteDecoder

__all__ = [
    "BroadcastDecoder",
    "Components",
    "Decoded",
    "Encoded",
    "MaskedDecoder",
    "MlpDecoder",
    "NoADecoder",
    "Output",
    "PasteTokens",
    "SlotAutoencoder",
    "SpriteDecoder",
    "TransformerDecoder",
    "build_model",
    "surviving_slots",
]
