"""Applying a trained model: when each motion occurs, and what it does to a frame."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.config import choose
from unbraid.shared.data import Footage, Recording, open_footage
from unbraid.shared.errors import InputError, Limits, warn
from unbraid.shared.progress import track
from unbraid.shared.report import (
    check_animation_path,
    check_table_path,
    write_animation,
    write_table,
)
from unbraid.shared.storage import check_not_source
from unbraid.shared.training import Run, pick_device
from unbraid.sta.config import STAConfig
from unbraid.sta.data.frames import film, one_frame
from unbraid.sta.model import MOST_SPEED, SequenceVAE, new_model
from unbraid.sta.results import Evaluation

__all__ = ["Annotation", "Bout", "TrainedSTA", "load"]

Part = Literal["both", "potential", "rotational"]

_COLUMNS = ("video", "seconds", "field", "probability", "speed")
_PAIRS_AT_ONCE = 128
_PARTS = {"both": (1.0, 1.0), "potential": (1.0, 0.0), "rotational": (0.0, 1.0)}


class Bout(NamedTuple):
    """An unbroken stretch in which a field is on.

    Attributes:
        video: As in `Annotation`.
        field: From 0.
        start: In seconds.
        end: In seconds.
        duration: In seconds.
        probability: The mean over the bout.
        speed: The mean over the bout.
    """

    video: str
    field: int
    start: float
    end: float
    duration: float
    probability: float
    speed: float


class Annotation(NamedTuple):
    """The motion in one video, with a row per pair of neighbouring frames.

    Attributes:
        video: Its relative path, or its number.
        fps: The rate at which it was sampled.
    """

    video: str
    seconds: NDArray[np.float64]
    """`(pairs,)`: the time of the pair's first frame."""
    probability: NDArray[np.float64]
    """`(pairs, K)`. A field is on above 0.5."""
    speed: NDArray[np.float64]
    """`(pairs, K)`: 1 is the field's usual speed in training, and 0 means that it is off."""
    fps: float

    def bouts(self) -> list[Bout]:
        """Every field's bouts, by their start."""
        found = []
        for field, on in enumerate(self.probability.T > 0.5):
            edges = np.flatnonzero(np.diff(on, prepend=False, append=False))
            for first, end in edges.reshape(-1, 2).tolist():
                means = (float(v[first:end, field].mean()) for v in (self.probability, self.speed))
                times = (count / self.fps for count in (first, end, end - first))
                found.append(Bout(self.video, field, *times, *means))
        return sorted(found, key=lambda bout: bout.start)


class TrainedSTA:
    """A run's model, ready to use. Get one from `train` or `load`."""

    def __init__(self, run: Run, config: STAConfig, model: SequenceVAE) -> None:
        self.run, self.config, self.model = run, config, model.eval()
        with run.reading():
            self.fps = float(run.record["preprocessing"]["fps"])
            self.aspect = float(run.record["preprocessing"]["aspect"])
            self.clip_steps = int(run.record["preprocessing"]["clip_steps"])
            self._timed = bool(run.record["preprocessing"]["timed"])
        self.evaluation: Evaluation | None = None
        """The held-out scores, if `train` has just computed them."""

    @property
    def device(self) -> torch.device:
        """Where the model is."""
        return self.model.mean.device

    def read(
        self,
        videos: Any,
        *,
        frame_rate: float | None = None,
        skip_bad: bool = False,
        max_pixels: int = Limits.max_pixels,
    ) -> Footage:
        """`videos` at the rate and size of training. `frame_rate` is that of folders and arrays."""
        footage = open_footage(
            videos,
            size=self.config.image_size,
            fps=self.fps,
            frame_rate=self.config.replace(frame_rate=frame_rate).frame_rate
            or self.config.frame_rate,
            skip_bad=skip_bad,
            limits=Limits(max_pixels=max_pixels),
        )
        if self._timed and not footage.timed:
            warn(
                f"The frames of {footage.origin} have no timestamps, and are taken to be "
                f"{self.fps:g} a second, as in training. If they are not, give --frame-rate."
            )
        for recording in footage.recordings:
            if not 0.9 < recording.cached.aspect / self.aspect < 1.1:
                warn(
                    f"{recording.name} has another shape than the training footage, so the model "
                    "sees it stretched. Crop it to match."
                )
                break
        return footage

    def annotate(self, videos: Any, **reading: Any) -> list[Annotation]:
        """Find which fields are on, and how fast, in each pair of frames.

        Args:
            videos: A path, an array or a data set; or what `read` has returned.
            **reading: Those of `read`.

        Returns:
            One for each video.
        """
        return list(self._annotations(videos, reading))

    def _annotations(self, videos: Any, reading: dict[str, Any]) -> Iterator[Annotation]:
        footage = videos if isinstance(videos, Footage) else self.read(videos, **reading)
        recordings = footage.recordings
        if not self.model.speeds_free:
            warn("This run has not reached stage two, so its speeds are all 1. Train it further.")
        return map(self._annotate, track(recordings, "Annotating", len(recordings)))

    @torch.no_grad()
    def _annotate(self, recording: Recording) -> Annotation:
        pairs = recording.length - 1
        found = np.empty((2, pairs, self.config.fields))
        for first in range(0, pairs, _PAIRS_AT_ONCE):
            motion = self.model.infer(
                recording.read(first, _PAIRS_AT_ONCE + 1)[None].to(self.device)
            )
            found[:, first : first + _PAIRS_AT_ONCE] = torch.cat(motion[:2]).cpu().numpy()
        fast = (found[1] > 0.9 * MOST_SPEED) & (found[0] > 0.5)
        if fast.any(1).sum() > max(pairs / 10, 5):
            warn(
                f"{recording.name} often moves faster than the model can measure, so its speeds "
                "are too low. Train at a higher --fps, or on footage like it."
            )
        # Two sampled frames may be further apart than 1 / fps, or nearer.
        steps = recording.gaps[:, None] * self.fps
        speed = np.divide(
            found[1], steps, np.zeros_like(found[1]), where=(found[0] > 0.5) & (steps > 0)
        )
        return Annotation(recording.name, np.arange(pairs) / self.fps, found[0], speed, self.fps)

    def export(self, videos: Any, out: str | os.PathLike[str], **reading: Any) -> tuple[Path, Path]:
        """Write a row per frame pair and field to the table `out`, and the bouts beside it.

        Args:
            videos: A path, an array or a data set; or what `read` has returned.
            out: A .csv, .tsv or .xlsx file.
            **reading: Those of `read`.

        Returns:
            The paths of both tables.
        """
        path = Path(out).expanduser()
        check_table_path(path, _COLUMNS)
        check_table_path(beside := path.with_suffix(f".bouts{path.suffix}"), Bout._fields)
        annotations, bouts = self._annotations(videos, reading), list[Bout]()

        def rows() -> Iterator[list[Any]]:
            for found in annotations:
                bouts.extend(found.bouts())
                for pair, field in np.ndindex(found.probability.shape):
                    numbers = (
                        found.seconds[pair],
                        found.probability[pair, field],
                        found.speed[pair, field],
                    )
                    seconds, *rest = (round(float(number), 4) for number in numbers)
                    yield [found.video, seconds, field, *rest]

        write_table(path, _COLUMNS, rows())
        write_table(beside, Bout._fields, ([*b[:2], *(round(n, 4) for n in b[2:])] for b in bouts))
        return path, beside

    @torch.no_grad()
    def traverse(
        self,
        frame: Any = None,
        fields: int | Sequence[int] | None = None,
        *,
        speed: float | Sequence[float] = 1.0,
        steps: int | None = None,
        seconds: float = 0.0,
        part: Part = "both",
        out: str | os.PathLike[str] | None = None,
        max_pixels: int = Limits.max_pixels,
    ) -> Tensor:
        """Apply fields to a frame.

        Args:
            frame: An image as a path or an array, or the path of a video. By default a frame from
                training.
            fields: Those to apply together. By default each alone, side by side along the width.
            speed: One for all, or one per field. 1 is the usual speed, and below 0 goes backwards.
            steps: By default as many as a training clip has. The frames blur beyond that.
            seconds: The moment to take, if `frame` is a video.
            part: Follow only ∇u, or only r.
            out: Also write a .gif or .mp4.
            max_pixels: Larger frames are refused.

        Returns:
            `(steps + 1, 3, size, size)` in 0..1, the decoded frame first.
        """
        steps = self.clip_steps if steps is None else steps
        moves = self._moves(fields, speed, steps) * torch.tensor(choose("--part", part, _PARTS))
        if out is not None:
            check_animation_path(out := Path(out).expanduser())
            check_not_source(out, frame)
        pixels, aspect = (
            (self.model.example, self.aspect)
            if frame is None
            else one_frame(frame, seconds, self.config.replace(max_pixels=max_pixels), self.fps)
        )
        start = pixels.to(self.device).expand(len(moves), -1, -1, -1)
        films = self.model.play(start, moves.to(self.device) * self.model.unit[:, None]).cpu()
        if out is not None:
            titles = [f"field {k}" for k in range(len(films))] if fields is None else []
            write_animation(out, film(films, aspect, titles), min(self.fps, 10))
        return torch.cat(films.unbind(), -1)

    def _moves(
        self, fields: int | Sequence[int] | None, speed: float | Sequence[float], steps: int
    ) -> Tensor:
        count = self.config.fields
        chosen = np.arange(count) if fields is None else np.ravel(fields)
        speeds = np.ravel(speed).astype(np.float32)
        if not len(chosen) or len({*chosen.tolist()} & {*range(count)}) < len(chosen):
            raise InputError(f"--fields: name one or more of 0 to {count - 1}, each once.")
        if len(speeds) not in {1, len(chosen)} or not np.isfinite(speeds).all():
            raise InputError(f"--speed: give one number, or one for each of {len(chosen)} fields.")
        if steps < 1:
            raise InputError(f"--steps cannot be {steps}: it should be at least 1.")
        rows = torch.eye(count)[chosen.tolist()] * torch.from_numpy(speeds)[:, None]
        rows = rows if fields is None else rows.sum(0, keepdim=True)
        return rows[:, None, :, None].expand(-1, steps, -1, -1)


def load(run: str | os.PathLike[str], *, device: str = "auto") -> TrainedSTA:
    """Open a run folder.

    Args:
        run: The folder.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.

    Returns:
        The trained model.
    """
    opened = Run.open(run, "sta")
    config = opened.settings(STAConfig)
    model = new_model(config)
    opened.load_model(model)
    return TrainedSTA(opened, config, model.to(pick_device(device)))
