"""Drawing tracks and labels on a video."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

from unbraid.shared.data.video import VideoSettings, open_videos
from unbraid.shared.errors import InputError
from unbraid.shared.outputs import Outputs
from unbraid.shared.progress import track as with_progress
from unbraid.shared.report import label_colours, to_picture, write_frames
from unbraid.sta.annotations import AnimalAnnotation, Annotation
from unbraid.sta.annotator import Annotator, ReadingOptions
from unbraid.sta.config import VideoReading
from unbraid.sta.following import Floats, Track, Tracks, draw_bones
from unbraid.sta.inference import as_trained

Picture = NDArray[np.uint8]
"""RGB, `(H, W, 3)`."""

_ANY_RATE = 1e6  # so that no frame is left out
_TRAIL_SECONDS = 1.5
_GREY = (170, 170, 170)
_BLANK_SIDE = 480  # pixels of the floor that keypoints without a video are drawn on
_UNIT_SIDE = 500  # pixels; marks are sized for a frame of this side, and grow with a larger one


def overlay(
    run: Annotator | str | os.PathLike[str],
    video: object,
    out: str | os.PathLike[str],
    *,
    keypoints: str | os.PathLike[str] | None = None,
    **reading: Unpack[ReadingOptions],
) -> Path:
    """Write a video at its own size, with each animal's trail, its heading and its fields.

    Args:
        run: A trained model, or its folder.
        video: One video, one folder of frames, one sequence as an array; or keypoints, to draw
            them alone.
        out: An .mp4 file.
        keypoints: For a run that was trained on keypoints, those of this video.
        **reading: As `TrainedSTA.read` takes. With `overwrite`, it replaces a file that has been
            changed, or that Unbraid did not write.

    Returns:
        The path of `out`.
    """
    trained = as_trained(run)
    options = VideoReading().replace(**reading)
    outputs = Outputs.file(out, [".mp4"], sources=[video], overwrite=options.overwrite)
    if keypoints is not None and options.frame_rate is None:  # they are of this video's frames
        reading["frame_rate"] = open_videos(video, VideoSettings(usual_fps=_ANY_RATE)).fps
    recordings = trained.read(video if keypoints is None else keypoints, **reading)
    skeletons = []
    if isinstance(recordings, Tracks) and recordings.view == "keypoints":
        skeletons = recordings.tracks
    if len(recordings.clocks) > 1:
        kind = "recordings" if skeletons else "videos"
        raise InputError(f"{recordings.origin} holds {len(recordings.clocks)} {kind}. Give one.")

    annotations = trained.annotate(recordings)
    count = len(annotations[0].seconds) + 1
    frames: Iterable[Picture]
    if skeletons and keypoints is None:
        canvas, size = _blank_floor(skeletons)
        frames = (np.full((*size, 3), 255, np.uint8) for _ in range(count))
    else:
        canvas = _Canvas()
        settings = trained.reading_settings(options.override(frame_rate=reading.get("frame_rate")))
        frames = _frames_of(video, dataclasses.replace(settings, skip_bad=False))
    drawn = _drawn(with_progress(frames, "Drawing", count), annotations, skeletons, canvas)
    with outputs.writing_file() as path, path.open("wb") as file:
        write_frames(file, drawn, trained.fps)
    return outputs.path


@dataclass(frozen=True)
class _Canvas:
    """What is drawn on: a video in its own pixels, or a floor that is zoomed to hold the paths."""

    corner: Floats | float = 0.0
    zoom: float = 1.0
    is_floor: bool = False

    def pixels(self, places: Floats) -> Floats:
        return (places - self.corner) * self.zoom

    def keypoints(self, track: Track, frame: int) -> Floats:
        assert track.skeleton is not None
        points = track.skeleton.points[frame]
        if self.is_floor:
            return self.pixels(points[:, :2] * track.length)
        return np.asarray(points @ track.skeleton.to_file[:-1] + track.skeleton.to_file[-1])


def _blank_floor(tracks: Sequence[Track]) -> tuple[_Canvas, list[int]]:
    """A floor that holds all the paths, and its height and width in pixels."""
    places = np.concatenate([track.place for track in tracks])
    low, high = np.quantile(places, [0.002, 0.998], 0)
    margin = tracks[0].length
    extent = high - low + 2 * margin
    zoom = _BLANK_SIDE / extent.max()
    size = 2 * (extent[::-1] * zoom // 2 + 1)
    return _Canvas(low - margin, zoom, is_floor=True), size.astype(int).tolist()


def _frames_of(video: object, settings: VideoSettings) -> Iterator[Picture]:
    footage = open_videos(video, settings)
    if len(footage.videos) > 1:
        raise InputError(f"{footage.origin} holds {len(footage.videos)} videos. Give one.")
    return (_as_picture(frame.pixels()) for frame in footage.videos[0].frames())


def _as_picture(pixels: Tensor) -> Picture:
    """From uint8, or float in 0..1, `(3, H, W)`."""
    if pixels.is_floating_point():
        return np.asarray(to_picture(pixels))
    return np.asarray(pixels.permute(1, 2, 0).numpy(), np.uint8)


def _drawn(
    frames: Iterable[Picture],
    annotations: Sequence[Annotation],
    skeletons: Sequence[Track],
    canvas: _Canvas,
) -> Iterator[Picture]:
    colours = label_colours(len(annotations[0].names)).tolist()
    active = [annotation.on() for annotation in annotations]
    last = len(annotations[0].seconds)
    for number, frame in enumerate(frames):
        picture = _with_skeletons(frame, skeletons, min(number, last), canvas)
        unit = max(min(picture.shape[:2]) / _UNIT_SIDE, 0.6)
        pair = min(number, last - 1)
        for annotation, on in zip(annotations, active, strict=True):
            fields = np.flatnonzero(on[pair]).tolist()
            colour = colours[fields[0]] if fields else _GREY
            text = ", ".join(annotation.names[field] for field in fields)
            text = annotation.reason[pair] or text or "rest"
            if len(annotations) > 1:
                text = f"{annotation.animal_name or annotation.animal}: {text}"
            corner = np.array([6, 18 + 20 * annotation.animal]) * unit
            if isinstance(annotation, AnimalAnnotation) and np.isfinite(annotation.x[pair]):
                recent = slice(max(pair - round(_TRAIL_SECONDS * annotation.fps), 0), pair + 1)
                trail = canvas.pixels(np.column_stack([annotation.x[recent], annotation.y[recent]]))
                _draw_trail(picture, trail, annotation.heading[pair], colour, unit)
                corner = trail[-1] + np.array([14, -22]) * unit
            _draw_label(picture, text, corner, colour, unit)
        yield picture


def _with_skeletons(
    frame: Picture, tracks: Sequence[Track], number: int, canvas: _Canvas
) -> Picture:
    """A copy of a frame, with the keypoints of each animal that is seen in it."""
    if not tracks:
        return frame.copy()
    picture = Image.fromarray(frame)
    draw = ImageDraw.Draw(picture)
    for track in tracks:
        if track.skeleton is not None and track.seen[number]:
            draw_bones(draw, canvas.keypoints(track, number), track.skeleton.bones)
    return np.array(picture)


def _draw_trail(
    picture: Picture, trail: Floats, heading: float, colour: Sequence[int], unit: float
) -> None:
    """The recent path, and an arrow from its end along the heading."""
    width = max(round(unit), 1)
    points = trail[np.isfinite(trail[:, 0])].round().astype(np.int32)
    cv2.polylines(picture, [points], False, colour, width, cv2.LINE_AA)
    tip = points[-1] + 24 * unit * np.array([np.cos(heading), np.sin(heading)])
    ends = points[-1].tolist(), tip.astype(int).tolist()
    cv2.arrowedLine(picture, *ends, colour, width + 1, cv2.LINE_AA, 0, 0.3)


def _draw_label(
    picture: Picture, text: str, corner: Floats, colour: Sequence[int], unit: float
) -> None:
    """Black text on a patch of colour, moved as far as it must be to fit in the picture."""
    font = cv2.FONT_HERSHEY_SIMPLEX
    size = 0.55 * unit
    thickness = max(round(unit), 1)
    (width, height), _ = cv2.getTextSize(text, font, size, thickness)
    x = int(min(max(corner[0], 0), picture.shape[1] - width))
    y = int(min(max(corner[1], height + 2), picture.shape[0] - 3))
    cv2.rectangle(picture, (x - 2, y - height - 2), (x + width + 2, y + 3), colour, cv2.FILLED)
    cv2.putText(picture, text, (x, y), font, size, (0, 0, 0), thickness, cv2.LINE_AA)
