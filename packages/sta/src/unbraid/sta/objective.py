"""The two-stage training objective, and the bound on the likelihood."""

import math

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Laplace, Normal, kl_divergence
from torch.nn import functional

from unbraid.shared.data import Clips
from unbraid.shared.processes import local_shard, normal_like, rows_of
from unbraid.shared.training import Losses
from unbraid.sta import losses
from unbraid.sta.config import STAConfig
from unbraid.sta.data.jitter import jittered
from unbraid.sta.model import SequenceVAE

__all__ = ["Objective", "log_likelihood"]

_GIVEN_SPIKES_WEIGHT = 100.0
_REPLAY_SPREAD = 1.5  # times the prior's, so that rare speeds are seen too


def _rsample(posterior: Normal | Laplace) -> Tensor:
    """As `rsample`, but a clip's noise does not depend on how the batch is divided."""
    loc = posterior.loc
    if isinstance(posterior, Normal):
        return torch.addcmul(loc, posterior.scale, normal_like(loc))
    zeros = loc.new_zeros(rows_of(loc).total, *loc.shape[1:])
    noise = local_shard(Laplace(zeros, zeros + 1, validate_args=False).sample())
    return torch.addcmul(loc, posterior.scale, noise)


class Objective(nn.Module):
    """The negative ELBO per clip, plus the PDE terms.

    Args:
        model: What is trained.
        config: The settings.
        stage_one_steps: For this many steps, speeds are 1. By default `config.stage_one` of
            `config.steps`.
    """

    def __init__(
        self, model: SequenceVAE, config: STAConfig, *, stage_one_steps: int | None = None
    ) -> None:
        super().__init__()
        self.model, self.config, self._step = model, config, 0
        self.stage_one = config.stage_one_steps if stage_one_steps is None else stage_one_steps

    def forward(self, clips: Clips, step: int) -> Losses:
        """Score a batch of clips.

        Args:
            clips: `frames` `(B, T + 1, 3, size, size)`, and true `spikes` for the supervised
                baseline.
            step: The optimiser step. In evaluation mode, the stage is that of the last training
                step.

        Returns:
            The scalar loss, and its named terms.
        """
        model, config, frames = self.model, self.config, clips.frames
        step = self._step = step if self.training else self._step
        if self.training and config.jitter:
            frames = jittered(frames, model.backdrop, config.jitter)
        dense = config.coefficients == "dense"
        free = dense or step >= self.stage_one
        model.speeds_free.fill_(free)

        start, (logits, slab) = model.encode(frames[:, 0]), model.posterior(frames)
        spikes, terms = self._spikes(logits, clips.spikes, step)
        speeds, count = _rsample(slab), rows_of(frames).total
        if not dense:
            held = config.held_speeds * self.training if free else 1
            places = local_shard(torch.arange(count, device=speeds.device))[:, None, None]
            speeds = torch.where(places < held * count, model.sense(slab.mean), speeds)
        moves = spikes * speeds[..., None]
        path = model.fields.follow(_rsample(start), moves)
        values = model.fields(path[:, :-1], torch.arange(moves.shape[1], device=path.device))
        deviation = config.noise * model.spread
        terms |= {
            "frames": losses.frame_error(model.decode(path), frames, deviation),
            "start_kl": kl_divergence(start, model.start_prior()).sum(1),
            "path_kl": losses.path_kl(start, path, moves, values, model.log_diffusion.exp()),
            "slab_kl": free * kl_divergence(slab, model.slab_prior(slab.mean)).sum((1, 2)),
            "divergence": losses.divergence_loss(values),
            "hamilton_jacobi": losses.hamilton_jacobi_loss(values, spikes[..., 0].detach()),
        }
        if dense and self.training:
            model.observe(slab.mean)
        elif not dense and config.replay_weight:
            terms["replay"] = self._replay(start.mean, spikes) if free else 0 * deviation
        weights = {
            "spike_kl": config.spike_weight,
            "given_spikes": _GIVEN_SPIKES_WEIGHT,
            "slab_kl": 1 if dense else config.slab_weight,
            "divergence": config.divergence_weight,
            "hamilton_jacobi": config.hamilton_jacobi_weight,
            "replay": config.replay_weight,
        }
        terms = {name: term.mean() for name, term in terms.items()}
        total = torch.stack([weights.get(name, 1) * term for name, term in terms.items()]).sum()
        return Losses(total, terms)

    def _spikes(
        self, logits: Tensor, given: Tensor | None, step: int
    ) -> tuple[Tensor, dict[str, Tensor]]:
        config = self.config
        if config.coefficients == "dense":
            return torch.ones_like(logits), {}
        if config.coefficients == "supervised":
            assert given is not None
            spikes = given[..., None]
            error = functional.binary_cross_entropy_with_logits(logits, spikes)
            return spikes, {"given_spikes": error}
        done = min(step / self.stage_one, 1) if self.stage_one else 1
        temperature = (1 - done) * config.first_temperature + done * config.last_temperature
        kl = losses.spike_kl(logits, config.first_rate, config.switch_rate)
        return losses.relaxed_spikes(logits, temperature), {"spike_kl": kl}

    def _replay(self, z: Tensor, spikes: Tensor) -> Tensor:
        """Draw each clip again at random speeds, and have the motion encoder read those back.

        The ELBO alone lets a speed depend on the pose, since the field can make up for that.

        Args:
            z: `(B, d)`.
            spikes: `(B, T, K, 1 or 2)`.

        Returns:
            The error of each clip, `(B,)`.
        """
        model, scale = self.model, self.config.slab_scale
        with torch.no_grad():
            centre = torch.ones_like(spikes[..., 0])
            speeds = _rsample(Laplace(centre, _REPLAY_SPREAD * scale * centre, validate_args=False))
            speeds = speeds.clamp(max(1 - 7 * scale, 0), 1 + 7 * scale)
            drawn = model.decode(model.fields.follow(z, spikes * speeds[..., None]))
        with model.motion.frozen_statistics():
            read = model.posterior(drawn.to(z.dtype).clamp_(0, 1)).slab.mean
        error: Tensor = (read - speeds).square() * spikes.detach().amax(-1)
        return error.sum((1, 2)) / (2 * scale**2)


@torch.no_grad()
def log_likelihood(model: SequenceVAE, frames: Tensor, samples: int = 32) -> Tensor:
    """An importance-weighted lower bound on log p(clip), over z_0, y and a. In nats, `(B,)`."""
    config, weights = model.config, []
    start, (logits, slab) = model.encode(frames[:, 0]), model.posterior(frames)
    standard = model.start_prior()
    for _ in range(samples):
        z, spikes = start.sample(), torch.ones_like(logits)
        weight = (standard.log_prob(z) - start.log_prob(z)).sum(1)
        if config.coefficients != "dense":
            spikes = torch.bernoulli(logits.sigmoid())
            weight += losses.spike_log_prior(spikes, config.first_rate, config.switch_rate)
            weight -= functional.logsigmoid((2 * spikes - 1) * logits).flatten(1).sum(1)
        moves = spikes
        if model.speeds_free:  # where a spike is off, its speed integrates out exactly
            speeds = slab.sample()
            pair: tuple[Distribution, ...] = model.slab_prior(slab.mean), slab
            ratio = pair[0].log_prob(speeds) - pair[1].log_prob(speeds)
            weight += (ratio * spikes.amax(-1)).sum((1, 2))
            moves = spikes * speeds[..., None]
        decoded = model.decode(model.fields.follow(z, moves))
        deviation = config.noise * model.spread
        weights.append(weight + losses.frame_log_likelihood(decoded, frames, deviation))
    return torch.stack(weights).logsumexp(0) - math.log(samples)
