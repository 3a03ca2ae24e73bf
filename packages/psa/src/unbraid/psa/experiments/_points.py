"""The paper's smallest experiment: sets of points from five Gaussians in the plane."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.distributions import Normal

from unbraid.psa.layers import ProbabilisticSlotAttention, aggregate_posterior
from unbraid.psa.layers._mixture import Mixture
from unbraid.shared.config import TrainConfig
from unbraid.shared.metrics import slot_mcc, slot_r2
from unbraid.shared.outputs import Outputs
from unbraid.shared.processes import normal_like
from unbraid.shared.report import Report, Table, new_figure, summarise_seeds
from unbraid.shared.training import Epochs, Losses, Run, Sampled, fit, run_rows, seeded

BASE = TrainConfig(steps=800, batch_size=8, learning_rate=1e-2, warmup_steps=20, precision="fp32")

_MEANS = torch.tensor([[-1.3, -0.9], [1.2, -1.2], [0.1, 0.1], [-0.9, 1.3], [1.4, 0.9]])
_DEVIATION, _NOISE = 0.2, 0.05
_EXAMPLES, _POINTS, _SLOTS, _HIDDEN = 1000, 128, 3, 32
_STARTS: dict[str, Any] = {"from noise": "noise", "from tokens (ours)": "tokens"}
_HEADINGS = {"smcc": "SMCC", "chance": "chance", "r2": "R²"}


def point_sets(count: int, seed: int) -> Tensor:
    """`(count, 384, 2)`: 128 points from each of three of the five Gaussians."""
    with seeded(seed):
        means = _MEANS[torch.rand(count, len(_MEANS)).argsort(1)[:, :_SLOTS]]
        return (means[:, :, None] + _DEVIATION * torch.randn(count, _SLOTS, _POINTS, 2)).flatten(
            1, 2
        )


def _network() -> nn.Module:
    return nn.Sequential(
        *(nn.Linear(2, _HIDDEN), nn.LeakyReLU(0.2), nn.Linear(_HIDDEN, _HIDDEN), nn.LeakyReLU(0.2)),
        nn.Linear(_HIDDEN, 2),
    )


class PointModel(nn.Module):
    """The model of the paper's theory: a set's latents are a Gaussian mixture, decoded pointwise.

    The loss is the negative ELBO of a point, with the set's own mixture as the prior.
    """

    def __init__(self, start: Literal["noise", "tokens"] = "noise") -> None:
        super().__init__()
        self.encoder, self.decoder = _network(), _network()
        self.standardise = nn.BatchNorm1d(2, affine=False)
        self.layer = ProbabilisticSlotAttention(2, start=start, var_floor=1e-3)
        self.log_blur = nn.Parameter(torch.full((2,), -3.0))

    def encode(self, sets: Tensor) -> tuple[Tensor, Mixture]:
        """Each point's latent, and each set's slots."""
        z = self.standardise(self.encoder(sets).flatten(0, 1)).view_as(sets)
        return z, self.layer(z, normal_like(z[:, :_SLOTS]))

    def forward(self, sets: Tensor, step: int = 0) -> Losses:
        """The loss for `sets` `(B, N, 2)`."""
        z, (mean, var, weight, _) = self.encode(sets)
        z = z + self.log_blur.exp() * normal_like(z)
        each = Normal(mean[:, None], var[:, None].sqrt(), validate_args=False).log_prob(
            z[:, :, None]
        )
        prior = (each.sum(-1) + (weight[:, None] + 1e-8).log()).logsumexp(-1).mean()
        error = (self.decoder(z) - sets).square().sum(-1).mean()
        return Losses(error / (2 * _NOISE**2) - prior - self.log_blur.sum(), {"error": error})


def run(outputs: Outputs, base: TrainConfig, seeds: Sequence[int]) -> Table:
    """Train a model per start and seed, and compare their slots on new sets."""
    sets, test = point_sets(_EXAMPLES, 0), point_sets(_EXAMPLES, 1)

    @torch.no_grad()
    def slots(model: PointModel) -> Mixture:
        with seeded(0):
            return model.cpu().encode(test)[1]

    def before_and_after(row: str, seed: int, place: Path) -> tuple[Mixture, Mixture]:
        config = base.replace(seed=seed)
        with seeded(seed):
            model, order = PointModel(_STARTS[row]), Epochs(len(sets), config.batch_size, seed)
        before, metadata = slots(model), {"data": {"origin": "points", "fingerprint": "points"}}
        with Run.start(place, "psa-points", config, metadata=metadata) as started:
            fit(model, Sampled(sets.__getitem__, order), config, started)
        return before, slots(model)

    found: dict[str, Sequence[Mixture]] = {}
    for row, runs in run_rows(outputs.folder, _STARTS, seeds, before_and_after).items():
        found[f"{row}, initialised"], found[row] = zip(*runs, strict=True)
    after = found["from noise"]
    results = {
        row: [
            dict(zip(_HEADINGS, (*slot_mcc(a.mean, b.mean), slot_r2(a.mean, b.mean)), strict=True))
            for a, b in itertools.combinations(mixtures, 2)
        ]
        for row, mixtures in found.items()
    }
    report = Report(
        "PSA: points",
        "Scores are between every two seeds. The published ones come from another scorer, which "
        "gives 0.90 on noise, and do not compare with ours.",
    )
    note = "Each run should hold the same five Gaussians, up to an affine map of the plane."
    report.figure(
        "Aggregate posteriors", _posteriors(test, dict(zip(seeds, after, strict=True))), note
    )
    published = {"published": {"smcc": 0.93, "smcc_std": 0.04, "r2": 0.5, "r2_std": 0.08}}
    return summarise_seeds(
        outputs, "", results, _HEADINGS, published, report=report, seeds=len(seeds)
    )


def _posteriors(sets: Tensor, mixtures: Mapping[int, Mixture]) -> Figure:
    figure, (first, *panels) = new_figure(len(mixtures) + 1, height=3.4)
    first.plot(*sets[:20].flatten(0, 1).T, "k.", markersize=1)
    first.set(title="data", aspect="equal")
    line = torch.linspace(-math.pi, math.pi, 90)
    for panel, (seed, mixture) in zip(panels, mixtures.items(), strict=True):
        posterior = aggregate_posterior(*(part[:100] for part in mixture[:3]))
        density = posterior.log_prob(torch.cartesian_prod(line, line)).exp().view(len(line), -1)
        panel.contourf(line, line, density.T.sqrt(), 12, cmap="Blues")
        panel.set(title=f"seed {seed}", aspect="equal")
    return figure
