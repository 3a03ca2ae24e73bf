"""How footage is read."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from unbraid.shared.data.images._brightness import Brightness
from unbraid.shared.data.video._stored_runs import EarlierRules
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits

_SAME_CLOCK = 0.02  # a header that is within this share of the true rate is not called wrong


@dataclass(frozen=True, kw_only=True)
class VideoSettings:
    """The settings for reading footage, from flags or from a run."""

    fps: float | None = None
    """The rate at which frames are sampled. By default it is the videos' own rate, divided by the
    whole number that brings it nearest `usual_fps` and leaves at least 500 frames."""
    usual_fps: float = 10.0
    frame_rate: float | None = None
    """The rate at which these frames were taken, whatever a file's own clock says."""
    brightness: Brightness = "fit"
    """How frames that are deeper than 8 bits are scaled."""
    skip_bad: bool = False
    """Go on without recordings that cannot be read."""
    limits: Limits = USUAL_LIMITS

    training_rate: float | None = None
    """A run's own frame rate. It is assumed, with a warning, for frames that have no clock."""
    trained_with_clock: bool = False
    """Whether the run's times were true ones. If not, arrays are counted in frames, as it was."""
    wrong_clocks: tuple[float, ...] = ()
    """The rates in the headers that --frame-rate corrected in training."""
    earlier: EarlierRules | None = None
    """Set for a run from an earlier release."""

    @property
    def doubts_clocks(self) -> bool:
        """Whether some headers were wrong in training, and nothing says how these are."""
        return bool(self.wrong_clocks) and self.frame_rate is None

    def corrected(self, stated_rates: Iterable[float | None]) -> list[float]:
        """Which of the rates that some files claim are wrong, going by `frame_rate`."""
        if self.frame_rate is None:
            return []
        rates = {rate for rate in stated_rates if rate is not None}
        return sorted(rate for rate in rates if not _alike(rate, self.frame_rate))

    def refuse_doubtful_clock(self, origin: str, stated_rate: float | None) -> None:
        """Refuse a header like one that was wrong in training, since it may be either this time."""
        if stated_rate is None or not self.doubts_clocks:
            return
        if any(_alike(stated_rate, rate) for rate in self.wrong_clocks):
            raise InputError(
                f"{origin} says that it has {stated_rate:.4g} frames a second. So did the "
                f"recordings of training, which were read at --frame-rate {self.training_rate:g}. "
                "Give --frame-rate, to say which is true of these."
            )


def _alike(rate: float, other: float) -> bool:
    return math.isclose(rate, other, rel_tol=_SAME_CLOCK)


USUAL_SETTINGS = VideoSettings()
