"""The papers' networks and losses in plain PyTorch, written as the papers describe them."""

import copy
import math

import torch
from baselines import field_values
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import resnet18

from unbraid.sta.layers import HelmholtzFields
from unbraid.sta.layers._fields import FieldValues


def _positions(side: int) -> Tensor:
    """The centre of each cell of a square grid, `(side², 2)` in -1..1."""
    line = torch.linspace(-1, 1, side)
    return torch.cartesian_prod(line, line)


class PlainPSA(nn.Module):
    """The networks of the preset `clevr`, with EM on a `(B, N, K, D)` tensor."""

    def __init__(self, slots: int = 7, width: int = 64, hidden: int = 32, rounds: int = 3) -> None:
        super().__init__()
        self.slots = slots
        self.rounds = rounds
        self.encoder = nn.Sequential()
        for inputs, stride in ((3, 1), (width, 2), (width, 1), (width, 1)):
            self.encoder.extend([nn.Conv2d(inputs, width, 3, stride, 1), nn.LeakyReLU()])
        self.token_place = nn.Linear(2, width)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.LeakyReLU(), nn.Linear(width, width))
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.embed = nn.Linear(width, hidden)
        self.slot_place = nn.Linear(2, hidden)
        self.decoder = nn.Sequential(nn.LeakyReLU())
        for _ in range(3):
            self.decoder.extend([nn.ConvTranspose2d(hidden, hidden, 3, 2, 1, 1), nn.LeakyReLU()])
        self.decoder.extend(
            [nn.Conv2d(hidden, hidden, 3, padding=1), nn.LeakyReLU(), nn.Conv2d(hidden, 4, 1)]
        )

    def forward(self, images: Tensor) -> Tensor:
        """The error with which `(B, 3, H, H)` is reconstructed."""
        features = self.encoder(images)
        places = self.token_place(_positions(features.shape[-1]).to(images))
        slots = self._fit_mixture(self.mlp(features.flatten(2).mT + places))

        side = images.shape[-1] // 8
        places = self.slot_place(_positions(side).to(images))
        tiled = self.embed(slots.flatten(0, 1))[:, None] + places
        painted = self.decoder(tiled.mT.unflatten(2, (side, side)).contiguous())
        colours, logits = painted.unflatten(0, slots.shape[:2]).split([3, 1], dim=2)
        return functional.mse_loss((colours * logits.softmax(1)).sum(1), images)

    def _fit_mixture(self, tokens: Tensor) -> Tensor:
        keys = self.key(tokens)[:, :, None]
        values = self.value(tokens)[:, :, None]
        mean = tokens.new_empty(len(tokens), self.slots, tokens.shape[-1]).normal_()
        var = torch.ones_like(mean)
        weight = tokens.new_full(mean.shape[:2], 1 / self.slots)
        for _ in range(self.rounds):
            offset = keys - self.query(mean)[:, None]
            energy = (offset.square() / var[:, None] + var.log()[:, None]).sum(-1) / 2
            attention = (weight.log()[:, None] - energy).softmax(-1) + 1e-8
            share = (attention / attention.sum(1, keepdim=True))[..., None]
            mean = (share * values).sum(1)
            var = (share * (values - mean[:, None]).square()).sum(1) + 0.1
            weight = attention.mean(1)
        return mean


def _branch(dimensions: int = 32) -> nn.Module:
    """A ResNet-18 with a 3 × 3 stem, and its projector."""
    encoder = resnet18(num_classes=dimensions)
    encoder.conv1 = nn.Conv2d(3, 64, 3, padding=1, bias=False)
    encoder.maxpool = nn.Identity()
    projector = [nn.Linear(dimensions, 128), nn.BatchNorm1d(128), nn.ReLU()]
    return nn.Sequential(encoder, *projector, nn.Linear(128, dimensions))


class PlainSepCLR(nn.Module):
    """The networks and the loss of the preset `digits-on-cifar`. The views come ready made."""

    def __init__(self) -> None:
        super().__init__()
        self.common = _branch()
        self.salient = _branch()

    def forward(self, views: Tensor) -> Tensor:
        """The loss of two views `(2, B, 3, H, W)`, of which the first B / 2 rows are controls."""
        controls = views.shape[1] // 2
        common = torch.stack([functional.normalize(self.common(view)) for view in views])
        salient = torch.stack([self.salient(view) for view in views])
        zeroed = torch.cat([0 * salient[:, :controls], salient[:, controls:]], dim=1)

        def alignment(codes: Tensor) -> Tensor:
            return (codes[0] - codes[1]).square().sum(1).mean()

        def uniformity(codes: Tensor) -> Tensor:
            logits = -torch.stack([torch.pdist(view) for view in codes]).square()
            return (logits.logsumexp(1) - math.log(logits.shape[1])).mean()

        joint = torch.cat([common, zeroed], dim=2)
        joint_entropy = (-torch.cdist(joint, joint).square()).logsumexp(2).mean()
        infoless = salient[:, :controls].square().sum(2).mean()
        common_loss = alignment(common) + 2 * uniformity(common)
        salient_loss = alignment(salient[:, controls:]) + 2 * uniformity(zeroed)
        return common_loss + 1000 * salient_loss + 1000 * infoless + 10 * joint_entropy


class _AutogradFields(HelmholtzFields):
    """The same fields, with every derivative taken by autograd."""

    def forward(self, z: Tensor, t: Tensor) -> FieldValues:
        points = z.shape[:-1]
        values = field_values(self, z.flatten(0, -2), t.to(z).expand(points).flatten())
        return FieldValues(*(value.unflatten(0, points) for value in values))


def with_autograd_fields(objective: nn.Module) -> nn.Module:
    """A copy of STA's objective whose divergences and PDE terms come from Jacobians."""
    plain = copy.deepcopy(objective)
    for module in plain.modules():
        if isinstance(module, HelmholtzFields):
            module.__class__ = _AutogradFields
    return plain
