"""Finding objects in photos with no training, and learning to do better from pasted objects."""

from unbraid.psa.pasting._family import Pasting
from unbraid.psa.pasting._inference import ObjectFinder, TrainedPaste

__all__ = ["ObjectFinder", "Pasting", "TrainedPaste"]
