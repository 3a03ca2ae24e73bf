"""The linear version of the model, which least squares can fit in seconds.

Footage rarely has enough frames to teach a network how the scene looks and moves. But turning,
sliding and recolouring a picture are linear in its pixels, and so nearly linear in its principal
components, even in poses that were never seen.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.sta.layers._vae import MOST_SPEED

LEAST_SPEED = 0.3  # of the usual; a slower step is taken for noise

_WHITENING = 0.85  # 1 would give fine detail the same say as the largest components
_SWEEPS, _ROUNDS, _RESTARTS = 4, 30, 8
_RIDGE, _SWITCH_COST = 0.03, 0.3
_PURE_RIDGE, _PURITY, _USE_COST = 0.003, 0.1, 0.1


class Components(NamedTuple):
    """z = (x - mean) @ `inward`, and x - mean ≈ z @ `outward`. z has unit variance on average."""

    inward: Tensor
    outward: Tensor


def principal_components(centred: Tensor, count: int, whitening: float = _WHITENING) -> Components:
    """Of rows `(N, pixels)`. Components that the data lacks are zero."""
    _, sizes, directions = torch.svd_lowrank(centred, min(count + 16, *centred.shape))
    sizes = sizes[:count] / len(centred) ** 0.5
    scale = sizes.clamp_min(0.01 * sizes[0] + 1e-6) ** whitening
    scale *= (sizes / scale).square().mean().sqrt().clamp_min(1e-3)
    directions, missing = directions[:, :count], count - len(sizes)
    inward, outward = (
        functional.pad(m, (0, missing)) for m in (directions / scale, directions * scale)
    )
    return Components(inward, outward.T)


def project(steps: Tensor, velocities: Tensor, signed: bool = False) -> Tensor:
    """The g `(..., K)`, ≥ 0 unless `signed`, whose Σ_k g_k v_k is nearest `steps` `(..., d)`."""
    gram, wanted = velocities @ velocities.mT, (velocities @ steps[..., None])[..., 0]
    found = torch.zeros_like(wanted)
    squares = gram.diagonal(dim1=-2, dim2=-1).clamp_min(1e-9)
    fields = zip(
        found.unbind(-1), wanted.unbind(-1), gram.unbind(-2), squares.unbind(-1), strict=True
    )
    for speed, goal, row, square in [*fields] * _SWEEPS:
        speed.addcdiv_(goal - (row * found).sum(-1), square).clamp_(
            -MOST_SPEED * signed, MOST_SPEED
        )
    return found


class _Paths:
    """The steps of `paths` `(B, T + 1, d)`, and the least squares that fits fields to them."""

    def __init__(self, paths: Tensor, ridge: float) -> None:
        self.places = functional.pad(paths[:, :-1], (0, 1), value=1)
        self.steps, self.ridge = paths.diff(dim=1), ridge
        self.sizes = sizes = self.steps.square().sum(-1)
        self.weights = 1 / (sizes + sizes.mean() / 2 + 1e-12)  # or the fastest motion takes all

    def solve(self, moves: Tensor, trust: Tensor | float = 1.0) -> Tensor:
        design = (moves[..., None] * self.places[:, :, None]).flatten(2).flatten(0, 1)
        weighted = design.T * (self.weights * trust).flatten()
        gram = weighted @ design
        gram.diagonal().add_(self.ridge * gram.diagonal().mean() + 1e-9)
        solved: Tensor = torch.linalg.solve(gram, weighted @ self.steps.flatten(0, 1))
        return solved.view(moves.shape[-1], self.places.shape[-1], -1)

    def velocities(self, fields: Tensor) -> Tensor:
        return torch.einsum("btd,kde->btke", self.places, fields)

    def error(self, moves: Tensor, velocities: Tensor) -> Tensor:
        left = (self.steps - (moves[..., None] * velocities).sum(2)).square().sum(-1)
        return (left * self.weights).sum() / (self.sizes * self.weights).sum().clamp_min(1e-12)


def affine_fields(
    paths: Tensor,
    count: int,
    spikes: Tensor | None = None,
    signed: bool = False,
    pure: bool = False,
) -> Tensor:
    """W `(K, d + 1, d)`, such that the steps of `paths` `(B, T + 1, d)` are Σ_k g_k [z, 1] W_k.

    Without `spikes`, g and W are fitted by turns from several random starts, and the best wins.
    `pure` suits codes in which each motion is almost exactly linear.
    """
    data = _Paths(paths, _PURE_RIDGE if pure else _RIDGE)
    if spikes is not None:
        return data.solve(spikes)
    attempt, restarts = (_fit_alone, 3 * _RESTARTS) if pure else (_fit_together, _RESTARTS)
    return min((attempt(data, count, signed) for _ in range(restarts)), key=lambda fit: fit[0])[1]


def _fit_together(data: _Paths, count: int, signed: bool) -> tuple[float, Tensor]:
    """Fields, and their error with a cost for each switch."""
    alone, sizes = torch.eye(count, device=data.sizes.device), data.sizes
    moves = alone[torch.randint(count, (len(sizes), 1))] * (sizes > sizes.mean() / 50)[..., None]
    for done in range(_ROUNDS):
        velocities = data.velocities(data.solve(moves))
        moves = project(data.steps, velocities, signed)
        moves *= moves.abs() > LEAST_SPEED
        if done < _ROUNDS // 3:  # one field to a clip at first, so that they come apart
            strength = moves**2 * velocities.square().sum(-1) * data.weights[..., None]
            moves *= alone[strength.sum(1, True).argmax(-1)]
        error, on = data.error(moves, velocities), (moves != 0).to(moves.dtype)
        moves /= (moves.abs().sum((0, 1)) / on.sum((0, 1)).clamp_min(1)).clamp_min(0.1)
    switches = on.diff(dim=1).abs().sum() / sizes.numel()
    return float(error + _SWITCH_COST * switches), data.solve(moves)


def _fit_alone(data: _Paths, count: int, signed: bool) -> tuple[float, Tensor]:
    """Fields fitted to the steps that each explains alone; and their error, with a cost for use.

    Fitted to every step, a field would keep a little of each motion that it ever joins.
    """
    steps, sizes, alone = data.steps, data.sizes, torch.eye(count, device=data.sizes.device)
    looks, moving = functional.normalize(steps.abs(), dim=-1), sizes > sizes.mean() / 10
    unlike, likeness = torch.ones_like(sizes), []
    for _ in range(count):  # each starts from the steps that change what one random step changes
        pick = torch.multinomial((moving * unlike**2).flatten() + 1e-9, 1)[0]
        likeness.append(looks @ looks.flatten(0, 1)[pick])
        unlike = torch.minimum(unlike, 1 - likeness[-1])
    moves, trust = alone[torch.stack(likeness).argmax(0)] * moving[..., None], 1 + 0 * sizes
    if signed:
        moves *= steps.gather(-1, steps.abs().argmax(-1, keepdim=True)).sign()
    for _ in range(_ROUNDS // 2):
        velocities = data.velocities(fields := data.solve(moves, trust))
        speeds = (velocities @ steps[..., None])[..., 0] / velocities.square().sum(-1).clamp_min(
            1e-12
        )
        speeds = speeds.clamp(-MOST_SPEED * signed, MOST_SPEED)
        missed = (steps[:, :, None] - speeds[..., None] * velocities).square().sum(-1)
        least, owner = (missed / sizes[..., None].clamp_min(1e-12)).min(-1)
        on, trust = alone[owner] * (speeds.abs() > LEAST_SPEED), (1 + least / _PURITY) ** -2
        shares = on * trust[..., None]
        usual = (speeds.abs() * shares).sum((0, 1)) / shares.sum((0, 1)).clamp_min(1e-6)
        moves = on * speeds / usual.clamp_min(0.1)
    moves = project(steps, velocities, signed)
    use = (moves.abs() > LEAST_SPEED).sum(-1).float().mean()
    return float(data.error(moves, velocities) + _USE_COST * use), fields


def spikes_under(fields: Tensor, paths: Tensor, signed: bool) -> Tensor:
    """When affine `fields` are on in `paths` `(B, T + 1, d)`: boolean `(B, T, K)`."""
    velocities = _Paths(paths, 0).velocities(fields)
    return project(paths.diff(dim=1), velocities, signed).abs() > LEAST_SPEED
