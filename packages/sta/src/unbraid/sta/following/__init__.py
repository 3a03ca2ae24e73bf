"""Finding each subject before a fixed camera, and following it. Or reading its keypoints."""

from unbraid.sta.following._follow import follow_reels
from unbraid.sta.following._keypoints import holds_keypoints, read_keypoints
from unbraid.sta.following._survey import Survey, survey
from unbraid.sta.following._tracks import CROP, Followed, Track

__all__ = [
    "CROP",
    "Followed",
    "Survey",
    "Track",
    "follow_reels",
    "holds_keypoints",
    "read_keypoints",
    "survey",
]
