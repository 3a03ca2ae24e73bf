"""The encoder that learns from pasted objects, and the components of features that it reads."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.psa.finding.slots import TOKEN_LENGTH
from unbraid.shared.encoders.components import (
    CLUSTER_THRESHOLDS,
    GENERAL,
    Prior,
    cluster,
    principal_axes,
    some_cells,
)

# How many components are fitted to the training photos. Two thirds come from the last block.
_OWN = 384
_HIDDEN = 256
_DROPOUT = 0.1


class Components(nn.Module):
    """Projects six kinds of features and the attention to what `PasteTokens` reads.

    The result has the prior's components, then the training photos' own principal components
    (half whitened), and then one channel of saliency.

    Attributes:
        prior: With one, `adapt` keeps it. Without, it fits one.
        channels: Of the result.
    """

    mean: Tensor
    general: Tensor
    first_deviation: Tensor
    own_mean: Tensor
    own: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.channels = GENERAL + _OWN + 1
        self.prior: Prior | None = None
        self.register_buffer("mean", torch.zeros(half))
        self.register_buffer("general", torch.randn(half, GENERAL) / half**0.5)
        self.register_buffer("first_deviation", torch.ones(()))
        self.register_buffer("own_mean", torch.zeros(2 * half))
        self.register_buffer("own", torch.zeros(2, half, _OWN * 2 // 3))

    def use(self, prior: Prior) -> None:
        """Take the general components from `prior`. An untrained head needs no others."""
        self.mean.copy_(prior.mean)
        self.general.copy_(prior.axes)
        self.first_deviation.copy_(prior.first_deviation)

    def adapt(self, features: Tensor) -> None:
        """Take the statistics from a sample `(B, C, h, w)`."""
        self.use(self.prior or Prior.fit(features, len(self.mean)))
        halves = some_cells(features)[:, :-1].chunk(2, 1)
        found = [principal_axes(half, self.own.shape[-1]) for half in halves]
        usual = torch.cat([deviation for _, _, deviation in found])[:_OWN].mean()
        self.own_mean.copy_(torch.cat([mean for mean, _, _ in found]))
        for own, (_, axes, deviation) in zip(self.own, found, strict=True):
            own.copy_(axes / (deviation.clamp_min(0.1 * usual) * usual).sqrt())

    def forward(self, features: Tensor) -> Tensor:
        """From `(B, C, h, w)` to `(B, channels, h, w)`."""
        with torch.autocast(features.device.type, enabled=False):
            cells = features.float().flatten(2).mT
            general, saliency = Prior(self.mean, self.general, self.first_deviation).apply(cells)
        first, second = (cells[..., :-1] - self.own_mean).chunk(2, -1)
        from_first = first @ self.own[0]
        from_second = second @ self.own[1, :, : _OWN - self.own.shape[-1]]
        joined = torch.cat(
            [general, from_first.float(), from_second.float(), saliency[..., None]], -1
        )
        return torch.as_tensor(joined.mT.unflatten(2, features.shape[2:]))


class PasteTokens(nn.Module):
    """Joins the general components with a learned head, and clusters them as `AffinityTokens` does.

    The head starts as the general components too. It learns from its own loss alone, so no
    gradient comes back through the tokens.

    Args:
        width: D, of the tokens: the head's, the frozen ones, and two coordinates of position.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.frozen = min((width - 2) // 2, GENERAL)
        learned = width - 2 - self.frozen
        self.dropout = nn.Dropout(_DROPOUT)
        self.linear = nn.Linear(_OWN, learned, bias=False)
        self.mlp = nn.Sequential(nn.Linear(_OWN, _HIDDEN), nn.GELU(), nn.Linear(_HIDDEN, learned))
        for parameter in (self.linear.weight, *self.mlp[-1].parameters()):
            nn.init.zeros_(parameter)

    def head(self, components: Tensor) -> Tensor:
        """From `(B, C, h, w)` to unit vectors `(B, h w, ·)`, which tell instances apart."""
        cells = components.flatten(2).mT
        own = self.dropout(cells[..., GENERAL:-1])
        change = (self.linear(own) + self.mlp(own)).float()
        start = functional.pad(cells[..., :GENERAL], (0, change.shape[-1] - GENERAL))
        return functional.normalize(start + change, dim=-1)

    @torch.no_grad()
    def forward(self, components: Tensor) -> Tensor:
        """From `(B, C, h, w)` to `(B, h, w, D)`."""
        frozen = functional.normalize(components[:, : self.frozen].flatten(2).mT, dim=-1)
        joined = torch.cat([self.head(components), frozen], -1)
        return TOKEN_LENGTH * cluster(joined, components.shape[2:], CLUSTER_THRESHOLDS)
