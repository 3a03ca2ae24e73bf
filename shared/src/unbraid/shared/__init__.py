"""What every Unbraid method stands on. Its parts load on first use, so importing this is quick."""

import lazy_loader

from unbraid.shared.errors import InputError, InputWarning, Limits, TrainingError

__all__ = ["InputError", "InputWarning", "Limits", "TrainingError"]

_PARTS = (
    *("cli", "config", "data", "discovery", "encoders"),
    *("metrics", "ops", "processes", "report", "training"),
)
__getattr__ = lazy_loader.attach(__name__, _PARTS)[0]
