"""What every Unbraid method stands on. Its parts load on first use, so importing this is quick."""

from unbraid.shared.errors import InputError, InputWarning, Limits, TrainingError
from unbraid.shared.lazy import lazy_attributes

__all__ = ["InputError", "InputWarning", "Limits", "TrainingError"]

_PARTS = (
    "cli",
    "config",
    "data",
    "discovery",
    "encoders",
    "metrics",
    "ops",
    "processes",
    "report",
    "training",
)
__getattr__ = lazy_attributes(__name__, {part: part for part in _PARTS})
