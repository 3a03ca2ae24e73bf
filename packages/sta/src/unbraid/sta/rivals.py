"""The losses of β-VAE, FactorVAE and SlowVAE, on the model's own encoder, decoder and clips."""

import math

import torch
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence
from torch.func import functional_call
from torch.nn import functional

from unbraid.shared.data import Clips
from unbraid.shared.processes import normal_like
from unbraid.shared.training import Losses
from unbraid.sta import losses
from unbraid.sta.data.jitter import jittered
from unbraid.sta.model import AxisVAE

__all__: list[str] = []

_BETA, _CORRELATION_WEIGHT, _SLOW_WEIGHT, _SLOW_RATE = 4.0, 10.0, 10.0, 6.0


def laplace_kl(posterior: Normal, centre: Tensor, rate: float) -> Tensor:
    """KL(posterior ‖ Laplace(centre, 1 / rate)) for each coordinate, in closed form."""
    gap, scale = posterior.mean - centre, posterior.scale
    standard = gap / (scale * math.sqrt(2))
    distance = scale * math.sqrt(2 / math.pi) * (-standard.square()).exp() + gap * standard.erf()
    kl: Tensor = rate * distance - math.log(rate / 2) - posterior.entropy()
    return kl


class RivalObjective(nn.Module):
    """The negative ELBO of every frame of a clip, with the term that `config.rival` adds."""

    def __init__(self, model: AxisVAE) -> None:
        super().__init__()
        self.model = model

    def forward(self, clips: Clips, step: int) -> Losses:
        """Score `frames` `(B, T + 1, 3, size, size)`."""
        model, config, frames = self.model, self.model.config, clips.frames
        if self.training and config.jitter:
            frames = jittered(frames, model.backdrop, config.jitter)
        codes = model.encode(frames)
        z = torch.addcmul(codes.mean, codes.scale, normal_like(codes.mean))
        terms = {
            "frames": losses.frame_error(model.decode(z), frames, config.noise * model.spread),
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
        terms = {name: term.mean() for name, term in terms.items()}
        total = torch.stack([weights.get(name, 1) * term for name, term in terms.items()]).sum()
        return Losses(total, terms)

    def _correlation(self, z: Tensor) -> dict[str, Tensor]:
        """The critic's estimate of the codes' total correlation, and the loss that trains it."""
        critic, real = self.model.critic, z.detach().flatten(0, 1)
        shuffled = real.gather(0, torch.rand_like(real).argsort(0))
        fixed = {name: weight.detach() for name, weight in critic.named_parameters()}
        wrong = functional.softplus(-critic(real)) + functional.softplus(critic(shuffled))
        return {
            "correlation": functional_call(critic, fixed, z).float().sum((1, 2)),
            "critic": wrong.float() * z.shape[1],
        }
