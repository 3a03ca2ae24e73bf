"""Finding each subject before a fixed camera, and following it. Or reading its keypoints."""

from unbraid.sta.following._follow import follow_picture, follow_reels
from unbraid.sta.following._keypoints import draw_pose, follow_keypoints, holds_keypoints
from unbraid.sta.following._survey import Survey, survey
from unbraid.sta.following._tracks import CROP, Floats, Followed, Track
