"""SepVAE (Louiset et al. 2023), the paper's main rival, on the same two encoders."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.batches import Batch
from unbraid.sepclr.layers import Branch, TwoSpaces, sized
from unbraid.sepclr.recipes.rivals.ablations import TotalCorrelation
from unbraid.shared.losses import weighted_sum
from unbraid.shared.processes import all_gather, local_rng, normal_like, rows_of
from unbraid.shared.training import Losses, seeded

# The authors have 0.5 on both KLs for 32 px. With equal weights, a short run keeps the digit in c.
_WEIGHTS = {"common_kl": 0.3, "salient_kl": 0.01, "control_kl": 0.1, "classifier": 0.5, "tc": 1.0}
_CONTROL_PRIOR = 0.01  # the variance that a control's s should have
_CONTROL_POSTERIOR = 0.1  # the variance that it is drawn with


def _decoder(codes: int, widths: Sequence[int], shape: Sequence[int]) -> nn.Module:
    wide = widths[-1]
    if len(shape) == 1:
        return nn.Sequential(nn.Linear(codes, wide), nn.ReLU(), nn.Linear(wide, shape[0]))
    doublings = max(int(math.log2(shape[-1] / 3)), 1)
    grid = math.ceil(shape[-1] / 2**doublings)
    narrow = widths[0]
    layers = nn.Sequential(
        nn.Linear(codes, wide),
        nn.ReLU(),
        nn.Linear(wide, narrow * grid**2),
        nn.Unflatten(1, (narrow, grid, grid)),
    )
    for channels in (*[narrow] * (doublings - 1), shape[0]):
        layers.extend([nn.ReLU(), nn.ConvTranspose2d(narrow, channels, 4, 2, 1)])
    return layers


class SepVAEObjective(nn.Module):
    """A control is drawn from c alone, and a target from c and s.

    Beside the ELBO, a classifier reads the group from s, and a critic keeps c and s apart. Only the
    encoders are kept in a run, and their codes are the posteriors' means.

    Args:
        model: The encoders, from `build_model`.
        config: The settings.
    """

    def __init__(self, model: TwoSpaces, config: SepCLRConfig) -> None:
        super().__init__()
        assert model.salient is not None
        self.model = model
        dims = (config.common_dim, config.salient_dim)
        self.branches: tuple[Branch, Branch] = (model.common, model.salient)
        seen = sized(torch.zeros(1, *model.shape), model.view_size).shape[1:]
        with seeded(config.seed):
            heads = (branch.head for branch in self.branches)
            self.spreads = nn.ModuleList(nn.Linear(h.in_features, h.out_features) for h in heads)
            self.decoder = _decoder(sum(dims), config.widths, seen)
            self.classifier = nn.Linear(dims[1], 1)
            self.critic = TotalCorrelation(*dims)

    def forward(self, batch: Batch, step: int = 0) -> Losses:
        """Score one batch, whose first `background` rows are controls."""
        inputs = sized(batch.inputs, self.model.view_size)
        rows = rows_of(inputs)
        posteriors = []
        is_target = torch.arange(rows.total, device=inputs.device) >= batch.background
        target = is_target[rows.chosen].float()[:, None]
        for branch, spread in zip(self.branches, self.spreads, strict=True):
            with local_rng(inputs.device):
                features = branch.encoder(inputs).flatten(1)
            posteriors.append(
                (branch.head(features).float(), spread(features).float().clamp(-9, 4))
            )
        common, (mean, log_var) = posteriors
        salient = mean, torch.where(target > 0, log_var, math.log(_CONTROL_POSTERIOR))
        c, s = (mu + (spread / 2).exp() * normal_like(mu) for mu, spread in (common, salient))
        silence = mean.square().sum(1, keepdim=True) / (2 * _CONTROL_PRIOR)
        drawn = self.decoder(torch.cat([c, s * target], 1))
        crop = [slice(side) for side in inputs.shape[1:]]  # doubling may overshoot the image
        drawn = drawn[:, *crop]
        odds, critic = self.critic.judge(all_gather(c), all_gather(s))
        terms = {
            "reconstruction": (drawn.float() - inputs).square().flatten(1).sum(1).mean(),
            "common_kl": _kl(*common).mean(),
            "salient_kl": (target * _kl(*salient)).mean(),
            "control_kl": ((1 - target) * silence).mean(),
            "classifier": functional.binary_cross_entropy_with_logits(self.classifier(s), target),
            "tc": odds.float().relu().mean(),
            "critic": critic.float(),
        }
        return weighted_sum(terms, _WEIGHTS)


def _kl(mean: Tensor, log_var: Tensor) -> Tensor:
    """From Normal(0, 1), summed over coordinates: `(B, 1)`."""
    return (mean.square() + log_var.exp() - 1 - log_var).sum(1, keepdim=True) / 2
