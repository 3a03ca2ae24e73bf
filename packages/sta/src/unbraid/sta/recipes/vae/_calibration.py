"""What a trained network takes for usual: each field's speed, and the look of its footage."""

import json

import numpy as np
import torch
from numpy.typing import NDArray

from unbraid.shared.data import Recording, evenly_spaced
from unbraid.shared.processes import on_main
from unbraid.shared.report import write_json
from unbraid.shared.training import Run
from unbraid.sta.data.clips import ClipSource
from unbraid.sta.layers import SequenceVAE

_FILE, _CLIPS, _PAIRS = "speeds.json", 256, 128
_LEAST_USUAL = 0.2
_CLEAR_CHANGE, _LEAST_FOUND, _FAINT, _MOST_LOST = 8.0, 0.5, 0.2, 0.6


@on_main
@torch.no_grad()
def save_calibration(run: Run, model: SequenceVAE, source: ClipSource) -> None:
    """Keep each field's median speed where it is on, in the training clips."""
    parts = [
        model.infer(c.to(model.mean.device)) for c in source.survey(_CLIPS)[0].frames.split(32)
    ]
    on = torch.cat([motion.probability for motion in parts]).flatten(0, 1) > 0.5
    speeds = torch.cat([motion.speed for motion in parts]).flatten(0, 1).abs()
    usual = speeds.where(on, torch.nan).cpu().nanmedian(0).values.nan_to_num(1)
    write_json(
        run.path / _FILE, {"step": run.step, "usual": usual.clamp_min(_LEAST_USUAL).tolist()}
    )


def usual_speeds(run: Run, fields: int) -> NDArray[np.float64]:
    """What `save_calibration` kept, `(K,)`. A run without it has the model's own unit."""
    with run.reading():
        if (run.path / _FILE).exists():
            kept = json.loads((run.path / _FILE).read_bytes())
            if kept["step"] == run.step:
                return np.array(kept["usual"], float)
    return np.ones(fields)


@torch.no_grad()
def unfamiliar(model: SequenceVAE, recording: Recording, on: NDArray[np.bool_]) -> str | None:
    """Why the model cannot be trusted on a recording, in whose pairs a field is `on` or not."""
    chosen = evenly_spaced(len(on), _PAIRS)
    pairs = torch.stack([recording.read(first, 2) for first in chosen]).to(model.mean.device)
    steps = pairs.diff(dim=1)[:, 0]
    change = steps.square().mean((1, 2, 3))
    # Noise is spread over the frame, and motion is in a few places.
    peaks = steps.square().mean(1).flatten(1).topk(max(steps[0, 0].numel() // 50, 1)).values.mean(1)
    noise = steps.square().mean(1).flatten(1).quantile(0.5, 1).clamp_min(0.3 / 255**2)
    moving = (peaks > 8 * _CLEAR_CHANGE * noise) | (change > model.change / 4)
    moving &= change > change.quantile(0.9) / 4
    if moving.sum() < 3:
        return None
    cure = "Train on footage like it."
    drawn = model.decode(model.encode(pairs[moving]).mean).clamp(0, 1)
    lost = float((drawn - pairs[moving]).square().mean() / model.spread**2)
    found = float(on[chosen][moving.cpu().numpy()].mean())
    strength = float(change[moving].median() / model.change)
    if strength < _FAINT and found < 0.9:
        return f"its motion is {strength**-0.5:.0f} times fainter, and is often missed. {cure}"
    if found < _LEAST_FOUND:
        return f"no field is on in {1 - found:.0%} of the pairs in which it moves. {cure}"
    if lost > 1 + _MOST_LOST:
        return f"the model cannot draw its frames, so its motions may be misread. {cure}"
    return None
