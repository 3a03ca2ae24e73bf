"""Starting the slots on groups of the tokens, instead of on noise."""

import torch
from torch import Tensor

_CANDIDATES_PER_SLOT = 3
_SIZE_POWER = 0.25  # 1 is Ward's rule, which splits large objects; 0 spends slots on outliers


@torch.no_grad()
def start_from_tokens(
    tokens: Tensor, direction: Tensor, num_slots: int, mask: Tensor | None = None
) -> Tensor:
    """Cut the tokens into many small groups, then merge the closest until `num_slots` are left.

    The groups grow around tokens that lie far from each other, so that a small object is not
    missed. Merging groups of sizes m and n costs ‖μ_m - μ_n‖² (mn / (m + n))^¼.

    Args:
        tokens: `(B, N, D)`.
        direction: `(B, D)`. The first group grows around the token furthest along it.
        num_slots: K.
        mask: `(B, N)`: the tokens that count. The others must be copies of those.

    Returns:
        Weights `(B, K, N)`, whose product with the tokens is the mean of each group.
    """
    with torch.autocast(tokens.device.type, enabled=False):
        tokens = tokens - tokens.mean(1, keepdim=True)
        count = _CANDIDATES_PER_SLOT * num_slots
        nearest = _farthest_point_groups(tokens, direction, count)
        counted = torch.ones_like(nearest, dtype=torch.bool) if mask is None else mask
        groups = torch.arange(count, device=tokens.device)
        members = ((nearest[:, None] == groups[:, None]) & counted[:, None]).to(tokens.dtype)
        merged = _merge_closest(members @ tokens, members.sum(-1), num_slots) @ members
        merged = merged + 1e-12 * counted[:, None]  # an empty group starts at the mean of all
        return merged / merged.sum(-1, keepdim=True).clamp_min(1e-12)


def _farthest_point_groups(tokens: Tensor, direction: Tensor, count: int) -> Tensor:
    """Pick `count` tokens by farthest-point sampling, and number each token's nearest, `(B, N)`."""
    rows = torch.arange(tokens.shape[0], device=tokens.device)
    norms = tokens.square().sum(-1)
    least_distance = torch.full_like(norms, torch.inf)
    nearest = torch.zeros_like(norms, dtype=torch.long)
    pick = (direction[:, None] @ tokens.mT)[:, 0].argmax(1)
    for number in range(count):
        products = (tokens[rows, pick, None] @ tokens.mT)[:, 0]
        distance = norms - 2 * products + norms[rows, pick, None]
        nearest.masked_fill_(distance < least_distance, number)
        least_distance = torch.minimum(least_distance, distance)
        pick = least_distance.argmax(1)
    return nearest


def _merge_closest(sums: Tensor, sizes: Tensor, wanted: int) -> Tensor:
    """Agglomerate M groups, given their `sums` `(B, M, D)` and `sizes` `(B, M)`.

    Returns:
        Which groups end up together, as a 0/1 matrix `(B, wanted, M)`.
    """
    batch, count = sizes.shape
    rows = torch.arange(batch, device=sums.device)
    eye = torch.eye(count, dtype=sums.dtype, device=sums.device)
    members = eye.repeat(batch, 1, 1)
    barred = eye.bool().repeat(batch, 1, 1)  # pairs that cannot merge
    for _ in range(count - wanted):
        size = (members @ sizes[..., None]).clamp_min(1e-12)
        mean = members @ sums / size
        gram = mean @ mean.mT
        norms = gram.diagonal(dim1=1, dim2=2)[..., None]
        cost = (norms + norms.mT - 2 * gram) * (size * size.mT / (size + size.mT)) ** _SIZE_POWER
        pair = cost.masked_fill_(barred, torch.inf).flatten(1).argmin(1)

        # Move the members of the pair's second group to its first.
        target = eye[pair // count][..., None]
        source = eye[pair % count][..., None]
        members = torch.addcmul(members, target - source, members[rows, pair % count, None])
        barred |= (source + source.mT) > 0
    remaining = members.sum(-1).argsort(dim=1, descending=True, stable=True)[:, :wanted]
    return members[rows[:, None], remaining]
