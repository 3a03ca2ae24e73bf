"""Drawing tracks and labels on a video."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw

from unbraid.shared.data import open_reels
from unbraid.shared.errors import InputError
from unbraid.shared.outputs import Outputs
from unbraid.shared.progress import track
from unbraid.shared.report import label_colours, to_picture, write_frames
from unbraid.sta.annotations import AnimalAnnotation, Annotation
from unbraid.sta.annotator import Annotator
from unbraid.sta.following import Track, draw_bones
from unbraid.sta.inference import load

_ANY_RATE = 1e6  # so that no frame is left out
_TRAIL_SECONDS, _GREY, _BLANK = 1.5, (170, 170, 170), 480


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
        video: One video, one folder of frames, one sequence as an array; or keypoints, to draw
            them alone.
        out: An .mp4 file.
        keypoints: For a run that was trained on keypoints, those of this video.
        overwrite: Replace files that have been changed, or that Unbraid did not write.
        **reading: As `TrainedSTA.read` takes.

    Returns:
        The path of `out`.
    """
    trained = run if isinstance(run, Annotator) else load(run)
    outputs = Outputs.file(out, [".mp4"], sources=[video], overwrite=overwrite)
    if keypoints is not None and reading.get("frame_rate") is None:  # they are of these frames
        reading["frame_rate"] = open_reels(video, usual_fps=_ANY_RATE).fps
    config = trained.config.override(**{k: reading.get(k) for k in ("frame_rate", "max_pixels")})
    read, frames = trained.read(video if keypoints is None else keypoints, **reading), None
    tracks = [one for one in getattr(read, "tracks", ()) if one.skeleton is not None]
    if len(videos := {one.video for one in tracks}) > 1:
        raise InputError(f"{read.origin} holds {len(videos)} recordings. Give one.")
    if keypoints is not None or not tracks:
        reels = open_reels(
            video,
            fps=trained.fps,
            frame_rate=config.frame_rate,
            limits=config.limits(),
            decoding=trained.decoding(reading.get("frame_rate")),
        )
        if len(reels.reels) > 1:
            raise InputError(f"{reels.origin} holds {len(reels.reels)} videos. Give one.")
        frames = (to_picture(frame.pixels()) for frame in reels.reels[0].frames(lambda _: None))
    annotations = trained.annotate(read)
    with outputs.writing_file() as path, path.open("wb") as file:
        write_frames(file, _drawn(frames, annotations, tracks), trained.fps)
    return outputs.path


def _drawn(
    frames: Iterator[Image.Image] | None, annotations: Sequence[Annotation], tracks: list[Track]
) -> Iterator[Image.Image]:
    colours, count = label_colours(len(annotations[0].names)).tolist(), len(annotations[0].seconds)
    ons, low, zoom = [found.on() for found in annotations], np.zeros(2), 1.0
    if frames is None:  # a blank floor that holds all the paths
        places, length = np.concatenate([one.place for one in tracks]), tracks[0].length
        low, high = np.quantile(places, [0.002, 0.998], 0) + np.array([[-length], [length]])
        zoom = _BLANK / (high - low).max()
        size = (2 * ((high - low) * zoom // 2 + 1)).astype(int).tolist()
        frames = (Image.new("RGB", size, "white") for _ in range(count + 1))
    for number, frame in enumerate(track(frames, "Drawing", count + 1)):
        for body in (one.skeleton for one in tracks if one.skeleton is not None):
            points = body.points[min(number, count), :, :2] * tracks[0].length
            draw_bones(ImageDraw.Draw(frame), (points - low) * zoom, body.bones)
        picture = np.array(frame)
        unit = max(min(picture.shape[:2]) / 500, 0.6)
        for found, active in zip(annotations, ons, strict=True):
            pair = min(number, len(found.seconds) - 1)
            on = np.flatnonzero(active[pair]).tolist()
            colour, corner = colours[on[0]] if on else _GREY, (6 * unit, 18 * unit)
            text = ", ".join(found.names[field] for field in on) or "rest"
            if isinstance(found, AnimalAnnotation):
                if not np.isfinite(found.x[pair]):
                    continue
                recent = slice(max(pair - round(_TRAIL_SECONDS * found.fps), 0), pair + 1)
                trail = (np.column_stack([found.x[recent], found.y[recent]]) - low) * zoom
                _mark(picture, trail, found.heading[pair], colour, unit)
                text = (
                    f"{found.animal_name or found.animal}: {text}" if len(annotations) > 1 else text
                )
                corner = trail[-1, 0] + 14 * unit, trail[-1, 1] - 22 * unit
            _write(picture, text, corner, colour, unit)
        yield Image.fromarray(picture)


def _mark(picture: Any, trail: Any, heading: float, colour: Any, unit: float) -> None:
    width = max(round(unit), 1)
    trail = trail[np.isfinite(trail[:, 0])].round().astype(np.int32)
    cv2.polylines(picture, [trail], False, colour, width, cv2.LINE_AA)
    tip = trail[-1] + 24 * unit * np.array([np.cos(heading), np.sin(heading)])
    ends = (tuple(int(value) for value in point) for point in (trail[-1], tip))
    cv2.arrowedLine(picture, next(ends), next(ends), colour, width + 1, cv2.LINE_AA, 0, 0.3)


def _write(picture: Any, text: str, corner: tuple[float, float], colour: Any, unit: float) -> None:
    font, size = cv2.FONT_HERSHEY_SIMPLEX, 0.55 * unit
    (width, height), _ = cv2.getTextSize(text, font, size, 1)
    x = int(min(max(corner[0], 0), picture.shape[1] - width))
    y = int(min(max(corner[1], height + 2), picture.shape[0] - 3))
    cv2.rectangle(picture, (x - 2, y - height - 2), (x + width + 2, y + 3), colour, cv2.FILLED)
    cv2.putText(picture, text, (x, y), font, size, (0, 0, 0), max(round(unit), 1), cv2.LINE_AA)
