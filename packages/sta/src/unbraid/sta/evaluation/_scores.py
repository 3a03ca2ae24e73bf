"""Measuring a model on clips."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from unbraid.shared.data import Clips
from unbraid.shared.metrics import match_spikes, speed_correlation
from unbraid.shared.training import seeded
from unbraid.sta.config import STAConfig
from unbraid.sta.data.clips import ClipSource, Generated
from unbraid.sta.layers import SequenceVAE
from unbraid.sta.layers._vae import Motion
from unbraid.sta.recipes import Objective
from unbraid.sta.recipes.linear._fitting import affine_fields, spikes_under
from unbraid.sta.recipes.linear._model import LinearVAE, linear_clips

Scores = dict[str, float]

_AT_ONCE = 32  # clips in one forward pass
_SHUFFLES = 3  # other clips whose motion each clip is played with
_STEADY_CLIPS = 256  # of each motion, for the equivariance
_LIKELIHOOD_CLIPS = 64
_STEADY = 0.7  # the cosine above which two changes of the picture are one motion going on

_REFITS = 2  # a refit can fail too, so a second one is tried
_REFIT_PAIRS = 100  # fewer give no reliable correlation
LEAST_AGREEMENT = 0.7
"""A refit that correlates less than this has found other motions."""


class Measured(NamedTuple):
    """What a model makes of some clips."""

    scores: Scores
    motion: Motion
    matched: dict[str, int]
    """The field of each true motion that has one."""


def _mean(model: SequenceVAE, of: Callable[..., Tensor], frames: Tensor, *others: Tensor) -> float:
    """The mean over clips of `of(frames, *others)`, computed a few clips at a time."""
    parts = zip(*(tensor.split(_AT_ONCE) for tensor in (frames, *others)), strict=True)
    values = [of(*(tensor.to(model.mean.device) for tensor in part)).cpu() for part in parts]
    return float(torch.cat(values).double().mean())


def _error(model: SequenceVAE, frames: Tensor, moves: Tensor, power: int) -> float:
    def of(clips: Tensor, chosen: Tensor) -> Tensor:
        return (model.play(clips[:, 0], chosen) - clips)[:, 1:].abs().pow(power).mean((1, 2, 3, 4))

    return _mean(model, of, frames, moves)


@torch.no_grad()
def measure(model: SequenceVAE, config: STAConfig, source: ClipSource, clips: Clips) -> Measured:
    """The prediction error and the likelihood, and where the motions are known, their scores."""
    frames = clips.frames
    parts = [model.infer(part.to(model.mean.device)) for part in frames.split(_AT_ONCE)]
    motion = Motion(*(torch.cat(tensors).cpu() for tensors in zip(*parts, strict=True)))
    scores = {"prediction_error": _error(model, frames, motion.moves, 2) ** 0.5}
    matched = {}
    if clips.spikes is not None:
        truth = clips.spikes.flatten(0, 1)
        on = motion.probability.flatten(0, 1) > 0.5
        accuracy, fields = match_spikes(truth, on)
        matched = {n: int(f) for n, f in zip(source.motions, fields, strict=True) if f >= 0}
        scores |= _with_mean("spike_accuracy", dict(zip(source.motions, accuracy, strict=True)))
        if clips.speeds is not None:
            true = clips.speeds.flatten(0, 1)
            found = motion.speed.flatten(0, 1)
            correlations = {
                name: speed_correlation(true[:, m], found[:, matched[name]], truth[:, m])
                for m, name in enumerate(source.motions)
                if name in matched
            }
            scores |= _with_mean("speed_correlation", correlations)
        if isinstance(source, Generated):
            scores |= equivariance(model, source, matched, _usual_parts(motion))
    with seeded(0, device=model.mean.device):
        objective = Objective(model, config)
        few = frames[:: -(-len(frames) // _LIKELIHOOD_CLIPS)]
        scores["log_likelihood"] = _mean(model, objective.log_likelihood, few)
    return Measured(scores, motion, matched)


def _with_mean(name: str, values: Scores) -> Scores:
    known = {f"{name}_{key}": float(value) for key, value in values.items() if np.isfinite(value)}
    return {name: float(np.mean(list(known.values()))), **known} if known else {}


def _usual_parts(motion: Motion) -> Tensor:
    """`(K, 1 or 2)`: the parts of each field that are on in most of its steps. Idle, it has all."""
    on = motion.moves.flatten(0, 1) != 0
    return 2 * on.sum(0) >= on.any(-1, keepdim=True).sum(0)


@torch.no_grad()
def equivariance(
    model: SequenceVAE, source: Generated, matched: dict[str, int], parts: Tensor, most: int = 2
) -> Scores:
    """On clips of up to `most` motions, move z_0 along the matched fields alone, at speed 1."""
    scores: Scores = {}
    for size, prefix in enumerate(("equivariance", "pair_equivariance")[:most], 1):
        errors = {}
        ratios = {}
        for names in itertools.combinations(matched, size):
            on = [source.motions.index(name) for name in names]
            frames, spikes, _ = source.source.steady(
                on, _STEADY_CLIPS, source.steps, source.size, 0
            )
            assert spikes is not None
            moves = torch.zeros(len(frames), source.steps, len(model.fields.slope))
            moves[..., [matched[name] for name in names]] = spikes[..., on]
            followed = (moves * model.unit.cpu())[..., None] * parts  # of ∇u and r
            error = _error(model, frames, followed, 1)
            errors["+".join(names)] = error * frames[0, 1:].numel()
            ratios["+".join(names)] = error / max(_error(model, frames, 0 * moves, 1), 1e-12)
        scores |= _with_mean(f"{prefix}_ratio", ratios) | _with_mean(f"{prefix}_error", errors)
    return scores


@torch.no_grad()
def baselines(model: SequenceVAE, frames: Tensor, moves: Tensor) -> dict[str, Scores]:
    """Prediction errors without the motion, with another clip's, and without the model."""
    errors = {"still": _error(model, frames, 0 * moves, 2)}
    if len(frames) > 1:
        order = torch.from_numpy(np.random.default_rng(0).permutation(len(frames)))
        shifts = range(1, min(_SHUFFLES + 1, len(frames)))
        others = (moves[order.roll(shift)[order.argsort()]] for shift in shifts)
        errors["shuffled"] = float(np.mean([_error(model, frames, m, 2) for m in others]))
    for name, copied in (("first_frame", slice(1)), ("previous_frame", slice(-1))):
        errors[name] = float(np.mean([(c[1:] - c[copied]).square().mean() for c in frames]))
    return {name: {"prediction_error": error**0.5} for name, error in errors.items()}


@torch.no_grad()
def restart_agreement(
    model: LinearVAE, config: STAConfig, frames: Tensor, motion: Motion, taught: ClipSource
) -> Scores:
    """Fit linear fields again from another seed, and see whether they switch as the model's do.

    A low prediction error is easy to reach with fields that mix the true motions. Such a mixture
    is one of many, so another fit does not find it again.

    Args:
        model: With a linear start.
        config: Its settings.
        frames: `(B, T + 1, 3, size, size)`.
        motion: What the model infers of them.
        taught: What it was trained on.

    Returns:
        The correlation of the least stable field's spikes, if there is enough to fit.
    """
    on = (motion.probability > 0.5).flatten(0, 1).numpy()
    used = (on.mean(0) > 0.01) & (on.mean(0) < 0.99)
    if len(on) < _REFIT_PAIRS or not used.any() or model.flow is not None:
        return {}

    def encoded(clips: Tensor) -> Tensor:
        parts = (model.encode(part.to(model.mean.device)) for part in clips.split(_AT_ONCE))
        return torch.cat([part.mean.cpu() for part in parts])

    best = -1.0
    paths = encoded(frames)
    for seed in range(config.seed + 1, config.seed + 1 + _REFITS):
        with seeded(seed), np.errstate(invalid="ignore", divide="ignore"):
            others = encoded(linear_clips(model, config, taught, seed)[0])
            fields = affine_fields(others, on.shape[1], None, config.signed, config.centre)
            again = spikes_under(fields, paths, config.signed).flatten(0, 1).numpy()
            both = np.corrcoef(on[:, used].T, again.T)
        alike = np.nan_to_num(both[: used.sum(), used.sum() :])
        best = max(best, float(alike[linear_sum_assignment(alike, True)].min()))
        if best > LEAST_AGREEMENT:
            break
    return {"restart_agreement": best}


def missed_motion(frames: Tensor, motion: Motion) -> float:
    """The share of steps in which the picture goes on changing as it did, and no field is on."""
    # Noise never repeats its change. A faint motion does, and costs the prediction next to nothing.
    changes = frames.diff(dim=1).flatten(2)
    steady = torch.cosine_similarity(changes[:, 1:], changes[:, :-1], -1) > _STEADY
    idle = (motion.probability <= 0.5).all(-1)
    return float((steady & idle[:, 1:] & idle[:, :-1]).sum() / max(idle[:, 1:].numel(), 1))


class FieldSummary(NamedTuple):
    """One value per field, over the steps in which it is on; NaN if there are none."""

    on: Tensor
    """The share of all steps."""
    speed: Tensor
    potential: Tensor
    """‖∇u‖² as a share of ‖∇u‖² + ‖r‖²."""
    divergence: Tensor
    """The root mean square of ∇·r."""
    laplacian: Tensor
    """The root mean square of ∇·∇u."""


@torch.no_grad()
def summarise_fields(model: SequenceVAE, frames: Tensor, motion: Motion) -> FieldSummary:
    """Look at the fields along the clips' own paths."""
    device = model.mean.device
    moves = motion.moves.to(device)
    on = motion.probability > 0.5
    path = model.fields.follow(model.encode(frames[:, 0].to(device)).mean, moves)
    values = model.fields(path[:, :-1], torch.arange(moves.shape[1], device=device))

    def mean(value: Tensor) -> Tensor:
        return (value.cpu() * on).sum((0, 1)) / on.sum((0, 1))

    potential = mean(values.gradient.square().sum(-1).where(moves[..., 0] != 0, 0))
    rotational = mean(values.rotation.square().sum(-1).where(moves[..., -1] != 0, 0))
    return FieldSummary(
        on.float().mean((0, 1)),
        mean(motion.speed.abs()),
        potential / (potential + rotational),
        mean(values.divergence.square()).sqrt(),
        mean(values.laplacian.square()).sqrt(),
    )
