"""The rules for reading footage that only runs of formats 1 to 3 need."""

from dataclasses import dataclass
from pathlib import Path

from unbraid.shared.data.images.formats._tiff import open_tiff
from unbraid.shared.errors import USUAL_LIMITS


@dataclass(frozen=True)
class EarlierRules:
    """How such a run read its footage. Its migration writes these into its preprocessing.

    These runs also differ from today's in ways that need no setting. They repeat the frames of a
    slow recording, follow subjects even if the camera moves, pass over the confidence columns of a
    plain table, take 3D poses in their file's own handedness, and see no travel in a brief gap.

    Attributes:
        frame_rate: The --frame-rate of training. It overrides the clock of every TIFF stack.
        retime: Whether that rate overrides the clocks of video files too.
        stack_clocks: Whether a stack's clock is read in any unit, or only ImageJ's in seconds.
    """

    frame_rate: float | None
    retime: bool
    stack_clocks: bool

    def stored(self) -> dict[str, bool]:
        """The form in which a run's preprocessing keeps these."""
        return {"retime": self.retime, "stack_clocks": self.stack_clocks}

    def overrides_video_clock(self) -> bool:
        """Whether the run's rate is used in place of a video file's own."""
        return self.frame_rate is not None and self.retime

    def ignores_stack_clock(self, stack: Path) -> bool:
        """Whether a TIFF stack is read as if it had no clock."""
        if self.frame_rate is not None:
            return True
        with open_tiff(stack, USUAL_LIMITS) as tiff:
            return not (self.stack_clocks or tiff.plain_clock)
