"""What every Unbraid method stands on. Its parts load on first use, so importing this is quick."""

import lazy_loader

from unbraid.shared.errors import InputError, InputWarning, Limits, TrainingError

__all__ = ["InputError", "InputWarning", "Limits", "TrainingError"]

__getattr__ = lazy_loader.attach(
    __name__, ["config", "data", "metrics", "ops", "processes", "training"]
)[0]
