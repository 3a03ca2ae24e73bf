"""For tables: a linear map in closed form, which an MLP learns to correct."""

import itertools

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.batches import TrainingSet
from unbraid.sepclr.geometry import ControlCentroid, Floats
from unbraid.sepclr.layers import Branch, TwoSpaces
from unbraid.sepclr.linear import starting_axes
from unbraid.sepclr.recipes import contrastive
from unbraid.sepclr.recipes.base import Parts, first_model, saved_model
from unbraid.sepclr.recipes.objective import train_model
from unbraid.shared.processes import on_main
from unbraid.shared.training import Run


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


def build_model(config: SepCLRConfig, parts: Parts) -> TwoSpaces:
    """An MLP for c, and a `ResidualBranch` for s. An encoder of one's own serves for both."""
    if parts.encoder is not None:
        return contrastive.build_model(config, parts)
    common = contrastive.branch(config, parts, config.common_dim, config.projector_width)
    model = TwoSpaces(common, ResidualBranch(parts.shape[0], config.widths, config.salient_dim))
    model.shape = parts.shape
    return model


def fit(run: Run, config: SepCLRConfig, data: TrainingSet) -> None:
    """Start from the targets' components, train, and mix the start back in."""
    model = first_model(build_model, config, Parts(data.shape, data.encoder))
    branch = model.salient
    if not isinstance(branch, ResidualBranch):
        train_model(model, run, config, data)
        return

    def start() -> None:
        controls, targets = data.sides()
        axes = starting_axes(controls, targets, config.salient_dim)
        branch.skip.weight.copy_(torch.from_numpy(axes.T.copy()))
        branch.start.copy_(branch.skip.weight.T)

    train_model(model, run, config, data, initialise=start)
    mix_with_start(branch, config.trained_share, data.sides())
    on_main(lambda: run.save_model(model, run.step))()


def load(run: Run, config: SepCLRConfig, parts: Parts) -> TwoSpaces:
    """Open the model that `fit` saved."""
    return saved_model(build_model, run, config, parts)


@torch.no_grad()
def mix_with_start(branch: ResidualBranch, share: float, sides: list[Floats]) -> None:
    """Make the code the targets' main directions in the trained code and the first, side by side.

    The trained code gets `share` of the variance, each being in units of its own median control.
    `sides` has the training rows of the controls, and those of the targets.
    """

    def both_codes(rows: Floats) -> Floats:
        parts = branch.parts(torch.from_numpy(rows).to(branch.start))
        return parts[:, :-1].cpu().double().numpy()

    controls, targets = map(both_codes, sides)
    origin = controls.mean(0)
    dim = controls.shape[1] // 2
    units = [ControlCentroid.of(code).unit for code in np.split(controls, 2, axis=1)]
    weights = np.repeat(np.sqrt([share, 1 - share]) / units, dim)
    axes = starting_axes((controls - origin) * weights, (targets - origin) * weights, dim)
    axes = weights[:, None] * axes
    branch.mixing.copy_(torch.from_numpy(np.vstack([axes, -origin @ axes])))
