"""The linear version of the model, which least squares can fit in seconds.

Footage rarely has enough frames to teach a network how the scene looks and moves. But turning,
sliding and recolouring a picture are linear in its pixels, and so nearly linear in its principal
components, even in poses that were never seen.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

LEAST_SPEED, MOST_SPEED = 0.3, 2.5

_WHITENING = 0.85  # 1 would give fine detail the same say as the largest components
_SWEEPS, _ROUNDS, _RESTARTS = 4, 30, 8
_RIDGE, _SWITCH_COST = 0.03, 0.3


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
    for k in [*range(wanted.shape[-1])] * _SWEEPS:
        missing = wanted[..., k] - (gram[..., k, :] * found).sum(-1)
        found[..., k] += missing / gram[..., k, k].clamp_min(1e-9)
        found[..., k].clamp_(-MOST_SPEED * signed, MOST_SPEED)
    return found


def affine_fields(
    paths: Tensor, count: int, spikes: Tensor | None = None, signed: bool = False
) -> Tensor:
    """W `(K, d + 1, d)`, such that the steps of `paths` `(B, T + 1, d)` are Σ_k g_k [z, 1] W_k.

    Without `spikes`, g and W are fitted by turns from several random starts. The start that
    leaves the least error with the fewest switches wins.
    """
    places, steps = functional.pad(paths[:, :-1], (0, 1), value=1), paths.diff(dim=1)
    sizes = steps.square().sum(-1)
    weights = 1 / (sizes + sizes.mean() / 2 + 1e-12)  # or the fastest motion would take every field

    def solve(moves: Tensor) -> Tensor:
        design = (moves[..., None] * places[:, :, None]).flatten(2).flatten(0, 1)
        weighted = design.T * weights.flatten()
        gram = weighted @ design
        gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-9)
        solved: Tensor = torch.linalg.solve(gram, weighted @ steps.flatten(0, 1))
        return solved.view(count, places.shape[-1], -1)

    def attempt() -> tuple[float, Tensor]:
        alone = torch.eye(count, device=paths.device)
        moves = (
            alone[torch.randint(count, (len(paths), 1))] * (sizes > sizes.mean() / 50)[..., None]
        )
        for done in range(_ROUNDS):
            fields = solve(moves)
            velocities = torch.einsum("btd,kde->btke", places, fields)
            moves = project(steps, velocities, signed)
            moves *= moves.abs() > LEAST_SPEED
            if done < _ROUNDS // 3:  # one field to a clip at first, so that they come apart
                strength = (moves**2 * velocities.square().sum(-1) * weights[..., None]).sum(
                    1, True
                )
                moves *= alone[strength.argmax(-1)]
            left = (steps - (moves[..., None] * velocities).sum(2)).square().sum(-1)
            on = (moves != 0).to(moves.dtype)
            moves /= (moves.abs().sum((0, 1)) / on.sum((0, 1)).clamp_min(1)).clamp_min(0.1)
        error = (left * weights).sum() / (sizes * weights).sum().clamp_min(1e-12)
        return float(error + _SWITCH_COST * on.diff(dim=1).abs().sum() / sizes.numel()), moves

    if spikes is not None:
        return solve(spikes)
    return solve(min((attempt() for _ in range(_RESTARTS)), key=lambda result: result[0])[1])


def refitted_spikes(paths: Tensor, count: int, signed: bool) -> Tensor:
    """When new affine fields are on in `paths` `(B, T + 1, d)`: boolean `(B, T, K)`."""
    fields = affine_fields(paths, count, signed=signed)
    velocities = torch.einsum(
        "btd,kde->btke", functional.pad(paths[:, :-1], (0, 1), value=1), fields
    )
    return project(paths.diff(dim=1), velocities, signed).abs() > LEAST_SPEED
