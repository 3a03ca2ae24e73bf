"""What is usual for a trained network: each field's speed, and how well it draws its footage."""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.data import evenly_spaced
from unbraid.shared.data.video import CachedVideo
from unbraid.shared.processes import on_main
from unbraid.shared.report import write_json
from unbraid.shared.training import Run
from unbraid.sta.data.clips import ClipSource
from unbraid.sta.layers import SequenceVAE

FILE = "speeds.json"

_CLIPS = 256  # of training, on which it is measured
_AT_ONCE = 32
_LEAST_USUAL = 0.2  # a field that is usually slower is idle, and its speeds are not blown up

_PAIRS = 128  # of a new video, on which it is compared with the training footage
_LEAST_MOVING = 3  # of those pairs; fewer say nothing
_CLEAR_MOTION = 64.0  # the squared change of the busiest pixels, over that of the median pixel
_ROUNDING = 0.3 / 255**2  # the least noise that 8 bits leave
_FAINT = 0.2  # of the training footage's squared change
_MOSTLY_FOUND = 0.9  # of the moving pairs; faint motion that is found this often is no problem
_LEAST_FOUND = 0.5
_MOST_DRAWING_ERROR = 1.6  # of the training frames' variance, which their mean would reach at 1
_MOST_ERROR_GROWTH = 2.0  # over the drawing error in training


@dataclass(frozen=True)
class Calibration:
    """What was measured on the training clips.

    Attributes:
        usual: Each field's median speed where it is on, `(K,)`.
        drawing_error: The squared error of a frame that is encoded and decoded, as a share of the
            frames' variance. It is None for generated clips, and for runs of earlier releases.
    """

    usual: NDArray[np.float64]
    drawing_error: float | None = None

    @classmethod
    def of(cls, run: Run, fields: int) -> Self:
        """What `save_calibration` kept. A run without it has the model's own unit of speed."""
        with run.reading():
            if run.has(FILE):
                kept = json.loads((run.path / FILE).read_bytes())
                if kept["step"] == run.step:
                    return cls(np.array(kept["usual"], float), kept.get("drawing_error"))
        return cls(np.ones(fields))


@on_main
@torch.no_grad()
def save_calibration(run: Run, model: SequenceVAE, source: ClipSource) -> None:
    """Measure the trained model on its training clips."""
    batches = source.survey(_CLIPS)[0].frames.to(model.mean.device).split(_AT_ONCE)
    motions = [model.eval().infer(batch) for batch in batches]
    on = torch.cat([motion.probability for motion in motions]).flatten(0, 1) > 0.5
    speeds = torch.cat([motion.speed for motion in motions]).flatten(0, 1).abs()
    usual = speeds.where(on, torch.nan).cpu().nanmedian(0).values.nan_to_num(1)
    kept = {
        "step": run.step,
        "usual": usual.clamp_min(_LEAST_USUAL).tolist(),
        "drawing_error": _drawing_error(model, torch.cat([batch[:, 0] for batch in batches])),
    }
    write_json(run.path / FILE, kept)


def _drawing_error(model: SequenceVAE, frames: Tensor) -> float:
    drawn = model.decode(model.encode(frames).mean).clamp(0, 1)
    return float((drawn - frames).square().mean() / model.spread**2)


@dataclass(frozen=True)
class Doubt:
    """How a video is unlike the training footage, and whether that leaves it without an answer."""

    cause: str
    no_answer: bool


@torch.no_grad()
def doubt_of(
    model: SequenceVAE, calibration: Calibration, video: CachedVideo, on: NDArray[np.bool_]
) -> Doubt | None:
    """Compare a video with the training footage. `on` says in which pairs any field is on."""
    chosen = evenly_spaced(len(on), _PAIRS)
    pairs = torch.stack([video.read(first, 2) for first in chosen]).to(model.mean.device)
    squares = pairs.diff(dim=1)[:, 0].square().mean(1).flatten(1)
    change = squares.mean(1)
    # Noise is spread over the frame, and motion is in a few places.
    busiest = squares.topk(max(squares.shape[1] // 50, 1)).values.mean(1)
    noise = squares.quantile(0.5, 1).clamp_min(_ROUNDING)
    moving = (busiest > _CLEAR_MOTION * noise) | (change > model.change / 4)
    moving &= change > change.quantile(0.9) / 4
    if moving.sum() < _LEAST_MOVING:
        return None

    found = float(on[chosen][moving.cpu().numpy()].mean())
    strength = float(change[moving].median() / model.change)
    error = _drawing_error(model, pairs[moving])
    in_training = calibration.drawing_error
    if strength < _FAINT and found < _MOSTLY_FOUND:
        cause = f"its motion is {strength**-0.5:.0f} times fainter, and is often missed"
        return Doubt(cause, no_answer=in_training is not None)
    if error > _MOST_DRAWING_ERROR:
        far_worse = in_training is not None and error > _MOST_ERROR_GROWTH * in_training
        return Doubt("the model cannot draw its frames", no_answer=far_worse)
    if found < _LEAST_FOUND:  # its motions may just be other ones, and then "off" is right
        return Doubt(f"no field is on in {1 - found:.0%} of the pairs in which it moves", False)
    return None
