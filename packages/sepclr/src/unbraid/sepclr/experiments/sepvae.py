"""SepVAE (Louiset et al. 2023), the paper's main rival, on the same two encoders."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.batches import Batch
from unbraid.sepclr.experiments.ablations import TotalCorrelation
from unbraid.sepclr.layers import Branch, TwoSpaces, sized
from unbraid.sepclr.recipes import contrastive
from unbraid.shared.losses import weighted_sum
from unbraid.shared.processes import all_gather, local_rng, normal_like, rows_of
from unbraid.shared.training import Losses, seeded

_WEIGHTS = {"common_kl": 0.5, "salient_kl": 0.5, "classifier": 2.0}
_CONTROL_VARIANCE = 0.05  # of the prior on a control's s


def _decoder(codes: int, widths: Sequence[int], shape: Sequence[int]) -> nn.Module:
    wide = widths[-1]
    if len(shape) == 1:
        return nn.Sequential(nn.Linear(codes, wide), nn.ReLU(), nn.Linear(wide, shape[0]))
    doublings = max(int(math.log2(shape[-1] / 3)), 1)
    grid = -(-shape[-1] // 2**doublings)
    layers = nn.Sequential(nn.Linear(codes, wide * grid**2), nn.Unflatten(1, (wide, grid, grid)))
    for number in range(doublings, 0, -1):
        fewer = max(wide // 2, 16) if number > 1 else shape[0]
        layers.extend([nn.BatchNorm2d(wide), nn.ReLU(), nn.ConvTranspose2d(wide, fewer, 4, 2, 1)])
        wide = fewer
    return layers


class Objective(nn.Module):
    """A control is drawn from c alone, and a target from c and s.

    Beside the ELBO, a classifier reads the group from s, and a critic keeps c and s apart. Only the
    encoders are kept in a run, and their codes are the posteriors' means.

    Args:
        model: The encoders, from `build_model`.
        config: The settings.
    """

    def __init__(self, model: TwoSpaces, config: SepCLRConfig, *_: Any, **__: Any) -> None:
        super().__init__()
        assert model.salient is not None
        self.model, dims = model, (config.common_dim, config.salient_dim)
        self.branches: tuple[Branch, Branch] = (model.common, model.salient)
        seen = sized(torch.zeros(1, *model.shape), model.view_size).shape[1:]
        with seeded(config.seed):
            heads = (branch.head for branch in self.branches)
            self.spreads = nn.ModuleList(nn.Linear(h.in_features, h.out_features) for h in heads)
            self.decoder = _decoder(sum(dims), config.widths, seen)
            self.classifier, self.critic = nn.Linear(dims[1], 1), TotalCorrelation(*dims)

    def forward(self, batch: Batch, step: int = 0) -> Losses:
        """Score one batch, whose first `background` rows are controls."""
        inputs = sized(batch.inputs, self.model.view_size)
        rows, posteriors = rows_of(inputs), []
        is_target = torch.arange(rows.total, device=inputs.device) >= batch.background
        target = is_target[rows.chosen].float()[:, None]
        for branch, spread in zip(self.branches, self.spreads, strict=True):
            with local_rng(inputs.device):
                features = branch.encoder(inputs).flatten(1)
            posteriors.append(
                (branch.head(features).float(), spread(features).float().clamp(-9, 4))
            )
        c, s = (mean + (log_var / 2).exp() * normal_like(mean) for mean, log_var in posteriors)
        drawn = self.decoder(torch.cat([c, s * target], 1))[(..., *map(slice, inputs.shape[1:]))]
        penalty = self.critic(all_gather(c), all_gather(s), is_target)
        terms = {
            "reconstruction": (drawn.float() - inputs).square().flatten(1).sum(1).mean(),
            "common_kl": _kl(*posteriors[0], torch.ones_like(target)),
            "salient_kl": _kl(*posteriors[1], torch.where(target > 0, 1, _CONTROL_VARIANCE)),
            "classifier": functional.binary_cross_entropy_with_logits(self.classifier(s), target),
            "tc": penalty.value.float().relu(),
            "critic": penalty.critic.float(),
        }
        return weighted_sum(terms, _WEIGHTS)


def _kl(mean: Tensor, log_var: Tensor, prior: Tensor) -> Tensor:
    """From Normal(0, prior), summed over coordinates and averaged over the batch."""
    return ((mean.square() + log_var.exp()) / prior - 1 - log_var + prior.log()).sum(1).mean() / 2


build_model, fit = contrastive.build_model, contrastive.fit
