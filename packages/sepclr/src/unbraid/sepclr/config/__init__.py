"""Settings and presets."""

from unbraid.sepclr.config._columns import Columns, Layout
from unbraid.sepclr.config._presets import PRESETS
from unbraid.sepclr.config._settings import SepCLRConfig
