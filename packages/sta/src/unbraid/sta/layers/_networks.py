"""The networks that read and draw frames."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

_LARGEST_MAP = 16  # pixels a side, to which the motion encoder's convolutions bring a frame


class FrameEncoder(nn.Module):
    """(μ, log σ²) = MLP(x), for frames `(..., 3, size, size)`.

    Song et al. (2025), https://arxiv.org/abs/2410.05564.

    Args:
        latent: d, the size of z.
        width: Hidden units.
        size: The side of a frame.

    Examples:
        >>> FrameEncoder(8, 16, size=12)(torch.rand(2, 3, 12, 12))[0].shape
        torch.Size([2, 8])
    """

    def __init__(self, latent: int, width: int, size: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(3 * size**2, width)
        self.out = nn.Linear(width, 2 * latent)

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        """Both are `(..., d)`."""
        read: Tensor = self.out(nn.functional.silu(self.hidden(frames.flatten(-3))))
        return read.to(frames.dtype).chunk(2, -1)


class LayerDecoder(nn.Module):
    """Adds a few layers to a learned background. Each is one colour under a soft mask.

    Colour and shape are separate outputs, so a change of either needs no examples of the other.

        x̂ = background + Σ_l colour_l(z) sigmoid(mask_l(z))

    It is our small decoder for the model of Song et al. (2025),
    https://arxiv.org/abs/2410.05564.

    Args:
        latent: d, the size of z `(..., d)`.
        width: Hidden units.
        layers: How many layers are painted.
        size: The side of a frame.

    Examples:
        >>> LayerDecoder(8, 16, layers=2, size=12)(torch.randn(2, 8)).shape
        torch.Size([2, 3, 12, 12])
    """

    unit: Tensor
    still: Tensor

    def __init__(self, latent: int, width: int, layers: int, size: int) -> None:
        super().__init__()
        self.layers = layers
        self.hidden = nn.Sequential(
            nn.Linear(latent, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )
        self.masks = nn.Linear(width, layers * size**2)
        self.colours = nn.Linear(width, 3 * layers)
        self.background = nn.Parameter(torch.zeros(3, size, size))
        self.register_buffer("unit", torch.ones(()))
        self.register_buffer("still", torch.zeros(3, size, size))
        with torch.no_grad():
            self.masks.bias.sub_(1.5)
            self.colours.weight.mul_(0.1)

    @torch.no_grad()
    def adapt(self, frames: Tensor, background: Tensor) -> None:
        """Start from `background`, with the colours by which `frames` differ from it."""
        still = self.still.copy_(background)
        changes = (frames - still).movedim(1, -1).flatten(0, -2)
        sizes = changes.square().mean(1)
        self.unit.copy_((sizes.square().sum() / sizes.sum().clamp_min(1e-8)).sqrt().clamp_min(0.01))
        typical = changes[(sizes > self.unit**2 / 4) | (sizes == sizes.max())]
        groups = typical[typical.sum(1).argsort()].tensor_split(self.layers)
        colours = torch.stack([group.mean(0) for group in groups], 1).nan_to_num()
        self.colours.bias.copy_(colours.flatten() / self.unit)

    @torch.no_grad()
    def fade(self, background: Tensor) -> None:
        """Start by drawing hardly more than `background`, to correct another decoder."""
        self.still.copy_(background)
        self.colours.bias.mul_(0.05)
        self.colours.weight.mul_(0.5)

    def forward(self, z: Tensor) -> Tensor:
        """From `(..., d)` to `(..., 3, size, size)`, about 0..1."""
        hidden = self.hidden(z.flatten(0, -2))
        masks = self.masks(hidden).sigmoid().view(len(hidden), self.layers, -1)
        colours = (self.unit * self.colours(hidden)).view(-1, 3, self.layers)
        background = (self.still + 0.1 * self.unit * self.background).flatten(1)
        if self.layers == 1:  # the same sum, but far quicker on a CPU
            frames = torch.addcmul(background, colours, masks)
        else:
            frames = torch.baddbmm(background, colours, masks)
        return frames.view(*z.shape[:-1], *self.background.shape)


class ConvDecoder(nn.Module):
    """x̂ = background + conv(W z): a linear map to a coarse grid, then transposed convolutions.

    Song et al. (2025), https://arxiv.org/abs/2410.05564.

    Args:
        latent: d, the size of z `(..., d)`.
        channels: Of that grid.
        size: The side of a frame.

    Examples:
        >>> ConvDecoder(8, 16, size=12)(torch.randn(2, 8)).shape
        torch.Size([2, 3, 12, 12])
    """

    def __init__(self, latent: int, channels: int, size: int) -> None:
        super().__init__()
        doublings = max(int(math.log2(size / 4)), 1)
        self.size = size
        grid = -(-size // 2**doublings)
        self.layers = nn.Sequential(
            nn.Linear(latent, channels * grid**2), nn.Unflatten(1, (channels, grid, grid))
        )
        for _ in range(doublings):
            fewer = max(channels // 2, 16)
            self.layers.extend([nn.SiLU(), nn.ConvTranspose2d(channels, fewer, 4, 2, 1)])
            channels = fewer
        self.out = nn.Conv2d(channels, 3, 3, padding=1)
        self.background = nn.Parameter(torch.zeros(3, size, size))

    @torch.no_grad()
    def adapt(self, frames: Tensor, background: Tensor) -> None:
        """Start from the mean of `frames`."""
        self.background.copy_(frames.mean(0))

    @torch.no_grad()
    def fade(self, background: Tensor) -> None:
        """Start by drawing hardly more than `background`, to correct another decoder."""
        self.background.copy_(background)
        for parameter in self.out.parameters():
            parameter.mul_(0.05)

    def forward(self, z: Tensor) -> Tensor:
        """From `(..., d)` to `(..., 3, size, size)`, about 0..1."""
        grid = self.layers[:2](z.flatten(0, -2))
        grid = grid.contiguous(memory_format=torch.channels_last)  # quicker with few channels
        drawn = self.out(nn.functional.silu(self.layers[2:](grid)))
        frames: Tensor = drawn[..., : self.size, : self.size] + self.background
        return frames.reshape(*z.shape[:-1], *self.background.shape)


class MotionEncoder(nn.Module):
    """Reads each field's speed, the spread of that, and its spike's logit from a pair of frames.

    Frames are embedded once each. A pair is then its sum, its difference and their product, since
    the same motion changes different pictures differently. It runs in full precision, under
    autocast too: the differences are small.

        q(y_t, a_t | x_t-1, x_t) = MLP(e_t + e_t-1, e_t - e_t-1, their product)

    Song et al. (2025), https://arxiv.org/abs/2410.05564.

    Args:
        size: The side of a frame.
        width: Hidden units.
        fields: K.
        separate_spikes: Give ∇u and r a logit each.

    Examples:
        >>> MotionEncoder(12, 16, fields=3)(torch.rand(2, 5, 3, 12, 12)).shape
        torch.Size([2, 4, 9])
    """

    def __init__(self, size: int, width: int, fields: int, separate_spikes: bool = False) -> None:
        super().__init__()
        stages: list[nn.Module] = []
        channels = 3
        while not stages or size > _LARGEST_MAP:
            wider = max(2 * channels, 8)
            stages += [nn.Conv2d(channels, wider, 4, 2, 1), nn.ReLU(inplace=True)]
            channels = wider
            size = size // 2
        self.maps = nn.Sequential(*stages)
        self.embed = nn.Linear(channels * size**2, width)
        self.sums = nn.BatchNorm1d(width)
        self.differences = nn.BatchNorm1d(width)
        self.mix = nn.Sequential(
            *(nn.Linear(3 * width, width), nn.BatchNorm1d(width), nn.SiLU()),
            *(nn.Linear(width, width // 2), nn.BatchNorm1d(width // 2), nn.SiLU()),
        )
        outputs = 4 if separate_spikes else 3  # the speed, its spread, and one logit or two
        self.out = nn.Linear(width // 2, outputs * fields)
        with torch.no_grad():  # it starts by saying little of speeds
            self.out.bias.zero_()
            self.out.weight.view(fields, -1, width // 2)[:, :2] *= 0.05

    def forward(self, frames: Tensor) -> Tensor:
        """From `(B, T + 1, 3, size, size)` to `(B, T, 3 K or 4 K)`."""
        with torch.autocast(frames.device.type, enabled=False):
            pictures = frames.flatten(0, 1).to(
                self.out.weight.dtype, memory_format=torch.channels_last
            )
            codes = self.embed(self.maps(pictures).movedim(1, -1).flatten(1))
            codes = codes.unflatten(0, frames.shape[:2])
            sums = self.sums((codes[:, 1:] + codes[:, :-1]).flatten(0, 1))
            differences = self.differences(codes.diff(dim=1).flatten(0, 1))
            mixed = self.mix(torch.cat([sums, differences, sums.roll(1, 1) * differences], 1))
            result: Tensor = self.out(mixed).unflatten(0, (len(frames), -1))
            return result

    @contextmanager
    def frozen_statistics(self) -> Iterator[None]:
        """Keep the batches of this block out of the running statistics that inference uses."""
        kinds = (nn.BatchNorm1d, nn.SyncBatchNorm)
        norms = {m: m.momentum for m in self.modules() if isinstance(m, kinds)}
        try:
            for norm in norms:
                norm.momentum = 0.0
            yield
        finally:
            for norm, momentum in norms.items():
                norm.momentum = momentum
