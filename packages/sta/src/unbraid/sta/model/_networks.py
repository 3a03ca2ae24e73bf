"""The networks that read and draw frames."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

_LARGEST_MAP = 16


class FrameEncoder(nn.Module):
    """An MLP from frames `(..., 3, size, size)` to the mean and log variance of z."""

    def __init__(self, latent: int, width: int, size: int) -> None:
        super().__init__()
        self.hidden, self.out = nn.Linear(3 * size**2, width), nn.Linear(width, 2 * latent)

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        """Both are `(..., d)`."""
        read: Tensor = self.out(nn.functional.silu(self.hidden(frames.flatten(-3))))
        return read.to(frames.dtype).chunk(2, -1)


class LinearCodec(nn.Module):
    """An encoder and its inverse that are set once, from the data's principal components."""

    inward: Tensor
    outward: Tensor

    def __init__(self, latent: int, size: int) -> None:
        super().__init__()
        self.size, self.log_variance = size, nn.Parameter(torch.zeros(latent))
        self.register_buffer("inward", torch.zeros(3 * size**2, latent))
        self.register_buffer("outward", torch.zeros(latent, 3 * size**2))

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        """The mean and log variance of z, in full precision: steps between codes are small."""
        with torch.autocast(frames.device.type, enabled=False):
            mean = frames.flatten(-3) @ self.inward
        return mean, self.log_variance.expand_as(mean)

    def decode(self, z: Tensor) -> Tensor:
        """How the frame differs from the mean one."""
        return (z @ self.outward).view(*z.shape[:-1], 3, self.size, self.size)


class LayerDecoder(nn.Module):
    """Adds a few layers to a learned background. Each is one colour under a soft mask.

    Colour and shape are separate outputs, so a change of either needs no examples of the other.
    """

    unit: Tensor
    still: Tensor

    def __init__(self, latent: int, width: int, layers: int, size: int) -> None:
        super().__init__()
        self.layers = layers
        self.hidden = nn.Sequential(
            nn.Linear(latent, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )
        self.masks, self.colours = nn.Linear(width, layers * size**2), nn.Linear(width, 3 * layers)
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
    """A linear map to a coarse grid of `channels`, then transposed convolutions."""

    def __init__(self, latent: int, channels: int, size: int) -> None:
        super().__init__()
        doublings = max(int(math.log2(size / 4)), 1)
        self.size, grid = size, -(-size // 2**doublings)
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
        drawn = self.out(nn.functional.silu(self.layers(z.flatten(0, -2))))
        frames: Tensor = drawn[..., : self.size, : self.size] + self.background
        return frames.reshape(*z.shape[:-1], *self.background.shape)


class MotionEncoder(nn.Module):
    """Reads each pair of neighbouring frames, and gives `outputs` numbers for it.

    Frames are embedded once each. A pair is then its sum, its difference and their product, since
    the same motion changes different pictures differently. It runs in full precision, under
    autocast too: the differences are small.
    """

    def __init__(self, size: int, width: int, outputs: int) -> None:
        super().__init__()
        stages: list[nn.Module] = []
        channels = 3
        while not stages or size > _LARGEST_MAP:
            wider = max(2 * channels, 8)
            stages += [nn.Conv2d(channels, wider, 4, 2, 1), nn.ReLU(inplace=True)]
            channels, size = wider, size // 2
        self.maps, self.embed = nn.Sequential(*stages), nn.Linear(channels * size**2, width)
        self.sums, self.differences = nn.BatchNorm1d(width), nn.BatchNorm1d(width)
        self.mix = nn.Sequential(
            *(nn.Linear(3 * width, width), nn.BatchNorm1d(width), nn.SiLU()),
            *(nn.Linear(width, width // 2), nn.BatchNorm1d(width // 2), nn.SiLU()),
        )
        self.out = nn.Linear(width // 2, outputs)

    def forward(self, frames: Tensor) -> Tensor:
        """From `(B, T + 1, 3, size, size)` to `(B, T, outputs)`."""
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
