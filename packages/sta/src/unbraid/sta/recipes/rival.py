"""β-VAE, FactorVAE and SlowVAE, on the model's own encoder, decoder and clips."""

import math
from typing import Unpack

import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.func import functional_call
from torch.nn import functional

from unbraid.shared.data import Clips
from unbraid.shared.losses import weighted_sum
from unbraid.shared.processes import batch_mean, normal_like
from unbraid.shared.training import Losses, Run, seeded
from unbraid.sta.config import STAConfig
from unbraid.sta.data.jitter import jittered
from unbraid.sta.layers import SequenceVAE
from unbraid.sta.layers._vae import Motion, Posterior
from unbraid.sta.losses._terms import frame_error, frame_log_likelihood
from unbraid.sta.recipes import vae
from unbraid.sta.recipes._inputs import ClipData, Parts

# Each is as in the rival's own paper.
_BETA = 4.0  # β-VAE's weight of the KL
_CORRELATION_WEIGHT = 10.0  # FactorVAE's γ
_SLOW_WEIGHT = 10.0  # SlowVAE's γ
_SLOW_RATE = 6.0  # SlowVAE's λ, the rate of its Laplace prior on steps

_CRITIC_WIDTH = 256


class AxisVAE(SequenceVAE):
    """Its K fields are the axes of z that change most between frames.

    Args:
        critic: Give it the critic of FactorVAE.
        size: The side of a frame.
        **networks: As for `SequenceVAE`, whose interface it has so that both are scored alike.
    """

    steps: Tensor

    def __init__(self, *, critic: bool, size: int, **networks: Unpack[vae.Networks]) -> None:
        super().__init__(**networks, size=size, dense=True)
        count, latent = self.fields.slope.shape
        for part in (self.fields, self.motion, self.log_diffusion):
            part.requires_grad_(False)
        for parameter in self.fields.parameters():
            parameter.zero_()
        self.fields.slope.copy_(torch.eye(count, latent))
        self.register_buffer("steps", torch.full((3, latent), 1e-6))
        self.critic = nn.Sequential()
        if critic:
            for inputs in (latent, _CRITIC_WIDTH, _CRITIC_WIDTH):
                self.critic.extend([nn.Linear(inputs, _CRITIC_WIDTH), nn.LeakyReLU(0.2)])
            self.critic.append(nn.Linear(_CRITIC_WIDTH, 1))

    @torch.no_grad()
    def observe(self, coefficients: Tensor) -> None:
        """Note how the codes change, and point the fields along the liveliest axes.

        Args:
            coefficients: The steps of the codes' means, `(B, T, d)`.
        """
        powers = torch.stack([coefficients, coefficients**2, coefficients.abs() ** 3])
        self.steps.lerp_(batch_mean(powers.mean((1, 2))), 0.05)
        axes = self.steps[1].topk(len(self.fields.slope)).indices.sort().values
        self.fields.slope.copy_(nn.functional.one_hot(axes, self.steps.shape[1]))

    @property
    def unit(self) -> Tensor:
        """`(K,)`: the usual size of a step along each axis, in its commoner direction."""
        mean, squares, cubes = self.steps[:, self.fields.slope.argmax(1)]
        return torch.copysign(cubes / squares, mean)

    def posterior(self, clips: Tensor) -> Posterior:
        """The steps between the frames' own codes.

        Args:
            clips: `(B, T + 1, 3, size, size)` in 0..1.

        Returns:
            Those along the K axes as the `slab`, and `logits` that say nothing.
        """
        codes = self.encode(clips)
        axes = self.fields.slope.argmax(1)
        steps = codes.mean.diff(dim=1)[..., axes]
        scale = torch.hypot(codes.scale[:, 1:], codes.scale[:, :-1])[..., axes]
        return Posterior(0 * steps[..., None], Normal(steps, scale, validate_args=False))

    def infer(self, clips: Tensor) -> Motion:
        """An axis is on past half its usual step, in either direction.

        Args:
            clips: `(B, T + 1, 3, size, size)` in 0..1.

        Returns:
            `probability` and `speed` `(B, T, K)`, and the `moves` that `play` takes.
        """
        steps = self.posterior(clips).slab.mean
        speed = (steps / self.unit).abs()
        return Motion((speed > 0.5).to(speed.dtype), speed, steps[..., None])


def laplace_kl(posterior: Normal, centre: Tensor, rate: float) -> Tensor:
    """KL(posterior ‖ Laplace(centre, 1 / rate)) for each coordinate, in closed form."""
    gap = posterior.mean - centre
    scale = posterior.scale
    standard = gap / (scale * math.sqrt(2))
    distance = scale * math.sqrt(2 / math.pi) * (-standard.square()).exp() + gap * standard.erf()
    kl: Tensor = rate * distance - math.log(rate / 2) - posterior.entropy()
    return kl


class Objective(nn.Module):
    """The negative ELBO of every frame of a clip, with the term that `config.rival` adds."""

    def __init__(self, model: AxisVAE, config: STAConfig) -> None:
        super().__init__()
        self.model = model
        self.config = config

    def forward(self, clips: Clips, step: int = 0) -> Losses:
        """Score `frames` `(B, T + 1, 3, size, size)`."""
        model = self.model
        config = self.config
        frames = clips.frames
        if self.training and config.jitter:
            frames = jittered(frames, model.backdrop, config.jitter)
        codes = model.encode(frames)
        z = torch.addcmul(codes.mean, codes.scale, normal_like(codes.mean))
        terms = {
            "frames": frame_error(model.decode(z), frames, config.noise * model.spread),
            "start_kl": kl_divergence(codes, model.start_prior()).sum((1, 2)),
        }
        if config.rival == "factor-vae":
            terms |= self._correlation(z)
        elif config.rival == "slow-vae":
            later = Normal(codes.mean[:, 1:], codes.scale[:, 1:], validate_args=False)
            terms["slow_kl"] = laplace_kl(later, z[:, :-1], _SLOW_RATE).sum((1, 2))
        if self.training:
            model.observe(codes.mean.diff(dim=1))
        weights = {
            "start_kl": _BETA if config.rival == "beta-vae" else 1,
            "correlation": _CORRELATION_WEIGHT,
            "slow_kl": _SLOW_WEIGHT,
        }
        return weighted_sum(terms, weights)

    @torch.no_grad()
    def log_likelihood(self, frames: Tensor, samples: int = 32) -> Tensor:
        """An importance-weighted lower bound on log p(clip), `(B,)`, as the model's is."""
        # The frames are independent, but for SlowVAE's, whose prior is on the steps between them.
        model = self.model
        weights = []
        slow = self.config.rival == "slow-vae"
        codes = model.encode(frames)
        deviation = self.config.noise * model.spread
        for _ in range(samples):
            z = codes.sample()
            prior = model.start_prior().log_prob(z)
            if slow:
                prior[:, 1:] = math.log(_SLOW_RATE / 2) - _SLOW_RATE * z.diff(dim=1).abs()
            drawn, true = (x.flatten(0, 1)[:, None] for x in (model.decode(z), frames))
            each = frame_log_likelihood(drawn, true, deviation).view(z.shape[:2])
            each = each + (prior - codes.log_prob(z)).sum(-1)
            weights.append(each.sum(1, keepdim=True) if slow else each)
        return (torch.stack(weights).logsumexp(0) - math.log(samples)).sum(1)

    def _correlation(self, z: Tensor) -> dict[str, Tensor]:
        """The critic's estimate of the codes' total correlation, and the loss that trains it."""
        critic = self.model.critic
        real = z.detach().flatten(0, 1)
        shuffled = real.gather(0, torch.rand_like(real).argsort(0))
        fixed = {name: weight.detach() for name, weight in critic.named_parameters()}
        wrong = functional.softplus(-critic(real)) + functional.softplus(critic(shuffled))
        return {
            "correlation": functional_call(critic, fixed, z).float().sum((1, 2)),
            "critic": wrong.float() * z.shape[1],
        }


def build_model(config: STAConfig, parts: Parts) -> AxisVAE:
    """An `AxisVAE` on the config's encoder and decoder."""
    return AxisVAE(
        **vae.build_networks(config, parts),
        size=config.image_size,
        critic=config.rival == "factor-vae",
    )


def fit(run: Run, config: STAConfig, data: ClipData) -> None:
    """Train or resume."""
    with seeded(config.seed):
        model = build_model(config, Parts())
    vae.fit_clips(run, config, data, model, Objective(model, config))


def load(run: Run, config: STAConfig, parts: Parts) -> vae.TrainedSTA:
    """Open the trained model on `parts.device`."""
    return vae.load_into(build_model, run, config, parts)
