"""The terms of SepCLR (Louiset et al. 2024), with k(a, b) = exp(-‖a - b‖² / 2τ).

Codes come as `(V, B, D)`: V ≥ 2 views of B samples. `is_target` is boolean, `(B,)`. Groups are
picked out by weights and not by indexing, so no term makes the host wait for the device.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.shared.ops import kernel_log_density

__all__ = [
    "alignment",
    "attribute_alignment",
    "attribute_anchor",
    "attribute_loss",
    "contrast_terms",
    "info_nce",
    "infoless",
    "joint_entropy",
    "over_views",
    "sepclr_terms",
    "uniformity",
    "without_background",
]

_ATTRIBUTE_BANDWIDTH = 0.05
_CONTINUOUS_TAU = 0.025


def _mean_over(values: Tensor, chosen: Tensor | None) -> Tensor:
    if chosen is None:
        return values.mean()
    return (values * chosen).sum() / chosen.expand_as(values).sum().clamp_min(1)


def over_views(term: Callable[..., Tensor], *codes: Tensor) -> Tensor:
    """The mean over the views of a term that takes one view of each code."""
    return torch.stack([term(*views) for views in zip(*codes, strict=True)]).mean()


def without_background(s: Tensor, is_target: Tensor) -> Tensor:
    """s°: the salient codes, with those of background samples replaced by s' = 0."""
    return s * is_target[:, None]


def alignment(u: Tensor, tau: float, rows: Tensor | None = None) -> Tensor:
    """-mean_i log mean_v k(u_i, u_i^v), from the first view to the others, over `rows`."""
    closeness = (u[1:] - u[0]).square().sum(-1) / (-2 * tau)
    return _mean_over(math.log(len(u) - 1) - closeness.logsumexp(0), rows)


def uniformity(u: Tensor, tau: float) -> Tensor:
    """log mean_{i≠j} k(u_i, u_j), for one view `(B, D)`."""
    return kernel_log_density(u, tau=tau, exclude_self=True).logsumexp(0) - math.log(len(u))


def infoless(s: Tensor, is_target: Tensor, tau: float) -> Tensor:
    """The mean over background samples of ‖s‖² / 2τ."""
    return _mean_over(s.square().sum(-1), ~is_target) / (2 * tau)


def joint_entropy(c: Tensor, s: Tensor, tau: float) -> Tensor:
    """k-JEM, mean_i log mean_j k(c_i, c_j) k(s_i, s_j), for one view. It is minus an entropy."""
    return kernel_log_density(torch.cat([c, s], -1), tau=tau).mean()


def contrast_terms(
    name: str, u: Tensor, tau: float, rows: Tensor | None = None
) -> dict[str, Tensor]:
    """One space's alignment over `rows`, and its uniformity."""
    return {
        f"{name}_align": alignment(u, tau, rows),
        f"{name}_uniformity": over_views(lambda view: uniformity(view, tau), u),
    }


def sepclr_terms(c: Tensor, s: Tensor, is_target: Tensor, tau: float) -> dict[str, Tensor]:
    """The alignment, uniformity and information-less terms, unweighted. `c` has unit length."""
    return {
        **contrast_terms("common", c, tau),
        **contrast_terms("salient", without_background(s, is_target), tau, is_target),
        "infoless": infoless(s, is_target, tau),
    }


def attribute_alignment(s: Tensor, attribute: Tensor, rows: Tensor, *, categorical: bool) -> Tensor:
    """mean_{i<j in rows} w_ij (s_i - s_j)², for one coordinate `s` and one attribute, each `(B,)`.

    w is [a_i = a_j] for categories, and exp(-(a_i - a_j)² / 0.05) for numbers.
    """
    gap = attribute[:, None] - attribute
    weight = gap == 0 if categorical else (gap.square() / -_ATTRIBUTE_BANDWIDTH).exp()
    return _mean_over(weight * (s[:, None] - s).square(), (rows[:, None] & rows).triu(1))


def attribute_loss(
    s: Tensor, attributes: Tensor, categorical: Sequence[bool], is_target: Tensor, tau: float
) -> Tensor:
    """Make column m of `s` `(B, A)` follow column m of `attributes`, in which NaN is unknown."""
    losses = []
    for m, is_category in enumerate(categorical):
        code, known = s[:, m, None], is_target & attributes[:, m].isfinite()
        values = attributes[:, m].nan_to_num()
        pairs = attribute_alignment(code[:, 0], values, known, categorical=is_category)
        silence = infoless(code, is_target, tau if is_category else _CONTINUOUS_TAU)
        losses.append(uniformity(without_background(code, is_target), tau) + (pairs + silence) / 2)
    return torch.stack(losses).mean()


def attribute_anchor(
    s: Tensor, attributes: Tensor, categorical: Sequence[bool], is_target: Tensor
) -> Tensor:
    """Pull each coordinate towards a place of its attribute's: 1.5 + 3a, or 1.5 + 1.5 × a category.

    The pair term only asks similar samples to agree, which a constant satisfies, so a coordinate
    whose attribute is hard to see stays constant for a long time. This term names a direction.
    """
    known = is_target[:, None] & attributes.isfinite()
    columns = zip(attributes.nan_to_num().T, categorical, strict=True)
    places = torch.stack([1.5 + (1.5 if is_category else 3) * a for a, is_category in columns], 1)
    return _mean_over(functional.smooth_l1_loss(s, places.to(s), reduction="none", beta=0.1), known)


def info_nce(
    u: Tensor, tau: float, *, labels: Tensor | None = None, rows: Tensor | None = None
) -> Tensor:
    """The baselines' loss on unit codes, among `rows`.

    It is SimCLR's, whose positives are a sample's other views, or with `labels` SupCon's (Khosla et
    al. 2020), whose positives are all the other views that have the same label.
    """
    views, count, _ = u.shape
    flat = u.flatten(0, 1)
    labels = (torch.arange(count, device=u.device) if labels is None else labels).repeat(views)
    rows = (u.new_ones(count, dtype=torch.bool) if rows is None else rows).repeat(views)
    others = rows & ~torch.eye(len(flat), dtype=torch.bool, device=u.device)
    logits = flat @ flat.T / tau
    log_odds = logits - logits.masked_fill(~others, -math.inf).logsumexp(1, keepdim=True)
    positive = (labels[:, None] == labels) & others
    return -_mean_over((log_odds * positive).sum(1) / positive.sum(1).clamp_min(1), rows)
