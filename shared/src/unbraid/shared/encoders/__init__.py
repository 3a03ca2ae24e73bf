"""Networks that turn inputs into features, and the cache of frozen ones."""

from unbraid.shared.encoders._backbone import IMAGENET_MEAN, IMAGENET_STD, Backbone, FeatureKind
from unbraid.shared.encoders._cache import FeatureCache, Features
from unbraid.shared.encoders._components import (
    BUNCHING,
    GENERAL,
    Prior,
    bunch,
    principal_axes,
    some_cells,
)
from unbraid.shared.encoders._conv import ConvEncoder
from unbraid.shared.encoders._fingerprint import fingerprint
from unbraid.shared.encoders._position import grid_positions
from unbraid.shared.encoders._slot_attention import SlotAttention, Slots, SlotUpdate
from unbraid.shared.encoders._vectors import ConvNet, Mlp, PooledMlp, ResNet18

__all__ = [
    "BUNCHING",
    "GENERAL",
    "IMAGENET_MEAN",
    "IMAGENET_STD",
    "Backbone",
    "ConvEncoder",
    "ConvNet",
    "FeatureCache",
    "FeatureKind",
    "Features",
    "Mlp",
    "PooledMlp",
    "Prior",
    "ResNet18",
    "SlotAttention",
    "SlotUpdate",
    "Slots",
    "bunch",
    "fingerprint",
    "grid_positions",
    "principal_axes",
    "some_cells",
]
