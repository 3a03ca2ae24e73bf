"""The settings for reading recordings, from a config and from what a run has fixed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from unbraid.shared.data import kept_brightness
from unbraid.shared.data.video import EarlierRules
from unbraid.shared.errors import Limits
from unbraid.sta.config import STAConfig
from unbraid.sta.following import ReadingSettings

BEHAVIOUR_FPS = 30.0
"""The rate that footage is thinned to for behaviours, whose movements are quick."""


def reading_settings(
    config: STAConfig,
    record: Mapping[str, Any] | None = None,
    *,
    frame_rate: float | None = None,
    animals: int | None = None,
    up: str | None = None,
    skip_bad: bool | None = None,
    limits: Limits | None = None,
) -> ReadingSettings:
    """Gather the settings for reading some recordings.

    Args:
        config: The settings of training.
        record: The contents of a run's `config.json`, if the recordings are read for that run. It
            fixes their rate, view, points and brightness. The config's frame rate is then only
            assumed where they have no clock.
        frame_rate: The rate at which these recordings were taken.
        animals: How many subjects each of them has. By default as in training.
        up: The axis that points up in them. By default as in training.
        skip_bad: Go on without those that cannot be read. By default as in training.
        limits: The largest that are read. By default as in training.

    Returns:
        What `read_tracks`, `open_footage` and `open_videos` take.
    """
    checked = config.override(frame_rate=frame_rate, animals=animals, up=up, skip_bad=skip_bad)
    settings = ReadingSettings(
        fps=config.fps,
        frame_rate=checked.frame_rate,
        skip_bad=checked.skip_bad,
        limits=limits or config.limits(),
        animals=checked.animals,
        points=config.points,
        min_likelihood=config.min_likelihood,
        up=checked.up,
    )
    if config.recipe == "behaviour":
        settings = replace(settings, usual_fps=BEHAVIOUR_FPS)
    if record is None:
        return settings
    fixed = record["preprocessing"]
    earlier = fixed.get("earlier_rules")
    return replace(
        settings,
        fps=fixed["fps"],
        frame_rate=frame_rate,
        view=fixed.get("view", "none"),
        points=tuple(fixed.get("points", ())),
        brightness=kept_brightness(record),
        training_rate=config.frame_rate or fixed["fps"],
        trained_with_clock=fixed["timed"],
        wrong_clocks=tuple(fixed.get("wrong_clocks", ())),
        earlier=None if earlier is None else EarlierRules(config.frame_rate, **earlier),
    )
