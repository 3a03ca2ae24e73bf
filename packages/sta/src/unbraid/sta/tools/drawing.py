"""Drawing tracks and labels on a video."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from unbraid.shared.data import Reel, open_reels
from unbraid.shared.errors import InputError
from unbraid.shared.outputs import Outputs
from unbraid.shared.progress import track
from unbraid.shared.report import label_colours, to_picture, write_frames
from unbraid.sta.annotations import AnimalAnnotation, Annotation
from unbraid.sta.annotator import Annotator
from unbraid.sta.inference import load

_TRAIL_SECONDS, _GREY = 1.5, (170, 170, 170)


def overlay(
    run: Annotator | str | os.PathLike[str],
    video: Any,
    out: str | os.PathLike[str],
    *,
    keypoints: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Path:
    """Write a video at its own size, with each animal's trail, its heading and its fields.

    Args:
        run: A trained model, or its folder.
        video: One video, one folder of frames, or one sequence as an array.
        out: An .mp4 file.
        keypoints: For a run that was trained on keypoints, those of this video.
        overwrite: Replace files that have been changed, or that Unbraid did not write.
        **reading: As `TrainedSTA.read` takes.

    Returns:
        The path of `out`.
    """
    trained = run if isinstance(run, Annotator) else load(run)
    outputs = Outputs.file(out, [".mp4"], sources=[video], overwrite=overwrite)
    config = trained.config.override(**{k: reading.get(k) for k in ("frame_rate", "max_pixels")})
    reels = open_reels(
        video,
        fps=trained.fps,
        frame_rate=config.frame_rate,
        limits=config.limits(),
        decoding=trained.decoding(reading.get("frame_rate")),
    )
    if len(reels.reels) > 1:
        raise InputError(f"{reels.origin} holds {len(reels.reels)} videos. Give one.")
    annotations = trained.annotate(video if keypoints is None else keypoints, **reading)
    with outputs.writing_file() as path, path.open("wb") as file:
        write_frames(file, _drawn(reels.reels[0], annotations), trained.fps)
    return outputs.path


def _drawn(reel: Reel, annotations: Sequence[Annotation]) -> Iterator[Image.Image]:
    colours = label_colours(annotations[0].speed.shape[1]).tolist()
    frames = track(reel.frames(lambda _: None), "Drawing", reel.length())
    for number, frame in enumerate(frames):
        picture = np.array(to_picture(frame.pixels()))
        unit = max(min(picture.shape[:2]) / 500, 0.6)
        for found in annotations:
            pair = min(number, len(found.seconds) - 1)
            on = np.flatnonzero(found.probability[pair] > 0.5).tolist()
            colour, corner = colours[on[0]] if on else _GREY, (6 * unit, 18 * unit)
            text = f"field {', '.join(map(str, on))}" if on else "rest"
            if isinstance(found, AnimalAnnotation):
                if not np.isfinite(found.x[pair]):
                    continue
                _mark(picture, found, pair, colour, unit)
                text = f"{found.animal}: {text}" if len(annotations) > 1 else text
                corner = found.x[pair] + 14 * unit, found.y[pair] - 22 * unit
            _write(picture, text, corner, colour, unit)
        yield Image.fromarray(picture)


def _mark(picture: Any, found: AnimalAnnotation, pair: int, colour: Any, unit: float) -> None:
    first, width = max(pair - round(_TRAIL_SECONDS * found.fps), 0), max(round(unit), 1)
    trail = np.column_stack([found.x[first : pair + 1], found.y[first : pair + 1]])
    trail = trail[np.isfinite(trail[:, 0])].round().astype(np.int32)
    cv2.polylines(picture, [trail], False, colour, width, cv2.LINE_AA)
    tip = trail[-1] + 24 * unit * np.array(
        [np.cos(found.heading[pair]), np.sin(found.heading[pair])]
    )
    ends = (tuple(int(value) for value in point) for point in (trail[-1], tip))
    cv2.arrowedLine(picture, next(ends), next(ends), colour, width + 1, cv2.LINE_AA, 0, 0.3)


def _write(picture: Any, text: str, corner: tuple[float, float], colour: Any, unit: float) -> None:
    font, size = cv2.FONT_HERSHEY_SIMPLEX, 0.55 * unit
    (width, height), _ = cv2.getTextSize(text, font, size, 1)
    x = int(min(max(corner[0], 0), picture.shape[1] - width))
    y = int(min(max(corner[1], height + 2), picture.shape[0] - 3))
    cv2.rectangle(picture, (x - 2, y - height - 2), (x + width + 2, y + 3), colour, cv2.FILLED)
    cv2.putText(picture, text, (x, y), font, size, (0, 0, 0), max(round(unit), 1), cv2.LINE_AA)
