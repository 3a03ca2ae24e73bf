"""Applying a trained model: when each motion occurs, and what it does to a frame."""

import os
from collections.abc import Iterator, Sequence
from typing import Unpack

import numpy as np
import torch
from torch import Tensor

from unbraid.shared.config import choose
from unbraid.shared.data.video import CachedVideo, Footage, open_footage
from unbraid.shared.errors import InputError, Limits, warn
from unbraid.shared.progress import track
from unbraid.shared.training import Run
from unbraid.sta.annotations import Annotation, pair_reasons
from unbraid.sta.annotator import UNFAMILIAR, Annotator, Part, ReadingOptions
from unbraid.sta.config import STAConfig, VideoReading
from unbraid.sta.data.frames import film_outputs, one_frame, write_film
from unbraid.sta.layers import SequenceVAE
from unbraid.sta.layers._vae import MOST_SPEED
from unbraid.sta.recipes.vae._calibration import Calibration, doubt_of

_LEAST_SPEED = 0.05  # a field that is on never reads as standing still
_SATURATED = 0.9 * MOST_SPEED  # a speed this high may be any higher one
_SHAPES = (0.9, 1.1)  # of a video's aspect over the training footage's, which count as the same
_PAIRS_AT_ONCE = 128
_PARTS = {"both": (1.0, 1.0), "potential": (1.0, 0.0), "rotational": (0.0, 1.0)}


class TrainedSTA(Annotator):
    """A run's model, ready to use. Get one from `train` or `load`."""

    def __init__(self, run: Run, config: STAConfig, model: SequenceVAE) -> None:
        super().__init__(run, config)
        self.model = model.eval()
        self._calibration = Calibration.of(run, config.fields)
        self.usual_speeds = self._calibration.usual

    @property
    def device(self) -> torch.device:
        """Where the model is."""
        return self.model.mean.device

    def method_sentence(self) -> str:
        """How it annotates, for a paragraph of methods."""
        return (
            f"Frames were sampled at {self.fps:g} a second and resized to {self.config.image_size} "
            f"pixels. Their motion was divided among {self.config.fields} vector fields of a "
            "sequence VAE by Sparse Transformation Analysis (Song et al. 2025), and a field "
            "counted as on where its probability was above 0.5."
        )

    def read(
        self, videos: object, *, once: bool = False, **reading: Unpack[ReadingOptions]
    ) -> Footage[CachedVideo]:
        """Decode videos at the rate and size of training.

        Args:
            videos: A path, an array or a data set.
            once: They are only wanted for `annotations`. Frames are never all held in any case.
            **reading: The flags of `sta annotate`, such as `frame_rate`, which overrides the
                videos' own, and `skip_bad`.

        Returns:
            What `annotate` takes without reading it again.
        """
        if isinstance(videos, Footage):
            return videos
        options = VideoReading().replace(**reading)
        if options.animals not in {None, 1}:
            raise InputError(f"--animals: {self.run.path} does not follow animals.")
        settings = self.reading_settings(options)
        footage = open_footage(videos, size=self.config.image_size, settings=settings)
        narrowest, widest = _SHAPES
        for video in footage.videos:
            if not narrowest < video.cached.aspect / self.aspect < widest:
                warn(
                    f"{video.name} has another shape than the training footage, so the model "
                    "sees it stretched. Crop it to match."
                )
                break
        return footage

    def annotations(self, videos: object) -> Iterator[Annotation]:
        """Annotate one video at a time.

        Args:
            videos: As for `annotate`.

        Returns:
            Their annotations.
        """
        footage = self.read(videos)
        if not self.model.speeds_free:
            warn("This run has not reached stage two, so its speeds are all 1. Train it further.")
        return map(self._annotate, track(footage.videos, "Annotating", len(footage.videos)))

    @torch.no_grad()
    def _annotate(self, video: CachedVideo) -> Annotation:
        pairs = len(video) - 1
        probability = np.empty((pairs, self.config.fields))
        speed = np.empty_like(probability)
        for first in range(0, pairs, _PAIRS_AT_ONCE):
            motion = self.model.infer(video.read(first, _PAIRS_AT_ONCE + 1)[None].to(self.device))
            probability[first : first + _PAIRS_AT_ONCE] = motion.probability[0].cpu().numpy()
            speed[first : first + _PAIRS_AT_ONCE] = motion.speed[0].cpu().numpy()
        on = probability > 0.5

        saturated = ((np.abs(speed) > _SATURATED) & on).any(1)
        if getattr(self.model, "flow", None) is None and saturated.sum() > max(pairs / 10, 5):
            warn(
                f"{video.name} often moves faster than the model can measure, so its highest "
                "speeds are lower bounds. Train at a higher --fps, or on footage like it."
            )
        reason = pair_reasons(video.unseen_reason)
        doubt = doubt_of(self.model, self._calibration, video, np.asarray(on.any(1)))
        if doubt is not None:
            outcome = " It gets no answer." if doubt.no_answer else ""
            warn(f"{video.name} is {UNFAMILIAR}: {doubt.cause}.{outcome} Train on footage like it.")
            if doubt.no_answer:
                reason = np.full(pairs, UNFAMILIAR, object)

        if not self.config.signed:
            speed = speed.clip(_LEAST_SPEED)
        steps = video.gaps[:, None] * self.fps  # sampled frames are not always 1 / fps apart
        speed = np.divide(
            speed / self.usual_speeds, steps, np.zeros_like(speed), where=on & (steps > 0)
        )
        seconds = np.arange(pairs) / self.fps
        return Annotation(video.name, seconds, probability, speed, self.fps, reason=reason)

    @torch.no_grad()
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
        followed = torch.tensor(choose("--part", part, _PARTS))
        moves = self._moves(fields, speed, steps)[..., None] * followed
        outputs = film_outputs(out, frame, overwrite)
        if frame is None:
            pixels = self.model.example
            aspect = self.aspect
        else:
            config = self.config.replace(max_pixels=max_pixels)
            pixels, aspect = one_frame(frame, seconds, config, self.fps)
        start = pixels.to(self.device).expand(len(moves), -1, -1, -1)
        unit = self.model.unit * torch.from_numpy(self.usual_speeds).to(self.model.unit)
        films = self.model.play(start, moves.to(self.device) * unit[:, None]).cpu()
        if outputs is not None:
            titles = self.field_names() if fields is None else []
            write_film(outputs, films, aspect, titles, self.fps)
        return torch.cat(films.unbind(), -1)
