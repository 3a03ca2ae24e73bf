"""Settings and presets. This package is light enough for `--help` to import."""

from unbraid.psa.config._common import BLOCK_DECODERS
from unbraid.psa.config._config import PSAConfig
from unbraid.psa.config._objects import uses_usual_backbone
from unbraid.psa.config._presets import PRESETS

__all__ = ["BLOCK_DECODERS", "PRESETS", "PSAConfig", "uses_usual_backbone"]
