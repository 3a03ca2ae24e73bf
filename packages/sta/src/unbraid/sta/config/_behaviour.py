"""Settings of the model of behaviours."""

from dataclasses import dataclass
from typing import Literal

from unbraid.shared.config import Positive, Settings


@dataclass(frozen=True, kw_only=True)
class BehaviourSettings(Settings):
    """The model of lasting behaviours, of which one is on at a time."""

    social: bool = True
    """With keypoints of several animals, let the model see how they stand to each other."""
    bout_seconds: Positive | None = None
    """The median length of a bout of behaviour. By default the data sets it."""
    unlabelled: Literal["auto", "other", "unknown", "taught"] = "auto"
    """What the time without a label is. other: none of the behaviours, since you marked every
    bout. unknown: anything, since you marked examples. taught: always one of the behaviours.
    auto chooses between the first two by how the labels cover each recording."""
