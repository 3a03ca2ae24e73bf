"""Starting the slots on the tokens themselves, instead of on noise."""

import torch
from torch import Tensor

_CANDIDATES_PER_SLOT = 3
_SIZE_POWER = 0.25  # 1 is Ward's rule, which splits large objects; 0 spends slots on outliers


@torch.no_grad()
def start_from_tokens(tokens: Tensor, direction: Tensor, num_slots: int) -> Tensor:
    """Cut the tokens into many small groups, then merge the closest until `num_slots` are left.

    The groups grow around tokens that lie far from each other, so that a small object is not
    missed. Merging groups of sizes m and n costs ‖μ_m - μ_n‖² (mn / (m + n))^¼.

    Args:
        tokens: `(B, N, D)`.
        direction: `(B, D)`. The first group grows around the token furthest along it.
        num_slots: K.

    Returns:
        Weights `(B, K, N)`, whose product with the tokens is the mean of each group.
    """
    with torch.autocast(tokens.device.type, enabled=False):
        tokens = tokens - tokens.mean(1, keepdim=True)
        count = _CANDIDATES_PER_SLOT * num_slots
        nearest = _spread_groups(tokens, direction, count)
        members = (nearest[:, None] == torch.arange(count, device=tokens.device)[:, None]).to(
            tokens.dtype
        )
        merged = _merge(members @ tokens, members.sum(-1), num_slots) @ members + 1e-12
        return merged / merged.sum(-1, keepdim=True)


def _spread_groups(tokens: Tensor, direction: Tensor, count: int) -> Tensor:
    """Farthest-point sampling: the number of each token's nearest pick, `(B, N)`."""
    rows, norms = torch.arange(len(tokens), device=tokens.device), tokens.square().sum(-1)
    score = (direction[:, None] @ tokens.mT)[:, 0]
    least, nearest = torch.full_like(norms, torch.inf), torch.zeros_like(norms, dtype=torch.long)
    for number in range(count):
        pick = score.argmax(1)
        distance = (
            norms - 2 * (tokens[rows, pick, None] @ tokens.mT)[:, 0] + norms[rows, pick, None]
        )
        nearest.masked_fill_(distance < least, number)
        score = least = torch.minimum(least, distance)
    return nearest


def _merge(sums: Tensor, sizes: Tensor, wanted: int) -> Tensor:
    """Which groups end up together, as a 0/1 matrix `(B, wanted, M)`."""
    batch, count = sizes.shape
    rows = torch.arange(batch, device=sums.device)
    eye = torch.eye(count, dtype=sums.dtype, device=sums.device)
    owner, barred = eye.repeat(batch, 1, 1), eye.bool().repeat(batch, 1, 1)
    for _ in range(count - wanted):
        size = (owner @ sizes[..., None]).clamp_min(1e-12)
        mean = owner @ sums / size
        gram = mean @ mean.mT
        norms = gram.diagonal(dim1=1, dim2=2)[..., None]
        cost = (norms + norms.mT - 2 * gram) * (size * size.mT / (size + size.mT)) ** _SIZE_POWER
        pair = cost.masked_fill_(barred, torch.inf).flatten(1).argmin(1)
        stays, goes = pair // count, pair % count
        gone = eye[goes][..., None]
        owner = torch.addcmul(owner, eye[stays][..., None] - gone, owner[rows, goes, None])
        barred |= (gone + gone.mT) > 0
    alive = owner.sum(-1).argsort(dim=1, descending=True, stable=True)[:, :wanted]
    return owner[rows[:, None], alive]
