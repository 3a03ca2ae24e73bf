"""A slot encoder whose masks do not depend on the decoder."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.coda.layers._slots import Encoded
from unbraid.shared.encoders.components import CLUSTER_THRESHOLDS, GENERAL, Prior, cluster
from unbraid.shared.encoders.layers import grid_positions

_ROUNDS = 5  # of soft k-means
_SHARPNESS = 30.0  # multiplies the squared distances in its softmax


class GroupedEncoder(nn.Module):
    """Soft k-means on frozen tokens gives the masks. An MLP makes a slot of what lies under each.

    Args:
        channels: Of a backbone's queries, keys and tokens, with one more of attention.
        hidden: Units of the MLP.
        out_width: C, the width of the U-Net's condition.
    """

    mean: Tensor
    axes: Tensor
    first_deviation: Tensor

    def __init__(self, channels: int, hidden: int, out_width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels - 1))
        self.register_buffer("axes", torch.randn(channels - 1, GENERAL) / channels**0.5)
        self.register_buffer("first_deviation", torch.ones(()))
        self.norm = nn.LayerNorm(channels - 1)
        self.mlp = nn.Sequential(
            nn.Linear(channels + 3, hidden), nn.ReLU(inplace=True), nn.Linear(hidden, out_width)
        )

    def use(self, prior: Prior) -> None:
        """Take the components from `prior`."""
        for buffer, value in zip((self.mean, self.axes, self.first_deviation), prior, strict=True):
            buffer.copy_(value)

    @torch.no_grad()
    def tokens(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From `(B, C, h, w)` to tokens `(B, h, w, D)`, their components, and a saliency."""
        with torch.autocast(inputs.device.type, enabled=False):
            prior = Prior(self.mean, self.axes, self.first_deviation)
            general, saliency = prior.apply(inputs.float().flatten(2).mT)
            return cluster(general, inputs.shape[2:], CLUSTER_THRESHOLDS), general, saliency

    def forward(self, inputs: Tensor, noise: Tensor) -> Encoded:
        """Find the slots of a batch.

        Args:
            inputs: Features, `(B, channels, h, w)`.
            noise: `(B, K, ·)`. It picks the token that the first slot starts from.

        Returns:
            `slots` `(B, K, C)`, and their `masks` `(B, K, h, w)`.
        """
        with torch.autocast(inputs.device.type, enabled=False):
            masks = _clusters(self.tokens(inputs)[0].flatten(1, 2), noise)
        weights = functional.normalize(masks, 1, -1)
        places = grid_positions(inputs.shape[2:], inputs.device)
        centres = weights @ places
        spreads = (weights @ places.square() - centres.square()).clamp_min(1e-6).sqrt()
        content = self.norm(weights @ inputs[:, :-1].flatten(2).mT - self.mean)
        slots = self.mlp(torch.cat([content, 4 * centres, 8 * spreads], -1))
        return Encoded(slots, masks.unflatten(2, inputs.shape[2:]))


def _clusters(tokens: Tensor, noise: Tensor) -> Tensor:
    """`(B, K, N)` from `(B, N, D)`. Each centre starts at the token furthest from the others."""
    count = tokens.shape[1]
    uniform = torch.special.ndtr(noise[:, 0, 0])
    pick = (uniform * count).long().clamp_max(count - 1)
    starts = []
    nearest = torch.full(tokens.shape[:2], torch.inf, device=tokens.device)
    for _ in range(noise.shape[1]):
        starts.append(tokens.take_along_dim(pick[:, None, None], 1))
        nearest = torch.minimum(nearest, (tokens - starts[-1]).square().sum(-1))
        pick = nearest.argmax(1)
    centres = torch.cat(starts, 1)
    for _ in range(_ROUNDS):
        masks = (-_SHARPNESS * torch.cdist(centres, tokens).square()).softmax(1)
        centres = functional.normalize(masks, 1, -1) @ tokens
    return masks
