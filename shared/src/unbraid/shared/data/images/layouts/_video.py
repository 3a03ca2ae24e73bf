"""The frames of a video file, as photos."""

import math
import tempfile
from pathlib import Path

from PIL import Image

from unbraid.shared.cache import cache_folder, touch, writing_cache
from unbraid.shared.data.images._image_files import ImageFiles
from unbraid.shared.data.images._reading import IMAGE_SUFFIXES
from unbraid.shared.data.images._sets import ImageSet
from unbraid.shared.data.images.layouts._layout import Layout, Request
from unbraid.shared.data.video._reading import VIDEO_SUFFIXES, file_frames
from unbraid.shared.data.video._sampling import sample
from unbraid.shared.errors import InputError, warn

_USUAL_FPS = 1.0


class VideoStills(ImageFiles):
    """Frames named by their time, as `clip_00012.000s.jpg`. Their files last as long as this."""

    def __init__(self, video: Path, request: Request) -> None:
        fps = _USUAL_FPS if request.fps is None else request.fps
        if not 0 < fps < math.inf:
            raise InputError(f"--fps cannot be {fps}: it should be greater than 0.")
        touch()
        self._scratch = tempfile.TemporaryDirectory(dir=cache_folder("stills"))
        root = Path(self._scratch.name)
        names = []
        last = None
        for _, frame in sample(file_frames(video, request.limits, warn), fps, str(video)):
            if frame is not last:  # a rate above the video's own would repeat it
                names.append(f"{video.stem}_{frame.seconds:09.3f}s.jpg")
                pixels = frame.pixels().permute(1, 2, 0).contiguous().numpy()
                with writing_cache(root):
                    Image.fromarray(pixels).save(root / names[-1], quality=95)
            last = frame
        super().__init__(root, names, request.limits)
        self.origin = str(video)
        self.folder = None


class Video(Layout):
    description = "a video file"

    def open(self, path: Path, request: Request) -> ImageSet | None:
        is_video = path.is_file() and path.suffix.lower() in VIDEO_SUFFIXES - IMAGE_SUFFIXES
        return VideoStills(path, request) if is_video else None
