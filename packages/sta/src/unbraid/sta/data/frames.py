"""Single frames on their way into a traversal, and films on their way out."""

import itertools
import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw
from torch import Tensor

from unbraid.shared.data import (
    IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    ArrayImages,
    Resize,
    read_image,
)
from unbraid.shared.data.video import VideoSettings, open_videos
from unbraid.shared.errors import InputError, InputWarning
from unbraid.shared.outputs import Outputs
from unbraid.shared.report import ANIMATION_SUFFIXES, to_picture, write_animation
from unbraid.sta.config import STAConfig

_HEIGHT = 240  # pixels, of a film's panels
_GAP = 4
_TITLE = 20
_FASTEST_FILM = 10  # frames a second


def one_frame(
    source: object, seconds: float, config: STAConfig, fps: float
) -> tuple[Tensor, float]:
    """An image, or a moment of a video, as the model takes it; and its width over its height."""
    if not isinstance(source, str | os.PathLike):
        pixels = ArrayImages([source]).pixels(0)
    elif Path(source).suffix.lower() in IMAGE_SUFFIXES - VIDEO_SUFFIXES:
        pixels = read_image(source, max_pixels=config.max_pixels)
    else:
        settings = VideoSettings(fps=fps, training_rate=config.frame_rate, limits=config.limits())
        pixels = _frame_at(Path(source), seconds, settings)
    resize = Resize(config.image_size, config.image_size)
    return resize(pixels), pixels.shape[2] / pixels.shape[1]


def _frame_at(path: Path, seconds: float, settings: VideoSettings) -> Tensor:
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # of the clock
        video = open_videos(path, settings).videos[0]
    if 0 <= seconds < math.inf:
        for frame in itertools.islice(video.frames(), round(seconds * video.fps), None):
            return frame.pixels()
    raise InputError(f"--seconds: {path} has no frame at {seconds:g} s.")


def shown(frame: Tensor, aspect: float, height: int) -> Image.Image:
    """A model's square frame, in the footage's own shape."""
    size = (max(round(height * aspect), 1), height)
    return to_picture(frame).resize(size, Image.Resampling.BICUBIC)


def film_outputs(
    out: str | os.PathLike[str] | None, frame: object, overwrite: bool
) -> Outputs | None:
    """Claim any film that a traversal of `frame` is written to."""
    if out is None:
        return None
    return Outputs.file(out, ANIMATION_SUFFIXES, sources=[frame], overwrite=overwrite)


def write_film(
    outputs: Outputs, films: Tensor, aspect: float, titles: Sequence[str], fps: float
) -> None:
    """Enlarge `(N, T, 3, size, size)`, and play the N side by side, under any titles."""
    pictures = []
    top = _TITLE if titles else 0
    for moment in films.unbind(1):
        panels = [shown(frame, aspect, _HEIGHT) for frame in moment]
        stride = panels[0].width + _GAP
        picture = Image.new("RGB", (stride * len(panels) - _GAP, top + _HEIGHT), "white")
        for place, panel in enumerate(panels):
            picture.paste(panel, (place * stride, top))
        for place, title in enumerate(titles):
            ImageDraw.Draw(picture).text((place * stride + _GAP, 2), title, "black", font_size=14)
        pictures.append(picture)
    with outputs.writing_file() as path:
        write_animation(path, pictures, min(fps, _FASTEST_FILM))
