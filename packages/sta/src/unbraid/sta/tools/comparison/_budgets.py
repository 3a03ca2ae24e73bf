"""How one subject spent the time in which it was seen."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from unbraid.sta.annotations import Annotation, intervals


@dataclass(frozen=True)
class Budget:
    """One subject's measures of each of K fields.

    Attributes:
        seen_seconds: The time that has an answer.
        unseen_seconds: The rest.
        usage: The share of the seen time, `(K,)`.
        bout_rate: Bouts that start in a minute of seen time, `(K,)`.
        bout_seconds: The median length of the bouts that were seen whole, or NaN, `(K,)`.
        transitions: How often a bout of one field is followed by one of another, `(K, K)`.
    """

    seen_seconds: float
    unseen_seconds: float
    usage: NDArray[np.float64]
    bout_rate: NDArray[np.float64]
    bout_seconds: NDArray[np.float64]
    transitions: NDArray[np.int64]


def budget_of(annotations: Sequence[Annotation]) -> Budget:
    """Pool a subject's recordings.

    Unseen time may cut one bout into two. So a bout is not counted if unseen time hides its start,
    has no length if unseen time touches either end, and has no transition across unseen time.

    Returns:
        The subject's measures.
    """
    count = len(annotations[0].names)
    fps = annotations[0].fps
    starts = np.zeros(count)
    lengths: list[list[float]] = [[] for _ in range(count)]
    transitions = np.zeros((count, count), np.int64)
    for annotation in annotations:
        on = annotation.on()
        for seen_first, seen_end in intervals(annotation.seen):
            part = on[seen_first:seen_end]
            bouts = sorted((*ends, k) for k in range(count) for ends in intervals(part[:, k]))
            for first, end, k in bouts:
                start_hidden = first == 0 and seen_first > 0
                end_hidden = end == len(part) and seen_end < len(on)
                if not start_hidden:
                    starts[k] += 1
                if not (start_hidden or end_hidden):
                    lengths[k].append((end - first) / fps)
            for before, after in itertools.pairwise(k for _, _, k in bouts):
                transitions[before, after] += 1

    seen = np.concatenate([annotation.seen for annotation in annotations])
    on = np.concatenate([annotation.on() for annotation in annotations])
    seen_seconds = float(seen.sum() / fps)
    return Budget(
        seen_seconds=seen_seconds,
        unseen_seconds=float((~seen).sum() / fps),
        usage=on[seen].mean(0),
        bout_rate=starts / (seen_seconds / 60),
        bout_seconds=np.array([np.median(own) if own else np.nan for own in lengths]),
        transitions=transitions,
    )


def time_course(
    annotations: Sequence[Annotation], bin_seconds: float, bins: int
) -> NDArray[np.float64]:
    """Each field's share of the seen time in bins from the recordings' start, `(bins, K)`.

    Returns:
        The shares, which are NaN in a bin of which nothing was seen.
    """
    totals = np.zeros((bins, len(annotations[0].names)))
    seen = np.zeros((bins, 1))
    for annotation in annotations:
        places = bin_numbers(annotation, bin_seconds)
        np.add.at(totals, places, annotation.on())
        np.add.at(seen, places, annotation.seen[:, None])
    return np.divide(totals, seen, np.full_like(totals, np.nan), where=seen > 0)


def bin_numbers(annotation: Annotation, bin_seconds: float) -> NDArray[np.intp]:
    """The bin that holds the middle of each pair, `(pairs,)`."""
    return ((annotation.seconds + 0.5 / annotation.fps) // bin_seconds).astype(np.intp)
