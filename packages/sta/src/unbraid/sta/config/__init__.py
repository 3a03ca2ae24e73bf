"""The settings of a run, and named sets of them. This is light enough for `--help` to import."""

from unbraid.sta.config._presets import PRESETS
from unbraid.sta.config._settings import STAConfig
from unbraid.sta.config._tracks import RecordingSettings, TrackSettings, VideoReading

__all__ = ["PRESETS", "RecordingSettings", "STAConfig", "TrackSettings", "VideoReading"]
