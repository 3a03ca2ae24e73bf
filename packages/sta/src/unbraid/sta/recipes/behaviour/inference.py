"""Applying a run of behaviours."""

import copy
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from unbraid.shared.config import choose
from unbraid.shared.data import IMAGE_SUFFIXES, VIDEO_SUFFIXES, Decoding, open_reels
from unbraid.shared.errors import InputError, Limits, warn
from unbraid.shared.training import Run
from unbraid.sta.annotations import AnimalAnnotation, Annotation, BehaviourAnnotation
from unbraid.sta.annotator import Annotator
from unbraid.sta.config import STAConfig
from unbraid.sta.data.frames import film_outputs, write_film
from unbraid.sta.data.labels import read_names
from unbraid.sta.following import (
    CROP,
    Floats,
    Followed,
    Track,
    draw_pose,
    follow_keypoints,
    follow_picture,
    follow_reels,
    holds_keypoints,
)
from unbraid.sta.recipes.behaviour.model import SwitchingFields
from unbraid.sta.recipes.behaviour.paths import States
from unbraid.sta.recipes.behaviour.steps import DELAYS, Stretch, smoothed, whole
from unbraid.sta.recipes.behaviour.stored import stored_model

_PARTS = dict.fromkeys(("both", "potential", "rotational"))
_STRANGE = 3.0  # times the squared distance that few training pairs exceed


class Reading(NamedTuple):
    """What a model makes of each pair of a track."""

    states: States
    """`(n,)`."""
    probability: Floats
    """`(n, K)`."""
    speeds: Floats
    """`(n, K)`."""
    activity: Floats
    distances: Floats
    """`(n, K)`."""


def read_track(model: SwitchingFields, track: Track) -> Reading:
    """Score a track a piece at a time, and find its likeliest states."""
    parts = []
    for piece in whole(track).pieces():
        steps = model.steps(piece)
        speeds, _, fit = model.fit_steps(steps)
        parts.append((model.scores(steps, fit), speeds, steps.activity, model.distances(steps)))
    scores, speeds, activity, distances = map(np.concatenate, zip(*parts, strict=True))
    probability, states = model.decode(scores, activity)
    return Reading(states, probability, speeds, activity, distances)


def follow(
    data: Any,
    config: STAConfig,
    view: str,
    fps: float | None,
    points: Sequence[str] = (),
    decoding: Decoding | None = None,
    **options: bool,
) -> Followed:
    """The tracks of videos; or with the `view` keypoints of those, which take the `options`."""
    if view == "keypoints":
        return follow_keypoints(
            data,
            fps=fps,
            frame_rate=config.frame_rate,
            min_likelihood=config.min_likelihood,
            points=tuple(points or config.points),
            skip_bad=config.skip_bad,
            limits=config.limits(),
            **options,
        )
    if holds_keypoints(data):
        raise InputError(f"{data} holds keypoints, and this run was trained on videos.")
    reels = open_reels(
        data, fps=fps, frame_rate=config.frame_rate, limits=config.limits(), decoding=decoding
    )
    return follow_reels(reels, view, config.animals, config.skip_bad)


class TrainedBehaviour(Annotator):
    """A run of the preset `behaviour`. Get one from `train` or `load`. It works on the CPU.

    Attributes:
        view: `above`, `side`, `none` or `keypoints`.
    """

    device = torch.device("cpu")

    def __init__(self, run: Run, config: STAConfig) -> None:
        super().__init__(run, config)
        with run.reading():
            self.view = str(run.record["preprocessing"]["view"])
            self._points = run.record["preprocessing"]["points"]
            self.fields = stored_model(run.weights(), self.fps)
            self.names = run.record.get("behaviours", ())
        self.model, self.follows = self.fields.as_module(), self.view != "none"

    def named(self, names: str | os.PathLike[str] | Sequence[str]) -> Self:
        """The same model with names for its fields. Those with one name become one behaviour.

        Args:
            names: A table of `field` and `name`, or a name for each field.

        Returns:
            A model whose annotations have a column for each name, in the order of the fields.
        """
        other, known = copy.copy(self), self._each_name()
        other.names = read_names(names, known) if isinstance(names, str | os.PathLike) else names
        if len(other.names) != len(known):
            raise InputError(f"Give a name for each of the {len(known)} fields.")
        return other

    def _each_name(self) -> Sequence[str]:
        return self.names or [f"field {k}" for k in range(self.config.fields)]

    def read(  # type: ignore[override]
        self,
        videos: Any,
        *,
        frame_rate: float | None = None,
        animals: int | None = None,
        skip_bad: bool = False,
        max_pixels: int = Limits.max_pixels,
        max_cells: int = Limits.max_cells,
        once: bool = False,
    ) -> Followed:
        """Follow the subjects of `videos` as in training.

        `animals` is their number, if another.

        Returns:
            The tracks. With `once` they are only for `annotations`, and few files of keypoints are
            held at a time.
        """
        if isinstance(videos, Followed):
            return videos
        if self.view == "none" and animals not in {None, 1}:
            raise InputError(f"--animals: {self.run.path} does not follow animals.")
        config = self.config.override(
            frame_rate=frame_rate,
            animals=animals,
            skip_bad=skip_bad,
            max_pixels=max_pixels,
            max_cells=max_cells,
        )
        options = {"social": bool(self.fields.social), "once": once}
        followed = follow(
            videos, config, self.view, self.fps, self._points, self.decoding(frame_rate), **options
        )
        return self._timing(followed, videos, frame_rate)

    def _read_once(self, videos: Any, **reading: Any) -> Followed:
        return self.read(videos, **{"once": True} | reading)

    def annotations(self, read: Followed) -> Iterator[Annotation]:
        """Annotate what `read` has returned, one animal of one video at a time."""
        return map(self._annotate, read.in_turn())

    def _annotate(self, track: Track) -> Annotation:
        model = self.fields
        states, probability, speeds, _, distances = read_track(model, track)
        moving, on = states >= 0, states[:, None] == np.arange(self.config.fields)
        if moving.any() and np.median(distances[moving].min(1)) > _STRANGE * model.familiar:
            warn(
                f"{track.video} is unlike the training footage: most of what animal {track.animal} "
                "does is far from every behaviour that the model knows. Train on footage like it."
            )
        gaps = np.diff(track.times)[:, None] * self.fps
        speed = on * speeds / model.usual / np.where(gaps > 0, gaps, 1)
        names = list(dict.fromkeys(self._each_name()))
        merged = np.eye(len(names))[[names.index(name) for name in self._each_name()]]
        probability, seconds = probability @ merged, np.arange(len(states)) / self.fps
        found = (AnimalAnnotation if self.follows else BehaviourAnnotation)(
            track.video, seconds, probability, speed @ merged, self.fps
        )
        found.names, found.path = names, np.where(moving, merged.argmax(1)[states], -1)
        if not isinstance(found, AnimalAnnotation):
            return found
        seen = np.where(track.seen[:-1], 1, np.nan)
        found.animal, (found.x, found.y) = track.animal, track.place[:-1].T * seen
        found.animal_name = track.name
        found.heading = np.angle(np.exp(1j * track.heading[:-1])) * seen
        found.forward, _, found.turn = track.rates.T.astype(float)
        return found

    def traverse(
        self,
        frame: Any = None,
        fields: int | Sequence[int] | None = None,
        *,
        speed: float | Sequence[float] = 1.0,
        steps: int | None = None,
        seconds: float = 0.0,
        part: str = "both",
        out: str | os.PathLike[str] | None = None,
        max_pixels: int = Limits.max_pixels,
        overwrite: bool = False,
    ) -> Tensor:
        """Let fields move a pose.

        Args:
            frame: An image, or the path of a video or of keypoints. By default a pose that is
                typical of the field.
            fields: Those to apply together. By default each alone, side by side along the width.
            speed: One for all, or one per field. 1 is the usual speed.
            steps: By default a second's worth.
            seconds: The moment to take, if `frame` is a recording.
            part: Follow only the `potential` or the `rotational` part of each field.
            out: Also write a .gif or .mp4.
            max_pixels: Larger frames are refused.
            overwrite: Replace files that have been changed, or that Unbraid did not write.

        Returns:
            `(steps + 1, 3, size, size)` in 0..1, the first pose first.
        """
        moves = self._moves(fields, speed, self.clip_steps if steps is None else steps)[..., 0]
        choose("--part", part, _PARTS)
        outputs = film_outputs(out, frame, overwrite)
        given = None if frame is None else self._history(frame, seconds, max_pixels)
        played = []
        for own in moves.double().numpy():
            typical = self.fields.examples[np.abs(own[0]).argmax()]
            played.append(
                self._drawn(self.fields.play(typical if given is None else given, own, part))
            )
        films = torch.stack(played)
        if outputs is not None:
            titles = [*self._each_name()] if fields is None else []
            write_film(outputs, films, self.aspect, titles, self.fps)
        return torch.cat(films.unbind(), -1)

    def _history(self, frame: Any, seconds: float, max_pixels: int) -> Floats:
        model, stills = self.fields, IMAGE_SUFFIXES - VIDEO_SUFFIXES
        if not isinstance(frame, str | os.PathLike) or Path(frame).suffix.lower() in stills:
            if self.view == "keypoints":
                raise InputError("This run was trained on keypoints. Give a file of those.")
            pose = smoothed(follow_picture(frame, self.view, Limits(max_pixels=max_pixels))[None])
            z = (pose[0] - model.build - model.mean) @ model.axes
            return np.append(np.tile(z, len(DELAYS)), 1)
        track = self.read(frame, max_pixels=max_pixels).tracks[0]
        if not 0 <= seconds * self.fps < len(track) - 0.5:
            raise InputError(f"--seconds: {frame} has no frame at {seconds:g} s.")
        first = min(round(seconds * self.fps), len(track) - 2)
        return np.asarray(model.steps(Stretch(track, first, 1)).history[0])

    def _drawn(self, poses: Floats) -> Tensor:
        poses = np.nan_to_num(poses + self.fields.build).clip(-4, 4)
        if self.view == "keypoints":
            pictures = np.stack([np.asarray(draw_pose(pose)) for pose in poses])
            return torch.from_numpy(pictures).movedim(-1, 1) / 255
        return (
            torch.from_numpy(poses).float().view(-1, 1, CROP, CROP).clamp(0, 1).repeat(1, 3, 1, 1)
        )
