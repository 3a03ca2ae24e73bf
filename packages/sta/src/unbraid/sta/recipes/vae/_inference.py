"""Applying a trained model: when each motion occurs, and what it does to a frame."""

import os
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from unbraid.shared.config import choose
from unbraid.shared.data import Footage, Recording, open_footage
from unbraid.shared.errors import InputError, Limits, warn
from unbraid.shared.progress import track
from unbraid.shared.training import Run
from unbraid.sta.annotations import Annotation
from unbraid.sta.annotator import Annotator
from unbraid.sta.config import STAConfig
from unbraid.sta.data.frames import film_outputs, one_frame, write_film
from unbraid.sta.layers import SequenceVAE
from unbraid.sta.layers._vae import MOST_SPEED
from unbraid.sta.recipes.vae._calibration import unfamiliar, usual_speeds

Part = Literal["both", "potential", "rotational"]

_LEAST_SPEED = 0.05  # a field that is on never reads as standing still
_PAIRS_AT_ONCE = 128
_PARTS = {"both": (1.0, 1.0), "potential": (1.0, 0.0), "rotational": (0.0, 1.0)}


class TrainedSTA(Annotator):
    """A run's model, ready to use. Get one from `train` or `load`."""

    def __init__(self, run: Run, config: STAConfig, model: SequenceVAE) -> None:
        super().__init__(run, config)
        self.model, self.usual_speeds = model.eval(), usual_speeds(run, config.fields)

    @property
    def device(self) -> torch.device:
        """Where the model is."""
        return self.model.mean.device

    def read(  # type: ignore[override]
        self,
        videos: Any,
        *,
        frame_rate: float | None = None,
        animals: int | None = None,
        skip_bad: bool = False,
        max_pixels: int = Limits.max_pixels,
        max_cells: int = Limits.max_cells,
    ) -> Footage:
        """`videos` at the rate and size of training. `frame_rate` overrides their own."""
        if isinstance(videos, Footage):
            return videos
        if animals not in {None, 1}:
            raise InputError(f"--animals: {self.run.path} does not follow animals.")
        footage = open_footage(
            videos,
            size=self.config.image_size,
            fps=self.fps,
            frame_rate=self.config.replace(frame_rate=frame_rate).frame_rate
            or self.config.frame_rate,
            skip_bad=skip_bad,
            limits=Limits(max_pixels=max_pixels, max_cells=max_cells),
            decoding=self.decoding(frame_rate),
        )
        for recording in footage.recordings:
            if not 0.9 < recording.cached.aspect / self.aspect < 1.1:
                warn(
                    f"{recording.name} has another shape than the training footage, so the model "
                    "sees it stretched. Crop it to match."
                )
                break
        return self._timing(footage, videos, frame_rate)

    def annotations(self, read: Footage) -> Iterator[Annotation]:
        """Annotate what `read` has returned, one video at a time."""
        recordings = read.recordings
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
        fast = (np.abs(found[1]) > 0.9 * MOST_SPEED) & (found[0] > 0.5)
        if getattr(self.model, "flow", None) is None and fast.any(1).sum() > max(pairs / 10, 5):
            warn(
                f"{recording.name} often moves faster than the model can measure, so its speeds "
                "are too low. Train at a higher --fps, or on footage like it."
            )
        if doubt := unfamiliar(self.model, recording, found[0].max(1) > 0.5):
            warn(f"{recording.name} is unlike the training footage: {doubt}")
        found[1] = found[1] if self.config.signed else found[1].clip(_LEAST_SPEED)
        found[1] /= self.usual_speeds
        # Two sampled frames may be further apart than 1 / fps, or nearer.
        steps = recording.gaps[:, None] * self.fps
        speed = np.divide(
            found[1], steps, np.zeros_like(found[1]), where=(found[0] > 0.5) & (steps > 0)
        )
        return Annotation(recording.name, np.arange(pairs) / self.fps, found[0], speed, self.fps)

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
        overwrite: bool = False,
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
            overwrite: Replace files that have been changed, or that Unbraid did not write.

        Returns:
            `(steps + 1, 3, size, size)` in 0..1, the decoded frame first.
        """
        steps = self.clip_steps if steps is None else steps
        moves = self._moves(fields, speed, steps) * torch.tensor(choose("--part", part, _PARTS))
        outputs = film_outputs(out, frame, overwrite)
        pixels, aspect = (
            (self.model.example, self.aspect)
            if frame is None
            else one_frame(frame, seconds, self.config.replace(max_pixels=max_pixels), self.fps)
        )
        start = pixels.to(self.device).expand(len(moves), -1, -1, -1)
        unit = self.model.unit * torch.from_numpy(self.usual_speeds).to(self.model.unit)
        films = self.model.play(start, moves.to(self.device) * unit[:, None]).cpu()
        if outputs is not None:
            titles = [f"field {k}" for k in range(len(films))] if fields is None else []
            write_film(outputs, films, aspect, titles, self.fps)
        return torch.cat(films.unbind(), -1)
