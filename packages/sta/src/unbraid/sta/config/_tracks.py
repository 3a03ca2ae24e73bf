"""Settings for reading video, keypoints and labels, and for following subjects."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Le, Lt

from unbraid.shared.cli import Reading
from unbraid.shared.config import Count, Fraction, Positive, Settings
from unbraid.shared.errors import Limits

Up = Literal["auto", "x", "y", "z", "-x", "-y", "-z"]


@dataclass(frozen=True, kw_only=True)
class RecordingSettings(Settings):
    """Which recordings are read, and at what rate."""

    fps: Positive | None = None
    """Frames taken per second. By default about 10, or every frame of short footage."""
    frame_rate: Positive | None = None
    """The rate at which the frames were taken. By default a file's own. Keypoints need it, unless
    they have times or lie beside their video; other frames are taken at --fps, or 10."""
    hold_out: Annotated[float, Ge(0), Lt(1)] = 0.2
    """The share of the data kept out of training."""
    split: str | None = None
    """The part to train on, or all. By default train/, if val/ or test/ lies beside it."""
    subjects: str | None = None
    """A table of each video's subject. Whole subjects are then held out."""


@dataclass(frozen=True, kw_only=True)
class TrackSettings(Settings):
    """How subjects are followed in video, and how keypoints and labels are read."""

    follow: Literal["auto", "above", "side", "none"] = "none"
    """Follow each subject, seen from above or from the side. The behaviour preset has auto."""
    animals: Annotated[int, Ge(1), Le(32)] = 1
    """How many subjects each video has. Unless this is given, they are counted."""
    labels: str | None = None
    """A few labelled bouts, as a table or from BORIS. The behaviours are then those labels."""
    points: tuple[str, ...] = ()
    """The keypoints to use, by name. By default all that move."""
    up: Up = "auto"
    """The axis of 3D keypoints that points up, as in --up=-y. By default the floor is found."""
    max_cells: Count = Limits.max_cells
    """Refuse a file of keypoints with more numbers than this."""
    min_likelihood: Fraction = 0.6
    """Points with a lower likelihood or confidence are taken for missing."""


@dataclass(frozen=True, kw_only=True)
class VideoReading(Reading):
    """How the data is read."""

    frame_rate: Positive | None = None
    """The rate at which the frames were taken, whatever a header says. By default a file's own;
    for frames without a clock, that of training."""
    animals: Count | None = None
    """How many subjects each video has, for a run that follows. By default as in training."""
    up: Up | None = None
    """The axis of 3D keypoints that points up, as in --up=-y. By default as in training."""
    max_cells: Count = Limits.max_cells
    """Refuse a file of keypoints with more numbers than this."""
