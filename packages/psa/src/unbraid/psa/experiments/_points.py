"""The paper's smallest experiment: sets of points from five Gaussians in the plane."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.distributions import Normal

from unbraid.psa.layers import ProbabilisticSlotAttention, aggregate_posterior
from unbraid.psa.layers._attention import Start
from unbraid.psa.layers._mixture import Mixture
from unbraid.shared.config import TrainConfig
from unbraid.shared.metrics import slot_mcc, slot_r2
from unbraid.shared.outputs import Outputs
from unbraid.shared.processes import normal_like
from unbraid.shared.report import Report, Table, new_figure, summarise_seeds
from unbraid.shared.training import Epochs, Losses, Run, Sampled, fit, run_rows, seeded

BASE = TrainConfig(steps=800, batch_size=8, learning_rate=1e-2, warmup_steps=20, precision="fp32")

_MEANS = torch.tensor([[-1.3, -0.9], [1.2, -1.2], [0.1, 0.1], [-0.9, 1.3], [1.4, 0.9]])
_DEVIATION = 0.2  # of each of the five Gaussians
_DECODER_DEVIATION = 0.05  # of the likelihood of a point
_EXAMPLES = 1000
_POINTS = 128  # from each Gaussian of an example
_SLOTS = 3
_HIDDEN = 32
_PLOTTED_EXAMPLES = 100
_STARTS: Mapping[str, Start] = {
    "from noise": "noise",
    "from moments": "moments",
    "from tokens (ours)": "tokens",
}
_HEADINGS = {"smcc": "SMCC", "chance": "chance", "r2": "R²"}
_PUBLISHED = {"published": {"smcc": 0.93, "smcc_std": 0.04, "r2": 0.5, "r2_std": 0.08}}


def point_sets(count: int, seed: int) -> Tensor:
    """`(count, 384, 2)`: 128 points from each of three of the five Gaussians."""
    with seeded(seed):
        chosen = torch.rand(count, len(_MEANS)).argsort(1)[:, :_SLOTS]
        offsets = _DEVIATION * torch.randn(count, _SLOTS, _POINTS, 2)
    return (_MEANS[chosen][:, :, None] + offsets).flatten(1, 2)


class PointModel(nn.Module):
    """The model of the paper's theory: a set's latents are a Gaussian mixture, decoded pointwise.

    The loss is the negative ELBO of a point, with the set's own mixture as the prior.
    """

    def __init__(self, start: Start) -> None:
        super().__init__()
        self.encoder = _network()
        self.decoder = _network()
        self.standardise = nn.BatchNorm1d(2, affine=False)
        self.layer = ProbabilisticSlotAttention(2, _SLOTS, start=start, var_floor=1e-3)
        self.log_blur = nn.Parameter(torch.full((2,), -3.0))  # the posterior's log deviation

    def encode(self, sets: Tensor) -> tuple[Tensor, Mixture]:
        """Each point's latent, and each set's slots."""
        z = self.standardise(self.encoder(sets).flatten(0, 1)).view_as(sets)
        return z, self.layer(z, normal_like(z[:, :_SLOTS]))

    def forward(self, sets: Tensor, step: int = 0) -> Losses:
        """The loss for `sets` `(B, N, 2)`."""
        z, mixture = self.encode(sets)
        z = z + self.log_blur.exp() * normal_like(z)
        slots = Normal(mixture.mean[:, None], mixture.var[:, None].sqrt(), validate_args=False)
        log_joint = slots.log_prob(z[:, :, None]).sum(-1) + (mixture.weight[:, None] + 1e-8).log()
        log_prior = log_joint.logsumexp(-1).mean()
        entropy = self.log_blur.sum()
        error = (self.decoder(z) - sets).square().sum(-1).mean()
        return Losses(error / (2 * _DECODER_DEVIATION**2) - log_prior - entropy, {"error": error})


def _network() -> nn.Module:
    return nn.Sequential(
        nn.Linear(2, _HIDDEN),
        nn.LeakyReLU(0.2),
        nn.Linear(_HIDDEN, _HIDDEN),
        nn.LeakyReLU(0.2),
        nn.Linear(_HIDDEN, 2),
    )


def run(outputs: Outputs, base: TrainConfig, seeds: Sequence[int]) -> Table:
    """Train a model per start and seed, and compare their slots on new sets."""
    sets = point_sets(_EXAMPLES, 0)
    test = point_sets(_EXAMPLES, 1)

    @torch.no_grad()
    def test_slots(model: PointModel) -> Mixture:
        with seeded(0):
            return model.cpu().encode(test)[1]

    def before_and_after(row: str, seed: int, place: Path) -> tuple[Mixture, Mixture]:
        config = base.replace(seed=seed)
        with seeded(seed):
            model = PointModel(_STARTS[row])
        before = test_slots(model)
        batches = Sampled(sets.__getitem__, Epochs(len(sets), config.batch_size, seed))
        metadata = {"data": {"origin": "points", "fingerprint": "points"}}
        with Run.start(place, "psa-points", config, metadata=metadata) as started:
            fit(model, batches, config, started)
        return before, test_slots(model)

    mixtures = {}
    for row, runs in run_rows(outputs.folder, _STARTS, seeds, before_and_after).items():
        mixtures[f"{row}, initialised"] = [before for before, _ in runs]
        mixtures[row] = [after for _, after in runs]
    results = {
        row: [_agreement(*pair) for pair in itertools.combinations(of_seeds, 2)]
        for row, of_seeds in mixtures.items()
    }

    report = Report(
        "PSA: points",
        "Scores are between every two seeds. The published ones come from another scorer, which "
        "gives 0.90 on noise, and do not compare with ours.",
    )
    report.figure(
        "Aggregate posteriors",
        _posteriors(test, dict(zip(seeds, mixtures["from noise"], strict=True))),
        "Each run should hold the same five Gaussians, up to an affine map of the plane.",
    )
    return summarise_seeds(
        outputs, "", results, _HEADINGS, _PUBLISHED, report=report, seeds=len(seeds)
    )


def _agreement(first: Mixture, second: Mixture) -> dict[str, float]:
    smcc, chance = slot_mcc(first.mean, second.mean)
    return {"smcc": smcc, "chance": chance, "r2": slot_r2(first.mean, second.mean)}


def _posteriors(sets: Tensor, mixtures: Mapping[int, Mixture]) -> Figure:
    figure, (data_panel, *panels) = new_figure(len(mixtures) + 1, height=3.4)
    data_panel.plot(*sets[:20].flatten(0, 1).T, "k.", markersize=1)
    data_panel.set(title="data", aspect="equal")
    axis = torch.linspace(-math.pi, math.pi, 90)
    for panel, (seed, mixture) in zip(panels, mixtures.items(), strict=True):
        mean, var, weight, _ = (part[:_PLOTTED_EXAMPLES] for part in mixture)
        log_density = aggregate_posterior(mean, var, weight).log_prob(
            torch.cartesian_prod(axis, axis)
        )
        panel.contourf(axis, axis, log_density.exp().view(len(axis), -1).T.sqrt(), 12, cmap="Blues")
        panel.set(title=f"seed {seed}", aspect="equal")
    return figure
