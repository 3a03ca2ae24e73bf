"""How tracks are read."""

from dataclasses import dataclass
from typing import Literal

from unbraid.shared.data.video import VideoSettings

View = Literal["above", "side", "none", "keypoints"]
"""How a subject is seen: followed from above or the side, as the whole frame, or as keypoints."""


@dataclass(frozen=True, kw_only=True)
class ReadingSettings(VideoSettings):
    """The settings for reading footage or keypoints, from flags or from a run."""

    view: View = "none"
    animals: int = 1
    """How many subjects each video has."""
    points: tuple[str, ...] = ()
    """The keypoints to use. By default they are those of the first file that move."""
    min_likelihood: float = 0.2
    """Points with a lower likelihood are taken for missing."""
    up: str = "auto"
    """The axis of 3D keypoints that points up, such as `-y`. With `auto` the floor is found."""
