"""Finding each subject before a fixed camera, and following it. Or reading its keypoints."""

from unbraid.sta.following._drawing import draw_bones, draw_pose
from unbraid.sta.following._reading import holds_keypoints, prefers_keypoints, read_tracks
from unbraid.sta.following._settings import ReadingSettings, View
from unbraid.sta.following._skeleton import Floats, Skeleton
from unbraid.sta.following._tracks import CROP, Track, Tracks
from unbraid.sta.following.video._crops import follow_picture
from unbraid.sta.following.video._follow import follow_videos
from unbraid.sta.following.video._survey import Survey, survey
