"""Settings of the additive decoder and its joint twin."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Le, MinLen

from unbraid.shared.config import (
    Count,
    NonNegative,
    Settings,
)


@dataclass(frozen=True, kw_only=True)
class BlockSettings(Settings):
    """The blocks of latents, and how their autoencoder is trained."""

    blocks: Annotated[tuple[Count, ...], MinLen(1)] = (2, 2)
    """The size of each block of latents, which the additive and joint decoders have for slots."""
    networks: Literal["mlp", "conv"] = "mlp"
    """Their encoder and decoder. conv suits images of more than 32 px."""
    restarts: Annotated[int, Ge(1), Le(64)] = 1
    """How many of them start. Those with the worst held-out error drop out, until one is left."""
    latent_noise: NonNegative = 0.1
    """The noise on the standardised latents at the start. It fades to a tenth."""
    blur: NonNegative = 0.4
    """The blur on the error of those decoders at the start, as a share of the side. It fades."""
    encoder_blur: NonNegative = 0.08
    """The blur on what their encoder sees, as a share of the side. It stays."""
    fade_steps: Count = 2400
    """Steps over which that noise and blur fade. A blur takes at most 75% of --steps."""
    recombine_weight: NonNegative = 0.1
    """After that, of the loss that has the encoder read back new combinations of blocks."""
