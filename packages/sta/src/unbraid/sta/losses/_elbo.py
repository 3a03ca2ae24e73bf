"""The two-stage training objective, and the bound on the likelihood."""

import math

import torch
from torch import Tensor, nn
from torch.distributions import Distribution, Laplace, Normal, kl_divergence
from torch.nn import functional

from unbraid.shared.losses import Losses, weighted_sum
from unbraid.shared.processes import local_shard, normal_like, rows_of
from unbraid.sta.layers import SequenceVAE
from unbraid.sta.losses._terms import (
    divergence_loss,
    frame_error,
    frame_log_likelihood,
    hamilton_jacobi_loss,
    path_kl,
    relaxed_spikes,
    spike_kl,
    spike_log_prior,
)

_GIVEN_SPIKES_WEIGHT = 100.0  # their error is a mean, where the other terms are sums
_REPLAY_SPREAD = 1.5  # times the prior's, so that rare speeds are seen too


def _rsample(posterior: Normal | Laplace) -> Tensor:
    """As `rsample`, but a clip's noise does not depend on how the batch is divided."""
    loc = posterior.loc
    if isinstance(posterior, Normal):
        return torch.addcmul(loc, posterior.scale, normal_like(loc))
    zeros = loc.new_zeros(rows_of(loc).total, *loc.shape[1:])
    noise = local_shard(Laplace(zeros, zeros + 1, validate_args=False).sample())
    return torch.addcmul(loc, posterior.scale, noise)


class SequenceELBO(nn.Module):
    """L = -log p(x | z) + KL(z_0) + Σ_t KL(z_t) + KL(y) + KL(a) + the two PDE terms, per clip.

    Song et al. (2025), https://arxiv.org/abs/2410.05564. Clips are `(B, T + 1, 3, size, size)`.

    Args:
        model: What is trained.
        stage_one: For this many steps, speeds are held at 1.
        noise: The likelihood's standard deviation, as a multiple of the frames' own.
        first_rate: The prior's chance of a spike in a clip's first step.
        switch_rate: The prior's chance that a spike differs from the one before.
        first_temperature: Of the relaxed spikes, at the start.
        last_temperature: The same from the end of stage one.
        spike_weight: Of KL(y).
        slab_weight: Of KL(a).
        divergence_weight: Of `divergence_loss`.
        hamilton_jacobi_weight: Of `hamilton_jacobi_loss`.
        replay_weight: Of our term that reads known speeds back from clips that the model draws.
        held_speeds: Our share of clips whose speeds stay at 1 in stage two.

    Examples:
        >>> from unbraid import sta
        >>> loss = SequenceELBO(sta.build_model(sta.PRESETS["digits-cpu"]), stage_one=100)
        >>> loss(torch.rand(2, 5, 3, 28, 28), step=0).total.ndim
        0
    """

    def __init__(
        self,
        model: SequenceVAE,
        stage_one: int = 0,
        noise: float = 0.75,
        first_rate: float = 0.37,
        switch_rate: float = 0.1,
        first_temperature: float = 1.0,
        last_temperature: float = 0.5,
        spike_weight: float = 1.0,
        slab_weight: float = 1.0,
        divergence_weight: float = 300.0,
        hamilton_jacobi_weight: float = 1.0,
        replay_weight: float = 0.0,
        held_speeds: float = 0.0,
    ) -> None:
        super().__init__()
        self.model = model
        self.stage_one = stage_one
        self.noise = noise
        self.first_rate = first_rate
        self.switch_rate = switch_rate
        self.first_temperature = first_temperature
        self.last_temperature = last_temperature
        self.spike_weight = spike_weight
        self.slab_weight = slab_weight
        self.divergence_weight = divergence_weight
        self.hamilton_jacobi_weight = hamilton_jacobi_weight
        self.replay_weight = replay_weight
        self.held_speeds = held_speeds
        self._step = 0

    def forward(self, frames: Tensor, step: int = 0, given: Tensor | None = None) -> Losses:
        """Score a batch of clips.

        Args:
            frames: `(B, T + 1, 3, size, size)` in 0..1.
            step: The optimiser step. In evaluation mode, the stage is that of the last training
                step.
            given: True spikes `(B, T, K)`, for the supervised baseline.

        Returns:
            The scalar loss, and its named terms.
        """
        model = self.model
        dense = self.model.dense
        if self.training:
            self._step = step
        step = self._step
        free = dense or step >= self.stage_one
        model.speeds_free.fill_(free)

        start = model.encode(frames[:, 0])
        logits, slab = model.posterior(frames)
        spikes, terms = self._spikes(logits, given, step)
        speeds = _rsample(slab)
        count = rows_of(frames).total
        if not dense:
            held = 1.0  # the share of the clips whose speeds stay at 1
            if free:
                held = self.held_speeds if self.training else 0.0
            places = local_shard(torch.arange(count, device=speeds.device))[:, None, None]
            speeds = torch.where(places < held * count, model.sense(slab.mean), speeds)
        moves = spikes * speeds[..., None]
        path = model.fields.follow(_rsample(start), moves)
        values = model.fields(path[:, :-1], torch.arange(moves.shape[1], device=path.device))
        deviation = self.noise * model.spread
        terms |= {
            "frames": frame_error(model.decode(path), frames, deviation),
            "start_kl": kl_divergence(start, model.start_prior()).sum(1),
            "path_kl": path_kl(start, path, moves, values, model.log_diffusion.exp()),
            "slab_kl": free * kl_divergence(slab, model.slab_prior(slab.mean)).sum((1, 2)),
            "divergence": divergence_loss(values),
            "hamilton_jacobi": hamilton_jacobi_loss(values, spikes[..., 0].detach()),
        }
        if dense and self.training:
            model.observe(slab.mean)
        elif not dense and self.replay_weight:
            terms["replay"] = self._replay(start.mean, spikes) if free else 0 * deviation
        weights = {
            "spike_kl": self.spike_weight,
            "given_spikes": _GIVEN_SPIKES_WEIGHT,
            "slab_kl": 1 if dense else self.slab_weight,
            "divergence": self.divergence_weight,
            "hamilton_jacobi": self.hamilton_jacobi_weight,
            "replay": self.replay_weight,
        }
        return weighted_sum(terms, weights)

    def _spikes(
        self, logits: Tensor, given: Tensor | None, step: int
    ) -> tuple[Tensor, dict[str, Tensor]]:
        if self.model.dense:
            return torch.ones_like(logits), {}
        if given is not None:
            spikes = given[..., None]
            error = functional.binary_cross_entropy_with_logits(logits, spikes)
            return spikes, {"given_spikes": error}
        done = min(step / self.stage_one, 1) if self.stage_one else 1
        temperature = (1 - done) * self.first_temperature + done * self.last_temperature
        kl = spike_kl(logits, self.first_rate, self.switch_rate)
        return relaxed_spikes(logits, temperature), {"spike_kl": kl}

    def _replay(self, z: Tensor, spikes: Tensor) -> Tensor:
        """Draw each clip again at random speeds, and have the motion encoder read those back.

        The ELBO alone lets a speed depend on the pose, since the field can make up for that.

        Args:
            z: `(B, d)`.
            spikes: `(B, T, K, 1 or 2)`.

        Returns:
            The error of each clip, `(B,)`.
        """
        model = self.model
        scale = self.model.slab_scale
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
    def log_likelihood(self, frames: Tensor, samples: int = 32) -> Tensor:
        """An importance-weighted lower bound on log p(clip), over z_0, y and a.

        Args:
            frames: `(B, T + 1, 3, size, size)` in 0..1.
            samples: How many draws are weighted.

        Returns:
            In nats, `(B,)`.
        """
        model = self.model
        weights = []
        start = model.encode(frames[:, 0])
        logits, slab = model.posterior(frames)
        standard = model.start_prior()
        for _ in range(samples):
            z = start.sample()
            spikes = torch.ones_like(logits)
            weight = (standard.log_prob(z) - start.log_prob(z)).sum(1)
            if not model.dense:
                spikes = torch.bernoulli(logits.sigmoid())
                weight += spike_log_prior(spikes, self.first_rate, self.switch_rate)
                weight -= functional.logsigmoid((2 * spikes - 1) * logits).flatten(1).sum(1)
            moves = spikes
            if model.speeds_free:  # where a spike is off, its speed integrates out exactly
                speeds = slab.sample()
                pair: tuple[Distribution, ...] = model.slab_prior(slab.mean), slab
                ratio = pair[0].log_prob(speeds) - pair[1].log_prob(speeds)
                weight += (ratio * spikes.amax(-1)).sum((1, 2))
                moves = spikes * speeds[..., None]
            decoded = model.decode(model.fields.follow(z, moves))
            deviation = self.noise * model.spread
            weights.append(weight + frame_log_likelihood(decoded, frames, deviation))
        return torch.stack(weights).logsumexp(0) - math.log(samples)
