"""The terms of SepCLR (Louiset et al. 2024), with k(a, b) = exp(-‖a - b‖² / 2τ).

Codes come as `(V, B, D)`: V ≥ 2 views of B samples. `is_target` is `(B,)`, with True or 1 for a
target. Groups are picked out by weights and not by indexing, so no term makes the host wait for the
device.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.shared.losses import Losses, weighted_sum
from unbraid.shared.ops import kernel_log_density

__all__ = ["Criterion", "alignment", "attribute_loss", "infoless", "joint_entropy", "uniformity"]

_ATTRIBUTE_BANDWIDTH = 0.05  # the authors' value, for attributes in 0..1
_CONTINUOUS_TAU = 0.025  # likewise


def _as_mask(labels: Tensor) -> Tensor:
    """Labels of any type as booleans, with 0 for the background. `~` on integers flips bits."""
    return labels.bool()


def _mean_over(values: Tensor, chosen: Tensor | None) -> Tensor:
    if chosen is None:
        return values.mean()
    chosen = _as_mask(chosen)
    return (values * chosen).sum() / chosen.expand_as(values).sum().clamp_min(1)


def _over_views(term: Callable[..., Tensor], *codes: Tensor) -> Tensor:
    """The mean over the views of a term that takes one view of each code."""
    return torch.stack([term(*views) for views in zip(*codes, strict=True)]).mean()


def _without_background(s: Tensor, is_target: Tensor) -> Tensor:
    """s°: the salient codes, with those of background samples replaced by s' = 0."""
    return s * is_target[:, None]


def alignment(u: Tensor, tau: float, rows: Tensor | None = None) -> Tensor:
    """-mean_i log mean_v k(u_i, u_i^v), from the first view to the others, over `rows`.

    Louiset et al. (2024), https://arxiv.org/abs/2402.11928.

    Args:
        u: V views of B codes, `(V, B, D)`.
        tau: τ, the variance of the kernel.
        rows: Boolean, `(B,)`. By default all.

    Returns:
        A scalar.

    Examples:
        >>> float(alignment(torch.tensor([[[0.0]], [[1.0]]]), tau=0.5))
        1.0
    """
    closeness = (u[1:] - u[0]).square().sum(-1) / (-2 * tau)
    return _mean_over(math.log(len(u) - 1) - closeness.logsumexp(0), rows)


def uniformity(u: Tensor, tau: float) -> Tensor:
    """log mean_{i≠j} k(u_i, u_j), which is least when the codes are spread out.

    Louiset et al. (2024), https://arxiv.org/abs/2402.11928.

    Args:
        u: One view, `(B, D)`.
        tau: τ, the variance of the kernel.

    Returns:
        A scalar.

    Examples:
        >>> round(float(uniformity(torch.tensor([[0.0], [1.0]]), tau=0.5)), 4)
        -1.0
    """
    return kernel_log_density(u, tau=tau, exclude_self=True).logsumexp(0) - math.log(len(u))


def infoless(s: Tensor, is_target: Tensor, tau: float) -> Tensor:
    """The information-less term: the mean over background samples of ‖s‖² / 2τ.

    Louiset et al. (2024), https://arxiv.org/abs/2402.11928.

    Args:
        s: Salient codes, `(..., B, D)`.
        is_target: `(B,)`, with False or 0 for the background.
        tau: τ, the variance of the kernel.

    Returns:
        A scalar.

    Examples:
        >>> float(infoless(torch.tensor([[2.0], [9.0]]), torch.tensor([False, True]), tau=0.5))
        4.0
    """
    return _mean_over(s.square().sum(-1), ~_as_mask(is_target)) / (2 * tau)


def joint_entropy(c: Tensor, s: Tensor, tau: float) -> Tensor:
    """k-JEM, mean_i log mean_j k(c_i, c_j) k(s_i, s_j), for one view. It is minus an entropy.

    Louiset et al. (2024), https://arxiv.org/abs/2402.11928.

    Args:
        c: Common codes, `(B, D)`.
        s: Salient codes, `(B, E)`.
        tau: τ, the variance of the kernel.

    Returns:
        A scalar.

    Examples:
        >>> round(float(joint_entropy(torch.zeros(3, 2), torch.zeros(3, 1), tau=0.5).exp()), 4)
        1.0
    """
    return kernel_log_density(torch.cat([c, s], -1), tau=tau).mean()


def _attribute_alignment(
    s: Tensor, attribute: Tensor, rows: Tensor, *, categorical: bool
) -> Tensor:
    """mean_{i<j in rows} w_ij (s_i - s_j)², for one coordinate and attribute, each `(B,)`."""
    gap = attribute[:, None] - attribute
    weight = gap == 0 if categorical else (gap.square() / -_ATTRIBUTE_BANDWIDTH).exp()
    return _mean_over(weight * (s[:, None] - s).square(), (rows[:, None] & rows).triu(1))


def attribute_loss(
    s: Tensor, attributes: Tensor, categorical: Sequence[bool], is_target: Tensor, tau: float
) -> Tensor:
    """The mean over m of unif(s°_m) + [mean_{i<j} w_ij (s_im - s_jm)² + infoless(s_m)] / 2.

    w is [a_i = a_j] for categories, and exp(-(a_i - a_j)² / 0.05) for numbers.

    Louiset et al. (2024), https://arxiv.org/abs/2402.11928.

    Args:
        s: One coordinate for each attribute, `(B, A)`.
        attributes: `(B, A)`, in which NaN is unknown.
        categorical: For each attribute, whether it is a category.
        is_target: `(B,)`, with False or 0 for the background.
        tau: τ, the variance of the kernel.

    Returns:
        A scalar.

    Examples:
        >>> s, attributes = torch.rand(2, 6, 1)
        >>> attribute_loss(s, attributes, [False], torch.arange(6) > 2, 0.5).ndim
        0
    """
    is_target = _as_mask(is_target)
    losses = []
    for m, is_category in enumerate(categorical):
        code = s[:, m, None]
        known = is_target & attributes[:, m].isfinite()
        values = attributes[:, m].nan_to_num()
        pairs = _attribute_alignment(code[:, 0], values, known, categorical=is_category)
        silence = infoless(code, is_target, tau if is_category else _CONTINUOUS_TAU)
        losses.append(uniformity(_without_background(code, is_target), tau) + (pairs + silence) / 2)
    return torch.stack(losses).mean()


def _attribute_anchor(
    s: Tensor, attributes: Tensor, categorical: Sequence[bool], is_target: Tensor
) -> Tensor:
    """Pull each coordinate towards its own place: 1.5 + 3a, or 1.5 + 1.5 × a category."""
    # A constant satisfies the pair term, so a coordinate whose attribute is hard to see stays
    # constant for a long time. This term names a direction.
    known = is_target[:, None] & attributes.isfinite()
    columns = zip(attributes.nan_to_num().T, categorical, strict=True)
    places = torch.stack([1.5 + (1.5 if is_category else 3) * a for a, is_category in columns], 1)
    return _mean_over(functional.smooth_l1_loss(s, places.to(s), reduction="none", beta=0.1), known)


class Criterion(nn.Module):
    """L = λ_C [align(c) + 2 unif(c)] + λ_S [align(s) + 2 unif(s°)] + β infoless + λ k-JEM.

    s° is s with the background's codes set to 0. Louiset et al. (2024),
    https://arxiv.org/abs/2402.11928.

    Args:
        common_weight: λ_C.
        salient_weight: λ_S.
        infoless_weight: β.
        independence_weight: λ. None leaves the term out.
        tau: τ, the variance of the kernel.
        categorical: For each supervised attribute, whether it is a category.
        attribute_weight: Of `attribute_loss`, which takes the place of λ_S's and β's terms.
        anchor_weight: Of our term that pulls each coordinate straight towards its attribute.

    Examples:
        >>> c, s = functional.normalize(torch.randn(2, 6, 4), dim=-1), torch.randn(2, 6, 3)
        >>> len(Criterion(salient_weight=10)(c, s, is_target=torch.arange(6) > 2).terms)
        6
    """

    def __init__(
        self,
        *,
        common_weight: float = 1.0,
        salient_weight: float = 10.0,
        infoless_weight: float = 100.0,
        independence_weight: float | None = 10.0,
        tau: float = 0.5,
        categorical: Sequence[bool] = (),
        attribute_weight: float = 100.0,
        anchor_weight: float = 0.0,
    ) -> None:
        super().__init__()
        self.tau = tau
        self.categorical = categorical
        self.independent = independence_weight is not None
        self.weights = {
            "common_align": common_weight,
            "common_uniformity": common_weight * (1 if categorical else 2),
            "salient_align": salient_weight,
            "salient_uniformity": 2 * salient_weight,
            "infoless": infoless_weight,
            "attributes": attribute_weight,
            "anchor": anchor_weight,
            "kjem": independence_weight or 0,
        }

    def forward(
        self, c: Tensor, s: Tensor, is_target: Tensor, attributes: Tensor | None = None
    ) -> Losses:
        """Score projected codes.

        Args:
            c: Common codes of unit length, `(V, B, D)` for V views.
            s: Salient codes, `(V, B, E)`. With `attributes` they have one view.
            is_target: `(B,)`, with False or 0 for the background.
            attributes: `(B, A)`, NaN where unknown.

        Returns:
            The scalar loss, and its named terms.
        """
        is_target = _as_mask(is_target)
        tau = self.tau
        kept = _without_background(s, is_target)
        spread = partial(uniformity, tau=tau)
        terms = {"common_align": alignment(c, tau), "common_uniformity": _over_views(spread, c)}
        if attributes is None:
            terms["salient_align"] = alignment(kept, tau, is_target)
            terms["salient_uniformity"] = _over_views(spread, kept)
            terms["infoless"] = infoless(s, is_target, tau)
        else:
            terms["attributes"] = attribute_loss(s[0], attributes, self.categorical, is_target, tau)
            if self.weights["anchor"]:
                terms["anchor"] = _attribute_anchor(s[0], attributes, self.categorical, is_target)
        terms |= self._independence(c, kept.expand(len(c), -1, -1), is_target)
        return weighted_sum(terms, self.weights)

    def _independence(self, c: Tensor, s: Tensor, is_target: Tensor) -> dict[str, Tensor]:
        term = partial(joint_entropy, tau=self.tau)
        return {"kjem": _over_views(term, c, s)} if self.independent else {}
