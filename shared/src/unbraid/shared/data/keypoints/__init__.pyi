from ._finding import KeypointFolder as KeypointFolder
from ._finding import find_keypoints as find_keypoints
from ._finding import keypoint_files as keypoint_files
from ._keypoints import Keypoints as Keypoints
from ._reading import read_keypoints as read_keypoints
from ._tables import is_sensor as is_sensor
