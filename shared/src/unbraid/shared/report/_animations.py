"""Moving pictures, as GIF or MP4."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unbraid.shared.errors import require
from unbraid.shared.storage import atomic, make_folder

ANIMATION_SUFFIXES = (".gif", ".mp4")

_LARGE = 400_000  # pixels of a frame, over which the video is encoded with less effort
_PALETTE_PIXELS = 30_000  # sampled from all frames to choose a GIF's colours
_LEAST_MILLISECONDS = 20  # browsers play shorter GIF frames slowly


def write_animation(path: Path, frames: Sequence[Image.Image], fps: float) -> None:
    """Write a looping GIF or an H.264 MP4, by the suffix."""
    make_folder(path.parent)
    with atomic(path) as scratch, scratch.open("wb") as file:
        (write_gif if path.suffix.lower() == ".gif" else write_frames)(file, frames, fps)


def write_gif(file: BinaryIO, frames: Sequence[Image.Image], fps: float) -> None:
    """Write a looping GIF to an open file."""
    length = max(round(100 / fps) * 10, _LEAST_MILLISECONDS)
    # One palette for all is quicker than one for each, and does not flicker.
    frames = [frame.convert("RGB") for frame in frames]
    random = np.random.default_rng(0)
    count = _PALETTE_PIXELS // len(frames) + 1
    samples = [random.choice(np.asarray(frame).reshape(-1, 3), count) for frame in frames]
    palette = Image.fromarray(np.stack(samples)).quantize()
    first, *others = (f.quantize(palette=palette, dither=Image.Dither.NONE) for f in frames)
    first.save(
        file, "gif", save_all=True, append_images=others, duration=length, loop=0, optimize=False
    )


def write_frames(
    file: BinaryIO, frames: Iterable[Image.Image | NDArray[np.uint8]], fps: float
) -> None:
    """Write an H.264 MP4 to an open file, one frame at a time. Arrays are RGB, `(H, W, 3)`."""
    av = require("av", "video")
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", Fraction(fps).limit_denominator(1001), {"crf": "18"})
        stream.pix_fmt = "yuv420p"
        stream.thread_type = "FRAME"  # so that it encodes while the next frame is being made
        for number, frame in enumerate(frames):
            pixels = np.asarray(frame.convert("RGB") if isinstance(frame, Image.Image) else frame)
            if number == 0:
                height, width = pixels.shape[:2]
                stream.width = width + width % 2
                stream.height = height + height % 2
                if width * height > _LARGE:
                    stream.options = {"crf": "20", "preset": "veryfast"}
            yuv = av.VideoFrame.from_ndarray(_to_yuv420(pixels), format="yuv420p")
            container.mux(stream.encode(yuv))  # which scales it to the first frame's size
        container.mux(stream.encode())


def _to_yuv420(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The planes of an RGB picture, padded to even sides. OpenCV is faster at this than FFmpeg."""
    height, width = pixels.shape[:2]
    even = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
    return np.asarray(cv2.cvtColor(even, cv2.COLOR_RGB2YUV_I420), np.uint8)
