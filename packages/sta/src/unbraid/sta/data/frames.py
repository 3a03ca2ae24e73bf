"""Single frames on their way into a traversal, and films on their way out."""

import os
from collections.abc import Sequence
from typing import Any

from PIL import Image, ImageDraw
from torch import Tensor

from unbraid.shared.data import (
    ARRAY_SUFFIXES,
    IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    ArrayImages,
    Resize,
    existing,
    open_footage,
    read_image,
    read_video,
)
from unbraid.shared.errors import InputError
from unbraid.shared.outputs import Outputs
from unbraid.shared.report import ANIMATION_SUFFIXES, to_picture, write_animation
from unbraid.sta.config import STAConfig

_HEIGHT, _GAP, _TITLE = 240, 4, 20


def one_frame(source: Any, seconds: float, config: STAConfig, fps: float) -> tuple[Tensor, float]:
    """An image, or a moment of a video, as the model takes it; and its width over its height."""
    if not isinstance(source, str | os.PathLike):
        pixels = ArrayImages([source]).pixels(0)
    elif (suffix := (path := existing(source)).suffix.lower()) in IMAGE_SUFFIXES - VIDEO_SUFFIXES:
        pixels = read_image(path, max_pixels=config.max_pixels)
    else:
        late = InputError(f"--seconds: {path} has no frame at {seconds:g} s.")
        if not seconds >= 0:
            raise late
        if suffix in ARRAY_SUFFIXES or path.is_dir():
            size, rate = config.image_size, config.frame_rate
            first = open_footage(
                path, size=size, fps=fps, frame_rate=rate, limits=config.limits()
            ).recordings[0]
            if seconds * fps >= first.length - 0.5:
                raise late
            return first.read(round(seconds * fps), 1)[0], first.cached.aspect
        frames = read_video(path, fps=fps, max_pixels=config.max_pixels)
        found = next((frame for time, frame in frames if time >= seconds - 0.5 / fps), None)
        if found is None:
            raise late
        pixels = found
    view = Resize(config.image_size, config.image_size)
    return view(pixels), pixels.shape[2] / pixels.shape[1]


def shown(frame: Tensor, aspect: float, height: int) -> Image.Image:
    """A model's square frame, in the footage's own shape."""
    size = (max(round(height * aspect), 1), height)
    return to_picture(frame).resize(size, Image.Resampling.BICUBIC)


def film_outputs(out: str | os.PathLike[str] | None, frame: Any, overwrite: bool) -> Outputs | None:
    """Claim any film that a traversal of `frame` is written to."""
    if out is None:
        return None
    return Outputs.file(out, ANIMATION_SUFFIXES, sources=[frame], overwrite=overwrite)


def write_film(
    outputs: Outputs, films: Tensor, aspect: float, titles: Sequence[str], fps: float
) -> None:
    """Enlarge `(N, T, 3, size, size)`, and play the N side by side, under any titles."""
    pictures, top = [], _TITLE if titles else 0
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
        write_animation(path, pictures, min(fps, 10))
