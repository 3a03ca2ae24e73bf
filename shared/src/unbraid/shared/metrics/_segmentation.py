"""FG-ARI, mBO and mIoU, all from one table of pixel counts per image."""

import math
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from unbraid.shared.errors import InputError

SegmentationProtocol = Literal["standard", "coda"]

_DENSE_LABELS = 1024  # labels beyond this are renumbered, to keep the table small
_SHORTEST_RUN = 12  # pixels, on average


class SegmentationScores(NamedTuple):
    """One float64 value per image. NaN marks an image that a score skips.

    Attributes:
        fg_ari: The adjusted Rand index over foreground pixels, `(B,)`.
        mbo: The mean best overlap, `(B,)`.
        miou: The mean IoU under a one-to-one assignment, `(B,)`.
    """

    fg_ari: Tensor
    mbo: Tensor
    miou: Tensor


def segmentation_scores(
    truth: Tensor | ArrayLike,
    prediction: Tensor | ArrayLike,
    ignore: Tensor | ArrayLike | None = None,
    *,
    protocol: SegmentationProtocol,
) -> SegmentationScores:
    """Score predicted segments against true ones.

    FG-ARI is the adjusted Rand index over foreground pixels, which can dip below 0 for a result
    worse than chance. mBO is the mean over true objects of the best IoU with any segment. mIoU is
    the same under a one-to-one assignment. Pass class labels as `truth` for class-level scores.

    Args:
        truth: Integer labels, `(B, H, W)` or `(B, N)`; 0 is background.
        prediction: Integer labels of the same shape.
        ignore: Marks pixels whose truth is unknown.
        protocol: `standard` drops ignored pixels and gives NaN to an image with no object. `coda`
            makes them background in the truth and one more segment in the prediction, counts the
            background in mIoU and every label up to the highest as an object, and gives an image
            with no object an FG-ARI of 1.

    Returns:
        `fg_ari`, `mbo` and `miou`, each `(B,)`.
    """
    if protocol not in get_args(SegmentationProtocol):
        raise InputError(f"Unknown protocol {protocol!r}; choose standard or coda.")
    true = _labels(truth, "truth")
    predicted = _labels(prediction, "prediction")
    unknown = None if ignore is None else torch.as_tensor(ignore).bool()
    for name, other in (("prediction", predicted), ("ignore", unknown)):
        if other is not None and other.shape != true.shape:
            raise InputError(
                f"truth is {tuple(true.shape)} but {name} is {tuple(other.shape)}; they must agree."
            )
    rows = [
        _scores(_counts(true[b], predicted[b], None if unknown is None else unknown[b]), protocol)
        for b in range(len(true))
    ]
    return SegmentationScores(*torch.tensor(rows, dtype=torch.float64).reshape(-1, 3).T)


def _labels(values: Tensor | ArrayLike, name: str) -> Tensor:
    labels = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    if labels.is_floating_point() or labels.ndim < 2:
        raise InputError(
            f"{name} must hold integer labels with a leading batch axis, "
            f"but is {labels.dtype} of shape {tuple(labels.shape)}."
        )
    return labels


def _compact(labels: Tensor) -> tuple[Tensor, int]:
    """Flat labels in 0..count-1, where 0 stays 0. They are bytes if they fit, which is quickest."""
    labels = labels.flatten()
    labels = labels if labels.dtype == torch.uint8 else labels.long()
    low, high = (int(bound) for bound in labels.aminmax())
    if low >= 0 and high < _DENSE_LABELS:
        return labels.byte() if high < 256 else labels, high + 1
    values, index = labels.unique(return_inverse=True)
    return torch.where(labels == 0, 0, index + 1), len(values) + 1


def _counts(truth: Tensor, prediction: Tensor, ignore: Tensor | None) -> NDArray[np.float64]:
    """Pixels by true label and segment. A last column holds the ignored ones, as background."""
    true, rows = _compact(truth)
    predicted, columns = _compact(prediction)
    size = rows * (columns + 1)
    kinds = (torch.uint8, torch.int32, torch.int64)
    kind = next(kind for kind in kinds if size <= torch.iinfo(kind).max)
    cell = torch.add(predicted.to(kind), true.to(predicted.device, kind), alpha=columns + 1)
    if ignore is not None:
        cell.masked_fill_(ignore.flatten().to(cell.device), columns)
    return _histogram(cell, size).reshape(rows, columns + 1)


def _histogram(cells: Tensor, size: int) -> NDArray[np.float64]:
    """Masks are mostly long runs of one value, so a CPU counts the runs and not the pixels."""
    if cells.is_cpu:
        values = cells.numpy()
        changes = values[1:] != values[:-1]
        if np.count_nonzero(changes) < len(values) / _SHORTEST_RUN:
            ends = np.concatenate([[-1], changes.nonzero()[0], [len(values) - 1]])
            return np.bincount(values[ends[1:]], ends[1:] - ends[:-1], size).astype(np.float64)
    return cells.bincount(minlength=size).cpu().numpy().astype(np.float64)


def _scores(table: NDArray[np.float64], protocol: SegmentationProtocol) -> tuple[float, ...]:
    if protocol == "standard":
        table = table[:, :-1]
    area = table.sum(1, keepdims=True)
    iou = table / np.maximum(area + table.sum(0) - table, 1)
    present = area[:, 0] > 0
    objects = present & (np.arange(len(table)) > 0)
    if not objects.any():
        return (1.0, math.nan, _matched(iou[present])) if protocol == "coda" else (math.nan,) * 3
    counted = table[objects]
    if protocol == "coda":  # every label up to the highest counts, even one that has no pixel left
        present = np.arange(len(table)) <= np.flatnonzero(present)[-1]
        objects = present & (np.arange(len(table)) > 0)
    return (
        adjusted_rand(counted),
        float(iou[objects].max(1).mean()),
        _matched(iou[present if protocol == "coda" else objects]),
    )


def _matched(iou: NDArray[np.float64]) -> float:
    from scipy.optimize import linear_sum_assignment

    return float(iou[linear_sum_assignment(iou, maximize=True)].sum() / len(iou))


def adjusted_rand(table: NDArray[Any]) -> float:
    """The adjusted Rand index of two labellings.

    Args:
        table: How many items have each pair of labels, `(labels of one, labels of the other)`.

    Returns:
        1 if they divide the items alike, and about 0 by chance.
    """
    together, by_truth, by_slot, total = (
        float((n * (n - 1)).sum()) for n in (table, table.sum(1), table.sum(0), table.sum())
    )
    if together == by_truth == by_slot:  # the same partition, even a trivial one
        return 1.0
    expected = by_truth * by_slot / total
    return (together - expected) / ((by_truth + by_slot) / 2 - expected)
