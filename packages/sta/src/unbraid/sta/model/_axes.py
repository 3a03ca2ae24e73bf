"""A VAE of single frames, given the interface of the sequence VAE so that both are scored alike."""

import torch
from torch import Tensor, nn
from torch.distributions import Normal

from unbraid.shared.processes import batch_mean
from unbraid.sta.config import STAConfig
from unbraid.sta.model._vae import Motion, Posterior, SequenceVAE

_CRITIC_WIDTH = 256


class AxisVAE(SequenceVAE):
    """Its K fields are the axes of z that change most between frames.

    Args:
        config: With a `rival`.
    """

    steps: Tensor

    def __init__(self, config: STAConfig) -> None:
        super().__init__(config)
        for part in (self.fields, self.motion, self.log_diffusion):
            part.requires_grad_(False)
        for parameter in self.fields.parameters():
            parameter.zero_()
        self.fields.slope.copy_(torch.eye(config.fields, config.latent))
        self.register_buffer("steps", torch.full((3, config.latent), 1e-6))
        self.critic = nn.Sequential()
        if config.rival == "factor-vae":
            for inputs in (config.latent, _CRITIC_WIDTH, _CRITIC_WIDTH):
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
        axes = self.steps[1].topk(self.config.fields).indices.sort().values
        self.fields.slope.copy_(nn.functional.one_hot(axes, self.config.latent))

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
        codes, axes = self.encode(clips), self.fields.slope.argmax(1)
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
