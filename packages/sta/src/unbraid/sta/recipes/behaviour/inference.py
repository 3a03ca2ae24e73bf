"""Applying a run of behaviours."""

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self, Unpack

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.shared.config import choose
from unbraid.shared.data import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from unbraid.shared.errors import InputError, Limits, warn
from unbraid.shared.training import Run
from unbraid.sta.annotations import (
    NO_STATE,
    AnimalAnnotation,
    BehaviourAnnotation,
    pair_reasons,
)
from unbraid.sta.annotator import UNFAMILIAR, Annotator, Part, ReadingOptions
from unbraid.sta.config import STAConfig, VideoReading
from unbraid.sta.data.clips import Clip
from unbraid.sta.data.frames import film_outputs, write_film
from unbraid.sta.data.labels import read_names
from unbraid.sta.following import (
    CROP,
    Floats,
    Track,
    Tracks,
    draw_pose,
    follow_picture,
    read_tracks,
)
from unbraid.sta.recipes.behaviour.features import DELAYS, blurred
from unbraid.sta.recipes.behaviour.labelling import with_other
from unbraid.sta.recipes.behaviour.model import BehaviourModel, Decoded
from unbraid.sta.recipes.behaviour.stored_runs import earlier_model

_PARTS = dict.fromkeys(("both", "potential", "rotational"))
_STRANGE = 3.0  # times the squared distance that few training pairs exceed
_LARGEST_POSE = 4  # in body lengths; a field that is followed for long may run away


def stored_model(tensors: Mapping[str, Tensor], fps: float) -> BehaviourModel:
    """A run's weights as a model."""
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    if "points" not in arrays:
        return earlier_model(arrays, fps)
    return BehaviourModel.from_arrays(arrays)


class TrainedBehaviour(Annotator):
    """A run of the preset `behaviour`. Get one from `train` or `load`. It works on the CPU.

    Attributes:
        view: `above`, `side`, `none` or `keypoints`.
        behaviours: The fitted model.
    """

    device = torch.device("cpu")

    def __init__(self, run: Run, config: STAConfig) -> None:
        super().__init__(run, config)
        with run.reading():
            self.view = str(run.record["preprocessing"]["view"])
            self.behaviours = stored_model(run.weights(), self.fps)
            if "behaviours" in run.record:
                self.names = with_other(run.record["behaviours"])[0][: len(self.behaviours)]

    @property
    def model(self) -> nn.Module:
        """The fitted model's arrays, as the buffers of a module."""
        return self.behaviours.as_module()

    def named(self, names: str | os.PathLike[str] | Sequence[str]) -> Self:
        """The same model with names for its fields. Those with one name become one behaviour.

        Args:
            names: A table of `field` and `name`, or a name for each field.

        Returns:
            A model whose annotations have a column for each name, in the order of the fields.
        """
        known = self.field_names()
        if isinstance(names, str | os.PathLike):
            names = read_names(names, known)
        if len(names) != len(known):
            raise InputError(f"Give a name for each of the {len(known)} fields.")
        renamed = copy.copy(self)
        renamed.names = names
        return renamed

    def method_sentence(self) -> str:
        """How it annotates, for a paragraph of methods."""
        source = {
            "keypoints": "the distances, heights and speeds of their keypoints",
            "none": "the principal components and the motion of whole frames",
        }.get(self.view, "their travel and by aligned crops, after background subtraction")
        if self.behaviours.trees is None:
            model = (
                f"A hidden Markov model with {len(self.behaviours)} Gaussian states, fitted by "
                "expectation-maximisation, divided the time into behaviours."
            )
        else:
            model = (
                f"{len(self.behaviours.trees.roots)} extremely randomised trees (Geurts et al. "
                "2006) were fitted to labelled frames, and their probabilities were decoded by a "
                "hidden Markov model with learned transitions."
            )
        return f"Subjects were described at {self.fps:g} frames a second by {source}. {model}"

    def read(
        self, videos: object, *, once: bool = False, **reading: Unpack[ReadingOptions]
    ) -> Tracks:
        """Follow the subjects of some videos as in training, or read their keypoints.

        Args:
            videos: A path, an array or a data set.
            once: They are only wanted for `annotations`, so few files are held at a time.
            **reading: The flags of `sta annotate`, such as `frame_rate`, `animals` and `up`.

        Returns:
            What `annotate` takes without reading it again.
        """
        if isinstance(videos, Tracks):
            return videos
        options = VideoReading().replace(**reading)
        if self.view == "none" and options.animals not in {None, 1}:
            raise InputError(f"--animals: {self.run.path} does not follow animals.")
        social = bool(self.behaviours.features.social)
        return read_tracks(videos, self.reading_settings(options), social=social, once=once)

    def annotations(self, videos: object) -> Iterator[BehaviourAnnotation]:
        """Annotate one animal of one video at a time.

        Args:
            videos: As for `annotate`.

        Returns:
            Their annotations.
        """
        tracks = self.read(videos, once=True)
        return (self.annotation(track, self.behaviours.decode(track)) for track in tracks.in_turn())

    def annotation(self, track: Track, decoded: Decoded) -> BehaviourAnnotation:
        """Put what the model made of a track into the user's terms.

        Args:
            track: One animal.
            decoded: From the model's `decode`.

        Returns:
            Its annotation, in which fields with one name are merged.
        """
        reason = pair_reasons(track.unseen_reason)
        seen = ~reason.astype(bool)
        if self._is_unfamiliar(track, decoded.distance[seen & (decoded.states != NO_STATE)]):
            reason[seen] = UNFAMILIAR

        steps = np.diff(track.times)[:, None] * self.fps  # frames are not always 1 / fps apart
        on = decoded.states[:, None] == np.arange(len(self.behaviours))
        speed = np.where(on, decoded.speeds, 0) / np.where(steps > 0, steps, 1)
        names = list(dict.fromkeys(self.field_names()))
        name_of_field = np.array([names.index(name) for name in self.field_names()])
        merge = np.eye(len(names))[name_of_field]
        annotation = BehaviourAnnotation(
            video=track.video,
            seconds=np.arange(len(reason)) / self.fps,
            probability=decoded.probability @ merge,
            speed=speed @ merge,
            fps=self.fps,
            names=names,
            reason=reason,
            animal=track.animal,
            animal_name=track.name,
            path=np.where(decoded.states == NO_STATE, NO_STATE, name_of_field[decoded.states]),
        )
        if self.view == "none":
            return annotation
        located = track.located[:-1] & seen
        side = -1 if track.mirrored else 1  # `turn` is in the file's own axes, as `heading` is
        return AnimalAnnotation(
            **vars(annotation),
            x=np.where(located, track.place[:-1, 0], np.nan),
            y=np.where(located, track.place[:-1, 1], np.nan),
            heading=np.where(located, np.angle(np.exp(1j * track.heading[:-1])), np.nan),
            forward=np.where(seen, track.rates[:, 0].astype(float), np.nan),
            turn=np.where(seen, side * track.rates[:, 2].astype(float), np.nan),
        )

    def _is_unfamiliar(self, track: Track, distances: Floats) -> bool:
        """Whether a track is so far from every behaviour that it gets no answer. If so, say so."""
        model = self.behaviours
        distance = np.median(distances) if len(distances) else 0.0
        if distance <= _STRANGE * model.familiar:
            return False
        # If it is nearer to a behaviour than those are to each other, that one is a fair answer.
        widest = model.gaussians.distances(model.gaussians.centres).max()
        no_answer = bool(distance > widest) and not model.from_earlier_release
        outcome = "It gets no answer" if no_answer else "It gets the nearest"
        warn(
            f"{track.video} is {UNFAMILIAR}: most of what animal {track.animal} does is far from "
            f"every behaviour that the model knows. {outcome}. Train on footage like it."
        )
        return no_answer

    def traverse(
        self,
        frame: object = None,
        fields: int | Sequence[int] | None = None,
        *,
        speed: float | Sequence[float] = 1.0,
        steps: int | None = None,
        seconds: float = 0.0,
        part: Part = "both",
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
        moves = self._moves(fields, speed, self.clip_steps if steps is None else steps)
        choose("--part", part, _PARTS)
        outputs = film_outputs(out, frame, overwrite)
        model = self.behaviours
        given = None if frame is None else self._history(frame, seconds, max_pixels)
        played = []
        for speeds in moves.double().numpy():
            typical = model.examples[np.abs(speeds[0]).argmax()]
            z = model.fields.play(typical if given is None else given, speeds, part)
            played.append(self._drawn(z))
        films = torch.stack(played)
        if outputs is not None:
            titles = self.field_names() if fields is None else []
            write_film(outputs, films, self.aspect, titles, self.fps)
        return torch.cat(films.unbind(), -1)

    def _history(self, frame: object, seconds: float, max_pixels: int) -> Floats:
        """What the fields read at a moment of a recording, or of a subject that holds a pose."""
        features = self.behaviours.features
        stills = IMAGE_SUFFIXES - VIDEO_SUFFIXES
        if not isinstance(frame, str | os.PathLike) or Path(frame).suffix.lower() in stills:
            if self.view == "keypoints":
                raise InputError("This run was trained on keypoints. Give a file of those.")
            pose = blurred(follow_picture(frame, self.view, Limits(max_pixels=max_pixels))[None])
            z = (pose[0] - features.build - features.mean) @ features.axes
            return np.append(np.tile(z, len(DELAYS)), 1)
        track = self.read(frame, max_pixels=max_pixels).tracks[0]
        if not 0 <= seconds * self.fps < len(track) - 0.5:
            raise InputError(f"--seconds: {frame} has no frame at {seconds:g} s.")
        first = min(round(seconds * self.fps), len(track) - 2)
        if not track.seen[first]:
            raise InputError(f"--seconds: the subject of {frame} is not seen at {seconds:g} s.")
        return np.asarray(features.steps(Clip(track, first, 2)).history[0])

    def _drawn(self, z: Floats) -> Tensor:
        """From `(T, L)` to pictures of those poses, `(T, 3, size, size)`."""
        features = self.behaviours.features
        poses = features.mean + features.build + z @ np.linalg.pinv(features.axes)
        poses = np.nan_to_num(poses).clip(-_LARGEST_POSE, _LARGEST_POSE)
        if self.view == "keypoints":
            pictures = np.stack([np.asarray(draw_pose(pose)) for pose in poses])
            return torch.from_numpy(pictures).movedim(-1, 1) / 255
        crops = torch.from_numpy(poses).float().view(-1, 1, CROP, CROP)
        return crops.clamp(0, 1).repeat(1, 3, 1, 1)
