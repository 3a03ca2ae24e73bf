"""What a user's labels say of each pair of frames, including the time that has no label."""

from collections.abc import Sequence

import numpy as np

from unbraid.sta.data.labels import Labels
from unbraid.sta.recipes.behaviour.markov import States

OTHER = "other"
"""The name of the time that is none of the taught behaviours."""

UNKNOWN = -1
"""The code of a pair of which the labels say nothing."""


def with_other(names: Sequence[str]) -> tuple[list[str], int]:
    """The labels' names with `OTHER` among them, and its number. A user's own is kept."""
    lower = [name.lower() for name in names]
    if OTHER in lower:
        return list(names), lower.index(OTHER)
    return [*names, OTHER], len(names)


def is_scored_throughout(labels: Labels, video: str, codes: States, unlabelled: str) -> bool:
    """Whether an animal's unlabelled time is known to be none of the behaviours.

    Args:
        labels: The user's.
        video: The animal's recording.
        codes: The label of each of its pairs. An animal without any was not scored at all.
        unlabelled: The setting, which says so outright unless it is `auto`.

    Returns:
        True if it was scored from end to end.
    """
    if np.all(codes == UNKNOWN):
        return False
    if unlabelled == "auto":
        return labels.scored_throughout(video)
    return unlabelled == "other"
