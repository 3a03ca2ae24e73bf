"""The linear version of the model, which least squares can fit in seconds.

Footage rarely has enough frames to teach a network how the scene looks and moves. But turning,
sliding and recolouring a picture are linear in its pixels, and so nearly linear in its principal
components, even in poses that were never seen.
"""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.sta.layers._vae import MOST_SPEED

LEAST_SPEED = 0.3  # of the usual; a slower step is taken for noise

_WHITENING = 0.85  # 1 would give fine detail the same say as the largest components
_SWEEPS = 4  # of coordinate descent, which is enough for a few fields
_ROUNDS = 30  # of alternating least squares
_RESTARTS = 8

# For fields that are fitted together.
_RIDGE = 0.03  # of the Gram matrix's mean diagonal
_SWITCH_COST = 0.3  # true motions last, so of two equal fits the steadier one wins

# For fields that are fitted to the steps that each explains alone.
_PURE_RIDGE = 0.003
_PURITY = 0.1  # a step of which a field leaves this share unexplained counts a quarter
_USE_COST = 0.1  # for each field that is on in an average step


class Components(NamedTuple):
    """z = (x - mean) @ `inward`, and x - mean ≈ z @ `outward`. z has unit variance on average."""

    inward: Tensor
    outward: Tensor


def principal_components(centred: Tensor, count: int, whitening: float = _WHITENING) -> Components:
    """The first `count` components of rows `(N, pixels)`. Those that the data lacks are zero."""
    _, sizes, directions = torch.svd_lowrank(centred, min(count + 16, *centred.shape))
    sizes = sizes[:count] / len(centred) ** 0.5
    scale = sizes.clamp_min(0.01 * sizes[0] + 1e-6) ** whitening
    scale *= (sizes / scale).square().mean().sqrt().clamp_min(1e-3)
    directions = directions[:, :count]
    padding = (0, count - len(sizes))
    return Components(
        inward=functional.pad(directions / scale, padding),
        outward=functional.pad(directions * scale, padding).T,
    )


def project(steps: Tensor, velocities: Tensor, signed: bool = False) -> Tensor:
    """Find the speeds g whose Σ_k g_k v_k is nearest each step, by coordinate descent.

    Args:
        steps: `(..., d)`.
        velocities: v, `(..., K, d)`.
        signed: Let a speed be negative.

    Returns:
        g, `(..., K)`.
    """
    # With the fields first, each update works on contiguous rows.
    gram = (velocities @ velocities.mT).movedim((-2, -1), (0, 1)).contiguous()
    wanted = (velocities * steps[..., None, :]).sum(-1).movedim(-1, 0).contiguous()
    squares = gram.diagonal().movedim(-1, 0).clamp_min(1e-9)
    slowest = -MOST_SPEED if signed else 0.0
    speeds = torch.zeros_like(wanted)
    for _ in range(_SWEEPS):
        for speed, goal, row, square in zip(speeds, wanted, gram, squares, strict=True):
            speed.addcdiv_(goal - (row * speeds).sum(0), square).clamp_(slowest, MOST_SPEED)
    return speeds.movedim(0, -1).contiguous()


class _Paths:
    """The steps of `paths` `(B, T + 1, d)`, and the least squares that fits fields to them."""

    def __init__(self, paths: Tensor, ridge: float) -> None:
        self.places = functional.pad(paths[:, :-1], (0, 1), value=1)
        self.steps = paths.diff(dim=1)
        self.ridge = ridge
        self.sizes = self.steps.square().sum(-1)
        # Each step counts about alike, or the fastest motion would take every field.
        self.weights = 1 / (self.sizes + self.sizes.mean() / 2 + 1e-12)

    def solve(self, moves: Tensor, trust: Tensor | float = 1.0) -> Tensor:
        """W `(K, d + 1, d)` for given `moves` `(B, T, K)`, by ridge regression."""
        places = self.places.flatten(0, 1)
        steps = self.steps.flatten(0, 1)
        moves = moves.flatten(0, 1)
        weighted = moves * (self.weights * trust).reshape(-1, 1)
        count = moves.shape[1]
        size = places.shape[1]
        gram = places.new_empty(count, size, count, size)
        wanted = places.new_empty(count, size, steps.shape[1])
        # Most moves are 0, so each block is summed over the steps in which both its fields are on.
        for one, other in itertools.combinations_with_replacement(range(count), 2):
            products = weighted[:, one] * moves[:, other]
            rows = products.nonzero()[:, 0]
            active = places.index_select(0, rows)
            block = (active.T * products[rows]) @ active
            gram[one, :, other] = block
            gram[other, :, one] = block
            if one == other:
                wanted[one] = (active.T * weighted[rows, one]) @ steps.index_select(0, rows)
        gram = gram.view(count * size, -1)
        gram.diagonal().add_(self.ridge * gram.diagonal().mean() + 1e-9)
        solved: Tensor = torch.linalg.solve(gram, wanted.flatten(0, 1))
        return solved.view(count, size, -1)

    def velocities(self, fields: Tensor) -> Tensor:
        """Each field at the start of each step, `(B, T, K, d)`."""
        return torch.einsum("btd,kde->btke", self.places, fields)

    def error(self, moves: Tensor, velocities: Tensor) -> Tensor:
        """The weighted share of the steps' squared size that `moves` leave unexplained."""
        left = (self.steps - (moves[..., None] * velocities).sum(2)).square().sum(-1)
        return (left * self.weights).sum() / (self.sizes * self.weights).sum().clamp_min(1e-12)


class _Attempt(NamedTuple):
    cost: float
    fields: Tensor


def affine_fields(
    paths: Tensor,
    count: int,
    spikes: Tensor | None = None,
    signed: bool = False,
    pure: bool = False,
) -> Tensor:
    """Fit fields W, such that the steps of some paths are Σ_k g_k [z, 1] W_k.

    Args:
        paths: z, `(B, T + 1, d)`.
        count: K.
        spikes: g, `(B, T, K)`. By default g and W are fitted by turns from several random starts.
        signed: Let each field run both ways.
        pure: Each motion is almost exactly linear in this code.

    Returns:
        W, `(K, d + 1, d)`.
    """
    data = _Paths(paths, _PURE_RIDGE if pure else _RIDGE)
    if spikes is not None:
        return data.solve(spikes)
    if pure:
        attempts = [_fit_alone(data, count, signed) for _ in range(3 * _RESTARTS)]
    else:
        attempts = [_fit_together(data, count, signed) for _ in range(_RESTARTS)]
    return min(attempts, key=lambda attempt: attempt.cost).fields


def _fit_together(data: _Paths, count: int, signed: bool) -> _Attempt:
    """Alternating least squares, from a random field for each clip."""
    one_hot = torch.eye(count, device=data.sizes.device)
    moving = data.sizes > data.sizes.mean() / 50
    moves = one_hot[torch.randint(count, (len(moving), 1))] * moving[..., None]
    for done in range(_ROUNDS):
        velocities = data.velocities(data.solve(moves))
        found = project(data.steps, velocities, signed)
        found *= found.abs() > LEAST_SPEED
        if done < _ROUNDS // 3:  # one field to a clip at first, so that the fields come apart
            strength = found**2 * velocities.square().sum(-1) * data.weights[..., None]
            found *= one_hot[strength.sum(1, True).argmax(-1)]
        on = (found != 0).to(found.dtype)
        usual = found.abs().sum((0, 1)) / on.sum((0, 1)).clamp_min(1)
        moves = found / usual.clamp_min(0.1)
    switches = on.diff(dim=1).abs().sum() / moving.numel()
    cost = data.error(found, velocities) + _SWITCH_COST * switches
    return _Attempt(float(cost), data.solve(moves))


def _fit_alone(data: _Paths, count: int, signed: bool) -> _Attempt:
    """Fit each field to the steps that it explains alone, or it would keep a little of the rest."""
    steps = data.steps
    one_hot = torch.eye(count, device=steps.device)
    slowest = -MOST_SPEED if signed else 0.0
    moves = _first_moves(data, count, signed)
    trust = torch.ones_like(data.sizes)
    for _ in range(_ROUNDS // 2):
        fields = data.solve(moves, trust)
        velocities = data.velocities(fields)
        along = (velocities @ steps[..., None])[..., 0]
        speeds = (along / velocities.square().sum(-1).clamp_min(1e-12)).clamp(slowest, MOST_SPEED)
        missed = (steps[:, :, None] - speeds[..., None] * velocities).square().sum(-1)
        unexplained, owner = (missed / data.sizes[..., None].clamp_min(1e-12)).min(-1)
        on = one_hot[owner] * (speeds.abs() > LEAST_SPEED)
        trust = (1 + unexplained / _PURITY) ** -2
        shares = on * trust[..., None]
        usual = (speeds.abs() * shares).sum((0, 1)) / shares.sum((0, 1)).clamp_min(1e-6)
        moves = on * speeds / usual.clamp_min(0.1)
    moves = project(steps, velocities, signed)
    use = (moves.abs() > LEAST_SPEED).sum(-1).float().mean()
    return _Attempt(float(data.error(moves, velocities) + _USE_COST * use), fields)


def _first_moves(data: _Paths, count: int, signed: bool) -> Tensor:
    """Seed the fields as k-means++ does, by which coordinates a step changes. `(B, T, K)`."""
    profiles = functional.normalize(data.steps.abs(), dim=-1)
    moving = data.sizes > data.sizes.mean() / 10
    distance = torch.ones_like(data.sizes)
    similarities = []
    for _ in range(count):
        seed = torch.multinomial((moving * distance**2).flatten() + 1e-9, 1)[0]
        similarities.append(profiles @ profiles.flatten(0, 1)[seed])
        distance = torch.minimum(distance, 1 - similarities[-1])
    nearest = torch.stack(similarities).argmax(0)
    moves = functional.one_hot(nearest, count).to(profiles.dtype) * moving[..., None]
    if signed:
        moves *= data.steps.gather(-1, data.steps.abs().argmax(-1, keepdim=True)).sign()
    return moves


def spikes_under(fields: Tensor, paths: Tensor, signed: bool) -> Tensor:
    """When affine `fields` are on in `paths` `(B, T + 1, d)`: boolean `(B, T, K)`."""
    data = _Paths(paths, 0)
    return project(data.steps, data.velocities(fields), signed).abs() > LEAST_SPEED
