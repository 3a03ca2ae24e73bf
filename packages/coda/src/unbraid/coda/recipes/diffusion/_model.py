"""The model that a run starts from."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unbraid.coda.config import CODAConfig
from unbraid.coda.layers import SlotDiffusion
from unbraid.coda.pretrained.pipeline import Decoder
from unbraid.coda.recipes.diffusion import _networks
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.training import seeded


@dataclass(frozen=True)
class Parts:
    """What a model needs beside its settings.

    Attributes:
        cache: Gives the encoder its inputs, through any frozen backbone.
        registers: `(R, C)`.
        device: Where it runs.
        decoder: The U-Net and the VAE, if they are loaded already.
    """

    cache: FeatureCache
    registers: Tensor
    device: torch.device
    decoder: Decoder | None = None


def build_model(config: CODAConfig, parts: Parts) -> SlotDiffusion:
    """The encoder and registers that a run with these settings starts from."""
    backbone = parts.cache.backbone
    if backbone is not None:
        backbone.grid(config.image_size, config.image_size)  # refuses a size that does not fit
    with seeded(config.seed):
        return _networks.build_model(config, backbone.width if backbone else None, parts.registers)
