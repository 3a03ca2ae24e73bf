"""Finding each subject before a fixed camera, and following it. Or reading its keypoints."""

from unbraid.sta.following._follow import follow_picture, follow_reels
from unbraid.sta.following._keypoints import follow_keypoints, holds_keypoints
from unbraid.sta.following._skeleton import Floats, Skeleton, draw_bones, draw_pose
from unbraid.sta.following._survey import Survey, survey
from unbraid.sta.following._tracks import CROP, Followed, Track
