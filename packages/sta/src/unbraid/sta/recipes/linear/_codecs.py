"""Encoders in closed form, each with its inverse."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.sta.recipes.linear._fitting import principal_components

_OUTLINE = 0.3  # of the subject's greatest contrast
_WHITENING = 0.3  # a plain shape has few true components, and the rest is noise
_PARTS = 5  # x, y and the colour
# Smaller steps are noise. That of the place is in pixels, and those of the colour and of the shape
# are shares of their own size.
_LEAST_STEPS = (0.3, 0.025, 0.1)


class LinearCodec(nn.Module):
    """An encoder and its inverse that are set once, from the data's principal components."""

    inward: Tensor
    outward: Tensor

    def __init__(self, latent: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.log_variance = nn.Parameter(torch.zeros(latent))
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


class CentredCodec(LinearCodec):
    """z is x, y, a colour, and the principal components of the shape, moved to the middle.

    Travel is far from linear in a small subject's pixels, but it is linear in x and y. Fading and
    changing hue are linear in the colour, and turning and growing in the centred shape.
    """

    ground: Tensor
    usual: Tensor
    gains: Tensor
    unit: Tensor

    def __init__(self, latent: int, size: int) -> None:
        super().__init__(latent, size)
        self.inward = torch.zeros(size**2, latent - _PARTS)
        self.outward = torch.zeros(latent - _PARTS, size**2)
        self.register_buffer("ground", torch.zeros(3, size, size))
        self.register_buffer("usual", torch.zeros(_PARTS + size**2))
        self.register_buffer("gains", torch.ones(_PARTS))
        self.register_buffer("unit", torch.ones(()))

    def fit(self, clips: Tensor, ground: Tensor, unit: Tensor) -> None:
        """Set it from scaled `clips` and their `ground`. `unit` undoes their scaling."""
        self.ground.copy_(ground)
        self.unit.copy_(unit)
        described = self._describe(clips).unflatten(0, clips.shape[:2])
        self.usual.copy_(described.mean((0, 1)))
        parts = described.split([2, 3, self.size**2], -1)
        sizes = 2 / self.size, *(part.norm(dim=-1).mean() for part in parts[1:])
        # A brisk step of each part gets one length, unless that part hardly ever changes.
        steps = [
            part.diff(dim=1).norm(dim=-1).quantile(0.9).clamp_min(least * size + 1e-9)
            for part, least, size in zip(parts, _LEAST_STEPS, sizes, strict=True)
        ]
        plain, shapes = (described - self.usual).split([_PARTS, self.size**2], -1)
        some = shapes[:, :: shapes.shape[1] // 2].flatten(0, 1)
        inward, outward = principal_components(some, len(self.outward), _WHITENING)
        stretch = (
            steps[2] * (shapes @ inward).diff(dim=1).norm() / (shapes.diff(dim=1).norm() + 1e-9)
        )
        gains = 1 / torch.stack([steps[0]] * 2 + [steps[1]] * 3)
        stretch = stretch.clamp_min(1e-6)
        z = torch.cat([gains * plain, shapes @ inward / stretch], -1)
        scale = z.square().mean().sqrt().clamp_min(1e-6)
        self.gains.copy_(gains / scale)
        self.inward.copy_(inward / (stretch * scale))
        self.outward.copy_(outward * stretch * scale)

    def _describe(self, frames: Tensor) -> Tensor:
        """Each frame's place in -1..1, its colour, and its blurred shape: `(M, 5 + size²)`."""
        changes = (frames - self.ground).reshape(-1, 3, self.size, self.size)
        changes = functional.avg_pool2d(changes, 3, 1, 1)
        contrast = changes.square().sum(1).sqrt()
        weights = (contrast - _OUTLINE * contrast.amax((1, 2), keepdim=True)).relu() + 1e-12
        weights = weights / weights.sum((1, 2), keepdim=True)
        marks = (2 * torch.arange(self.size, device=frames.device) + 1) / self.size - 1
        places = torch.stack([weights.sum(1) @ marks, weights.sum(2) @ marks], 1)
        colours = (changes * weights[:, None]).sum((2, 3))
        shapes = contrast / colours.norm(dim=1).clamp_min(1e-3)[:, None, None]
        return torch.cat([places, colours, _shifted(shapes, places, "bicubic").flatten(1)], 1)

    def forward(self, frames: Tensor) -> tuple[Tensor, ...]:
        """The mean and log variance of z."""
        with torch.autocast(frames.device.type, enabled=False), torch.no_grad():
            plain, shapes = (self._describe(frames) - self.usual).split([_PARTS, self.size**2], 1)
            mean = torch.cat([self.gains * plain, shapes @ self.inward], 1)
        mean = mean.view(*frames.shape[:-3], -1)
        return mean, self.log_variance.expand_as(mean)

    def decode(self, z: Tensor) -> Tensor:
        """How the frame differs from the mean one."""
        with torch.autocast(z.device.type, enabled=False):
            flat = z.float().flatten(0, -2)
            described = torch.cat(
                [flat[:, :_PARTS] / self.gains, flat[:, _PARTS:] @ self.outward], 1
            )
            places, colours, shapes = (described + self.usual).split([2, 3, self.size**2], 1)
            moved = _shifted(shapes.view(-1, self.size, self.size), -places, "bilinear")
            frames = torch.addcmul(self.ground, colours[..., None, None], moved[:, None])
            return (self.unit * frames).view(*z.shape[:-1], 3, self.size, self.size)


def _shifted(pictures: Tensor, places: Tensor, mode: str) -> Tensor:
    """`(M, size, size)`, each with its one of `places` moved to the middle."""
    same = torch.eye(2, 3, device=places.device)[None]
    grid = functional.affine_grid(same, [1, 1, *pictures.shape[1:]], align_corners=False)
    grid = grid + places[:, None, None]
    return functional.grid_sample(pictures[:, None], grid, mode, align_corners=False)[:, 0]
