"""The paper's model: two encoders of one architecture, trained on augmented views."""

import copy

from torch import nn

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.batches import TrainingSet
from unbraid.sepclr.layers import Branch, TwoSpaces
from unbraid.sepclr.recipes.base import Parts, first_model, output_width, saved_model
from unbraid.sepclr.recipes.objective import train_model
from unbraid.shared.encoders import ConvNet, Mlp, PlainConvNet, PooledMlp, ResNet18
from unbraid.shared.training import Run


def build_model(config: SepCLRConfig, parts: Parts) -> TwoSpaces:
    """Two branches of one architecture. SimCLR has only the first."""
    channels, *sides = parts.shape
    view_size = config.view_size if sides and config.encoder != "frozen" else None
    view = parts
    if view_size is not None:
        view = Parts((channels, *[view_size] * len(sides)), parts.encoder)

    common = branch(config, view, config.common_dim, config.projector_width)
    if config.attributes:  # these coordinates come from the whole sample, and have no projector
        salient = branch(config, parts, len(config.attributes), 0)
        model = TwoSpaces(common, salient, view_size, whole_salient=True)
    elif config.objective == "simclr":
        model = TwoSpaces(common, None, view_size)
    else:
        salient = branch(config, view, config.salient_dim, config.projector_width)
        model = TwoSpaces(common, salient, view_size)
    model.shape = parts.shape
    return model


def fit(run: Run, config: SepCLRConfig, data: TrainingSet) -> None:
    """Train both encoders, from random or from pretrained weights."""
    model = first_model(build_model, config, Parts(data.shape, data.encoder))
    if data.encoder is None:
        load_pretrained(model, config)
    train_model(model, run, config, data)


def load(run: Run, config: SepCLRConfig, parts: Parts) -> TwoSpaces:
    """Open the model that `fit` saved."""
    return saved_model(build_model, run, config, parts)


def branch(config: SepCLRConfig, parts: Parts, dim: int, projector_width: int) -> Branch:
    """A new encoder, or a copy of the user's own, with a head of `dim` outputs."""
    if parts.encoder is not None:
        width = output_width(parts.encoder, parts.shape)
        return Branch(copy.deepcopy(parts.encoder), width, dim, projector_width)
    encoder = _encoder(config, parts.shape)
    return Branch(encoder, encoder.width, dim, projector_width)


def load_pretrained(model: nn.Module, config: SepCLRConfig) -> None:
    """Give both ResNets the weights of `config.pretrained`, if it names any."""
    if config.pretrained is None:
        return
    for part in model.modules():
        if isinstance(part, ResNet18):
            part.load_pretrained(config.pretrained)


def _encoder(
    config: SepCLRConfig, shape: tuple[int, ...]
) -> ConvNet | PlainConvNet | ResNet18 | PooledMlp | Mlp:
    match config.encoder:
        case "conv":
            axes = len(shape) - 1
            return ConvNet(
                shape[0], config.widths, config.strides, dimensions=axes, grid=config.grid
            )
        case "plain":
            return PlainConvNet(shape, config.widths, batch_norm=config.batch_norm)
        case "resnet18":
            return ResNet18(small_stem=config.small_stem)
        case "frozen":
            return PooledMlp(shape[0], config.widths)
        case "mlp" | "residual" | "patches":
            return Mlp(shape[0], config.widths)
