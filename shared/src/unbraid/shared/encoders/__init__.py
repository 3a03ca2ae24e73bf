"""Networks that turn inputs into features, and the cache of frozen ones."""

from unbraid.shared.encoders._backbone import IMAGENET_MEAN, IMAGENET_STD, Backbone, FeatureKind
from unbraid.shared.encoders._cache import FeatureCache, Features
from unbraid.shared.encoders._conv import ConvEncoder
from unbraid.shared.encoders._fingerprint import fingerprint
from unbraid.shared.encoders._position import grid_positions
from unbraid.shared.encoders._slot_attention import SlotAttention, Slots, SlotUpdate
from unbraid.shared.encoders._vectors import ConvNet, Mlp, PooledMlp, ResNet18

__all__ = [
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
    "ResNet18",
    "SlotAttention",
    "SlotUpdate",
    "Slots",
    "fingerprint",
    "grid_positions",
]
