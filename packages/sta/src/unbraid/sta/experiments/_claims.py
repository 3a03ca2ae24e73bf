"""Measures of the paper's claims: control of speed, the Helmholtz split, and convergence."""

import copy
import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from unbraid.shared.data import MovingDigits
from unbraid.shared.metrics import match_spikes
from unbraid.shared.processes import on_main
from unbraid.sta.config import STAConfig
from unbraid.sta.data.clips import Generated
from unbraid.sta.evaluation._scores import Scores, equivariance
from unbraid.sta.layers import HelmholtzFields, SequenceVAE

_CLIPS = 512  # half of them fit the best gradient field, and the other half score it
_DRIVEN_DIGITS = 64
_ASKED_SPEEDS = (0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2.0)
_TRUE_SPEEDS = torch.linspace(0, 3, 31)  # a drawn clip is compared with a true one at each
_FITTING_STEPS = 300  # the held-out share has stopped rising by then
_FITTING_RATE = 1e-2
_LAST_PART = 1 / 12  # of the steps; two such parts are the paper's stage two
_PARTS = {"potential": (True, False), "rotational": (False, True)}


@on_main
def claim_scores(model: SequenceVAE, config: STAConfig, digits: MovingDigits) -> Scores:
    """The control of speed and, for a model with fields of its own, the Helmholtz split."""
    clips = digits.draw(_CLIPS, config.clip_steps, config.image_size, seed=0)
    assert clips.spikes is not None
    frames = clips.frames.to(model.mean.device)
    with torch.no_grad():
        motion = model.infer(frames)
        paths = model.fields.follow(model.encode(frames[:, 0]).mean, motion.moves)
    active = motion.probability > 0.5
    _, fields = match_spikes(clips.spikes.flatten(0, 1), active.flatten(0, 1).cpu())
    matched = {name: int(k) for name, k in zip(digits.motions, fields, strict=True) if k >= 0}

    scores = speed_control(model, config, digits, matched)
    if not model.dense:
        shares = gradient_shares(model.fields, paths[:, :-1], active)
        scores |= {f"gradient_share_{name}": float(shares[k]) for name, k in matched.items()}
        source = Generated(digits, config.clip_steps, config.image_size)
        for part, followed in _PARTS.items():
            ratios = equivariance(model, source, matched, torch.tensor(followed), most=1)
            for name in matched:
                scores[f"{part}_alone_{name}"] = ratios[f"equivariance_ratio_{name}"]
    return {name: value for name, value in scores.items() if math.isfinite(value)}


@torch.no_grad()
def speed_control(
    model: SequenceVAE, config: STAConfig, digits: MovingDigits, matched: Mapping[str, int]
) -> Scores:
    """Drive each field at speeds from 0.5 to 2, and see how fast the drawn digit moves.

    The speed of a drawn clip is that of the true clip of the same digit that is nearest to it in
    pixels. Clips are half as long as in training, so that the fastest goes no further than those.

    Returns:
        For each motion and as their mean, the correlation of the drawn speed with the one asked
        for, over single clips. It is 0 for a field that draws the same at every speed.
    """
    steps = max(config.clip_steps // 2, 1)
    chosen = torch.arange(min(_DRIVEN_DIGITS, len(digits)))
    scores = {}
    for name, field in matched.items():
        true_moves = torch.zeros(len(chosen), steps, len(digits.motions))
        true_moves[..., digits.motions.index(name)] = 1
        true_clips = torch.stack(
            [
                digits.render(chosen, speed * true_moves, config.image_size)
                for speed in _TRUE_SPEEDS
            ],
            dim=1,
        ).to(model.mean.device)  # (B, speeds, T + 1, 3, size, size)

        moves = true_clips.new_zeros(len(chosen), steps, len(model.unit))
        moves[..., field] = model.unit[field]
        drawn_speeds = []
        for speed in _ASKED_SPEEDS:
            drawn = model.play(true_clips[:, 0, 0], speed * moves)
            distances = torch.cdist(drawn.flatten(1)[:, None], true_clips.flatten(2))[:, 0]
            drawn_speeds.append(_TRUE_SPEEDS[distances.argmin(1).cpu()])
        asked = torch.tensor(_ASKED_SPEEDS).repeat_interleave(len(chosen))
        correlation = torch.corrcoef(torch.stack([asked, torch.cat(drawn_speeds)]))[0, 1]
        scores[f"speed_control_{name}"] = float(correlation.nan_to_num())
    return {"speed_control": float(np.mean(list(scores.values()))), **scores} if scores else {}


def gradient_shares(fields: HelmholtzFields, points: Tensor, active: Tensor) -> Tensor:
    """The share of each whole field v = ∇u + r that the best gradient field explains.

        share = 1 - min_φ E‖v - ∇φ‖² / E‖v‖²

    A steady drift is free of both curl and divergence, so training may put it in either network,
    and their own shares say little. This share depends on v alone. φ has the form of u. It is
    fitted to half of the clips and scored on the others.

    Args:
        fields: The trained fields.
        points: z before each step, `(B, T, d)`.
        active: Which fields are on in each step, `(B, T, K)`. Each is measured where it is on.

    Returns:
        `(K,)`: 1 for a gradient field, 0 for a pure rotation, and NaN for one that is never on.
    """
    times = torch.arange(points.shape[1], device=points.device)
    with torch.no_grad():
        values = fields(points, times)
    whole = values.gradient + values.rotation
    best = copy.deepcopy(fields).requires_grad_(True)

    def unexplained(clips: slice) -> Tensor:
        residual = (whole[clips] - best(points[clips], times).gradient).square().sum(-1)
        size = whole[clips].square().sum(-1)
        shares: Tensor = (residual * active[clips]).sum((0, 1)) / (size * active[clips]).sum((0, 1))
        return shares

    fitted = slice(0, None, 2)
    held_out = slice(1, None, 2)
    optimiser = torch.optim.Adam(best.parameters(), _FITTING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, _FITTING_STEPS)
    for _ in range(_FITTING_STEPS):
        optimiser.zero_grad()
        torch.autograd.backward(unexplained(fitted).nansum())
        optimiser.step()
        schedule.step()
    return 1 - unexplained(held_out).detach().cpu()


def late_gain(history: Sequence[Mapping[str, float]], steps: int) -> Scores:
    """How far the held-out loss fell between the last two twelfths of a run, in nats a clip."""

    def losses(first: float, last: float) -> list[float]:
        return [r["val_loss"] for r in history if "val_loss" in r and first < r["step"] <= last]

    part = _LAST_PART * steps
    before = losses(steps - 2 * part, steps - part)
    after = losses(steps - part, steps)
    return {"late_gain": float(np.mean(before) - np.mean(after))} if before and after else {}
