"""Making the model of any recipe."""

from torch import nn

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.layers import TwoSpaces
from unbraid.shared.config import recipe_of
from unbraid.shared.encoders import ResNet18
from unbraid.shared.training import seeded


def build_model(
    config: SepCLRConfig, shape: tuple[int, ...], encoder: nn.Module | None = None
) -> TwoSpaces:
    """Make a new model.

    Args:
        config: The settings.
        shape: Of a sample: `(F,)`, `(C, H, W)` or `(C, X, Y, Z)`.
        encoder: A module of your own, from a batch to vectors. Each space gets a copy of it.

    Returns:
        The model, with random weights even if `config.pretrained` names others.
    """
    model: TwoSpaces = recipe_of(config).build_model(config, shape, encoder)
    model.shape = shape
    return model


def new_model(config: SepCLRConfig, shape: tuple[int, ...], encoder: nn.Module | None) -> TwoSpaces:
    """The model that a run with these settings starts from."""
    with seeded(config.seed):
        return build_model(config, shape, encoder)


def load_pretrained(model: TwoSpaces, config: SepCLRConfig) -> None:
    """Give both ResNets the weights of `config.pretrained`, if it names any."""
    for part in model.modules() if config.pretrained else ():
        if isinstance(part, ResNet18):
            part.load_pretrained(str(config.pretrained))
