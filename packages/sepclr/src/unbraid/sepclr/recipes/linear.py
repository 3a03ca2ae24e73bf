"""The linear rivals, which `--method` fits in closed form."""

from typing import Any, NoReturn

import torch
from torch import nn

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.batches import TrainingSet
from unbraid.sepclr.layers import Branch, Flattened, TwoSpaces
from unbraid.sepclr.linear import fit_linear
from unbraid.sepclr.recipes.contrastive import output_width
from unbraid.shared.errors import InputError
from unbraid.shared.training import Run


def Objective(model: TwoSpaces, config: SepCLRConfig, *_: Any, **__: Any) -> NoReturn:
    """There is none."""
    raise InputError(f"--method {config.method} is fitted in closed form, and has no objective.")


def build_model(
    config: SepCLRConfig, shape: tuple[int, ...], encoder: nn.Module | None
) -> TwoSpaces:
    """Two linear maps of the flattened sample."""
    width, dims = output_width(Flattened(), shape), (config.common_dim, config.salient_dim)
    common, salient = (Branch(Flattened(), width, dim) for dim in dims)
    return TwoSpaces(common, salient)


@torch.no_grad()
def fit(model: TwoSpaces, config: SepCLRConfig, run: Run, data: TrainingSet) -> None:
    """Set both maps from the training rows."""
    if data.finished:
        return
    (controls, targets), dims = data.sides(), (config.common_dim, config.salient_dim)
    (fitted,) = fit_linear((config.method,), controls, targets, dims).values()
    for branch, axes in ((model.common, fitted.common), (model.salient, fitted.salient)):
        assert branch is not None
        branch.head.weight.copy_(torch.from_numpy(axes.T.copy()))
        branch.head.bias.copy_(torch.from_numpy(-fitted.origin @ axes))
    run.save_initial(model)
    run.save_model(model, config.steps)
