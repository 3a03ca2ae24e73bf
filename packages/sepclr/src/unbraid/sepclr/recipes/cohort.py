"""For tables and pooled patches: a linear map in closed form, which an MLP learns to correct."""

import itertools
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unbraid.sepclr.clusters import ControlCentroid
from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.batches import TrainingSet
from unbraid.sepclr.layers import Branch, TwoSpaces
from unbraid.sepclr.linear import starting_axes
from unbraid.sepclr.recipes import contrastive
from unbraid.shared.processes import on_main
from unbraid.shared.training import Run

Objective = contrastive.Objective


class ResidualBranch(Branch):
    """u = x A + MLP(x), whose projector is s = u / √(‖u‖² + 1): severity saturates there.

    Training moves A. Afterwards, `mixing` may bring the code that it started from back in.

    Args:
        features: The width of x.
        widths: Of the MLP's layers.
        dim: The width of u.
    """

    start: Tensor
    mixing: Tensor

    def __init__(self, features: int, widths: tuple[int, ...], dim: int) -> None:
        layers = nn.Sequential()
        for before, after in itertools.pairwise((features, *widths)):
            layers.extend([nn.Linear(before, after), nn.ReLU()])
        super().__init__(layers, widths[-1], dim, 0)
        self.skip = nn.Linear(features, dim, bias=False)
        self.projector.append(_Saturate())
        self.register_buffer("start", torch.zeros(features, dim))
        self.register_buffer("mixing", torch.eye(2 * dim + 1, dim))
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, inputs: Tensor) -> Tensor:
        """From `(B, F)` to u, `(B, D)`."""
        return self.parts(inputs) @ self.mixing

    def parts(self, inputs: Tensor) -> Tensor:
        """What `mixing` weighs, `(B, 2 D + 1)`: the trained code, the first one, and 1."""
        trained = self.skip(inputs) + super().forward(inputs)
        return torch.cat([trained, inputs @ self.start, torch.ones_like(trained[:, :1])], 1)


class _Saturate(nn.Module):
    def forward(self, code: Tensor) -> Tensor:
        return code * (code.square().sum(-1, True) + 1).rsqrt()


def build_model(
    config: SepCLRConfig, shape: tuple[int, ...], encoder: nn.Module | None
) -> TwoSpaces:
    """An MLP for c, and a `ResidualBranch` for s. An `encoder` of one's own serves for both."""
    residual = partial(ResidualBranch, shape[0], config.widths, config.salient_dim)
    return contrastive.build_model(config, shape, encoder, residual if encoder is None else None)


def fit(model: TwoSpaces, config: SepCLRConfig, run: Run, data: TrainingSet) -> None:
    """Start from the targets' components, train, and mix the start back in."""
    if not isinstance(branch := model.salient, ResidualBranch):
        return contrastive.fit(model, config, run, data)

    def start() -> None:
        controls, targets = data.sides()
        axes = starting_axes(controls, targets, config.salient_dim)
        branch.skip.weight.copy_(torch.from_numpy(axes.T.copy()))
        branch.start.copy_(branch.skip.weight.T)

    contrastive.fit(model, config, run, data, initialise=start)
    if not branch.mixing[config.salient_dim :].any():
        mix_with_start(branch, config.trained_share, data.sides())
        on_main(lambda: run.save_model(model, run.step))()


@torch.no_grad()
def mix_with_start(branch: ResidualBranch, share: float, sides: list[NDArray[Any]]) -> None:
    """Make the code the targets' main directions in the trained code and the first, side by side.

    Training finds subtypes that the linear start misses, and loses some that it had. The trained
    code gets `share` of the variance, each being in units of its own median control.
    """
    rows = (torch.from_numpy(side).to(branch.start) for side in sides)
    controls, targets = (branch.parts(side)[:, :-1].cpu().double().numpy() for side in rows)
    origin, dim = controls.mean(0), controls.shape[1] // 2
    units = [ControlCentroid.of(part).unit for part in np.split(controls, 2, 1)]
    weights = np.repeat(np.sqrt([share, 1 - share]) / units, dim)
    controls, targets = ((side - origin) * weights for side in (controls, targets))
    axes = weights[:, None] * starting_axes(controls, targets, dim)
    branch.mixing.copy_(torch.from_numpy(np.vstack([axes, -origin @ axes])))
