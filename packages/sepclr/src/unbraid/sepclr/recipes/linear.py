"""The linear rivals, which `--method` fits in closed form."""

import torch

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.batches import TrainingSet
from unbraid.sepclr.layers import Branch, Flattened, TwoSpaces
from unbraid.sepclr.linear import fit_linear
from unbraid.sepclr.recipes.base import Parts, first_model, output_width, saved_model
from unbraid.shared.training import Run


def build_model(config: SepCLRConfig, parts: Parts) -> TwoSpaces:
    """Two linear maps of the flattened sample."""
    width = output_width(Flattened(), parts.shape)
    common = Branch(Flattened(), width, config.common_dim)
    salient = Branch(Flattened(), width, config.salient_dim)
    model = TwoSpaces(common, salient)
    model.shape = parts.shape
    return model


@torch.no_grad()
def fit(run: Run, config: SepCLRConfig, data: TrainingSet) -> None:
    """Set both maps from the training rows."""
    model = first_model(build_model, config, Parts(data.shape))
    controls, targets = data.sides()
    dims = (config.common_dim, config.salient_dim)
    fitted = fit_linear((config.method,), controls, targets, dims)[config.method]
    for branch, axes in ((model.common, fitted.common), (model.salient, fitted.salient)):
        assert branch is not None
        branch.head.weight.copy_(torch.from_numpy(axes.T.copy()))
        branch.head.bias.copy_(torch.from_numpy(-fitted.origin @ axes))
    run.save_initial(model)
    run.save_model(model, config.steps)


def load(run: Run, config: SepCLRConfig, parts: Parts) -> TwoSpaces:
    """Open the model that `fit` saved."""
    return saved_model(build_model, run, config, parts)
