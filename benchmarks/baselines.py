"""The same work as a careful user would write it in plain PyTorch."""

import math

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.func import jacrev, vmap

from unbraid.sta import HelmholtzFields
from unbraid.sta.layers._fields import FieldValues


def log_density(x: Tensor, tau: float) -> Tensor:
    """The kernel density of each point among all, from `cdist`."""
    return (torch.cdist(x, x).square() / (-2 * tau)).logsumexp(1) - math.log(len(x))


def kernel_terms(c: Tensor, s: Tensor, tau: float) -> Tensor:
    """k-JEM plus both uniformities, from `cdist` and `pdist`."""
    joint, count = torch.cat([c, s], 1), len(c)
    logits = torch.cdist(joint, joint).square() / (-2 * tau)
    total = logits.logsumexp(1).mean() - math.log(count)
    for codes in (c, s):
        logits = torch.pdist(codes).square() / (-2 * tau)
        total = total + logits.logsumexp(0) - math.log(len(logits))
    return total


def segmentation_scores(truth: Tensor, prediction: Tensor) -> Tensor:
    """FG-ARI, mBO and mIoU `(3, B)` from float one-hot masks. Every label must occur."""

    def one_hot(labels: Tensor) -> Tensor:
        return torch.nn.functional.one_hot(labels.flatten(1)).float()

    table = (one_hot(truth).mT @ one_hot(prediction)).double().cpu()
    iou = (table / (table.sum(2, keepdim=True) + table.sum(1, keepdim=True) - table))[:, 1:]
    objects = table[:, 1:]
    together, by_truth, by_slot, total = (
        (n * (n - 1)).flatten(1).sum(1)
        for n in (objects, objects.sum(2), objects.sum(1), objects.sum((1, 2))[:, None])
    )
    expected = by_truth * by_slot / total
    matched = [one[linear_sum_assignment(one, maximize=True)].sum() / len(one) for one in iou]
    ari = (together - expected) / ((by_truth + by_slot) / 2 - expected)
    return torch.stack([ari, iou.amax(2).mean(1), torch.stack(matched)])


def field_values(fields: HelmholtzFields, z: Tensor, t: Tensor) -> FieldValues:
    """Every derivative by autograd, for `z` `(M, d)` and `t` `(M,)`, vectorised over both."""

    def potential(z: Tensor, t: Tensor, k: int) -> Tensor:
        inner = fields.potential_in[k] @ z + fields.potential_bias[k]
        inner = inner + fields.potential_time[k] * t / fields.horizon
        bends = inner.cosh().log() @ fields.potential_out[k]
        return bends + z @ fields.linear[k] @ z / 2 + fields.slope[k] @ z + 10 * fields.drift[k] * t

    def rotation(z: Tensor, k: int) -> Tensor:
        hidden = (fields.rotation_in[k] @ z + fields.rotation_bias[k]).tanh()
        return hidden @ fields.rotation_out[k] + z @ (fields.linear[k] - fields.linear[k].T) / 2

    def at(z: Tensor, t: Tensor, k: int) -> tuple[Tensor, ...]:
        gradient, rate = torch.func.grad(potential, (0, 1))(z, t, k)
        laplacian = jacrev(torch.func.grad(potential))(z, t, k).diagonal().sum()
        return gradient, rotation(z, k), laplacian, jacrev(rotation)(z, k).diagonal().sum(), rate

    each = [vmap(at, (0, 0, None))(z, t, k) for k in range(len(fields.drift))]
    return FieldValues(*(torch.stack(parts, 1) for parts in zip(*each, strict=True)))
