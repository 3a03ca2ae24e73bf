"""From a batch to its losses."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.coda.config import CODAConfig
from unbraid.coda.losses import Batch, Draws, draw, partners, through_input_only
from unbraid.coda.model import Condition, SlotDiffusion
from unbraid.shared.processes import all_gather, local_shard, rows_of
from unbraid.shared.training import Losses

__all__ = ["Objective"]


class Objective(nn.Module):
    """L = ‖target - f(z_t, t, s, r)‖² - λ ‖target - f(z_t, t, s̃, r)‖², as means.

    s̃ mixes an image's slots with its partner's, and its term trains the slot encoder alone. The
    logged `contrast` is the second error less the first, or 0 while there is no second.

    Args:
        model: It needs its denoiser.
        config: The settings.
    """

    def __init__(self, model: SlotDiffusion, config: CODAConfig) -> None:
        super().__init__()
        self.model, self.config = model, config

    def forward(self, batch: Batch, step: int, draws: Draws | None = None) -> Losses:
        """Denoise a batch.

        Args:
            batch: `inputs` `(B, C, h, w)`, and the VAE's `moments` `(B, 2c, h, w)`.
            step: The optimiser step, from 0.
            draws: The randomness. By default it is drawn here.

        Returns:
            The scalar loss, and its named terms.
        """
        model, config, denoiser = self.model, self.config, self.model.denoiser
        assert denoiser is not None
        draws = draws or draw(batch, config, len(denoiser.alphas_cumprod))
        mean, deviation = batch.moments.chunk(2, 1)
        noised = denoiser.add_noise(
            mean + deviation * draws.latent_noise, draws.timesteps, draws.noise
        )
        slots = model.encoder(batch.inputs, draws.slot_noise).slots
        keep = ~draws.dropped[:, None].expand(slots.shape[:2])

        def error(condition: Condition) -> Tensor:
            predicted = denoiser(noised.latents, noised.timesteps, condition)
            return functional.mse_loss(predicted, noised.target)

        count = rows_of(slots).total
        if not config.contrastive_weight or step < config.contrastive_warmup or count < 2:
            positive = error(model.condition(slots, keep))
            return Losses(positive, {"denoising": positive, "contrast": 0 * positive})
        theirs = all_gather(slots)[local_shard(partners(count, slots.device)[0])]
        negative = through_input_only(
            lambda mixed: error(model.condition(mixed, keep)),
            torch.where(draws.swapped[..., None], theirs, slots),
        )
        positive = error(
            model.condition(slots, keep)
        )  # second, so that one graph is held at a time
        terms = {"denoising": positive, "contrast": negative - positive}
        return Losses(positive - config.contrastive_weight * negative, terms)
