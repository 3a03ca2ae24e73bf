"""What the net alone makes of a photo: which scales to read, and how sure it is."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from unbraid.psa.finding._clutter import clutter
from unbraid.psa.finding._pyramid import Box, Pyramid
from unbraid.psa.finding._scales import Reader, scales_for
from unbraid.psa.finding._scoring import scored
from unbraid.shared.discovery import Instance, areas, best_ious

# Each share of a photo that is clutter lowers the net's sureness by this much.
_CLUTTER_WEIGHT = 2.0
# From this sureness the net explains a photo. On the training parts, nearly all everyday photos
# lie below it, and nearly all micrographs and tabletops above.
_EXPLAINED = 0.6
# Objects from this score account for the edges under them.
_LIKELY = 0.5
# A photo whose candidates cover a smaller share is nearly empty, so there is nothing to explain.
_NEARLY_EMPTY = 0.01
# A scale that is too costly to read on trust is first tried on this many windows,
_PROBES = 3
# with this side in the net's pixels.
_PROBE_SIDE = 224
# It is read if the net is sure of this many objects there that coarser scales have missed,
_LEAST_NEW = 3
# if those are at least this share of all that it is sure of there,
_NEW_SHARE = 0.1
# and if the windows have this sureness as a whole.
_SURE_PROBE = 0.73
_SURE = 0.7
# Under this IoU with every known object, an object is new.
_NEW_IOU = 0.5


class Survey(NamedTuple):
    """The net's objects in one photo."""

    candidates: list[Instance]
    """Best first, down to the least score."""
    is_blank: bool
    is_explained: bool
    """Whether slots would add nothing."""
    doubt: float = 0.0
    """What the photo's clutter takes from the net's sureness."""


def survey(reader: Reader) -> Survey:
    """Read a photo at every scale that is worth it."""
    pyramid = reader.pyramid
    if pyramid.is_blank:
        return Survey([], is_blank=True, is_explained=True)
    usual, finer = scales_for(pyramid.size)
    levels = [reader.level(scale) for scale in usual]
    candidates = scored(levels, reader.calibration)
    for place in reversed(range(len(finer))):
        windows = _busiest_windows(pyramid, usual[0], candidates, _PROBE_SIDE / finer[place])
        probe = reader.read(finer[place], [(window, window) for window in windows])
        if _shows_more(scored([probe], reader.calibration), candidates):
            unread = [scale for scale in finer[place:] if scale > levels[0].scale]
            levels = [*map(reader.level, unread), *levels]
            candidates = scored(levels, reader.calibration)
    is_nearly_empty = areas(candidates).sum() < _NEARLY_EMPTY * math.prod(pyramid.size)
    likely = [instance for instance in candidates if instance.score >= _LIKELY]
    doubt = min(_CLUTTER_WEIGHT * clutter(likely, pyramid), 1.0)
    is_explained = bool(is_nearly_empty) or sureness(candidates) - doubt >= _EXPLAINED
    return Survey(candidates, is_blank=False, is_explained=is_explained, doubt=doubt)


def sureness(candidates: Sequence[Instance]) -> float:
    """The mean score, in which each candidate counts by its own score and its root area."""
    if not candidates:
        return 0.0
    scores = np.array([instance.score for instance in candidates])
    return float(np.average(scores, weights=scores * np.sqrt(areas(candidates))))


def trust(candidates: Sequence[Instance], min_score: float) -> float:
    """The F1 that the scores predict, lowered by large candidates that the net is unsure of."""
    scores = np.array([instance.score for instance in candidates])
    kept = scores[scores >= min_score]
    expected_f1 = 2 * kept.sum() / (len(kept) + scores.sum())
    return float(expected_f1) * sureness(candidates)


def _shows_more(probed: Sequence[Instance], known: Sequence[Instance]) -> bool:
    sure = [instance for instance in probed if instance.score >= _SURE]
    known_and_sure = [instance for instance in known if instance.score >= _SURE]
    new = int(np.count_nonzero(best_ious(sure, known_and_sure) < _NEW_IOU))
    return new >= max(_LEAST_NEW, _NEW_SHARE * len(sure)) and sureness(probed) >= _SURE_PROBE


def _busiest_windows(
    pyramid: Pyramid, scale: float, known: Sequence[Instance], side: float
) -> list[Box]:
    """Separate squares of `side` pixels, with the most detail off the known objects."""
    detail = pyramid.detail(scale).copy()
    for instance in known:
        if instance.score >= _SURE:
            rows, columns = (
                slice(max(int(span.start * scale) - 2, 0), int(span.stop * scale) + 3)
                for span in instance.window
            )
            detail[rows, columns] *= 0.1  # a window may still fall there if all else is plain
    reach = max(round(side * scale), 1)
    busyness = cv2.blur(detail, (reach, reach), borderType=cv2.BORDER_CONSTANT)
    windows = []
    for _ in range(_PROBES):
        row, column = divmod(int(busyness.argmax()), busyness.shape[1])
        if busyness[row, column] < 0:
            break
        busyness[max(row - reach, 0) : row + reach, max(column - reach, 0) : column + reach] = -1
        left = column / scale - side / 2
        top = row / scale - side / 2
        windows.append(Box(left, top, left + side, top + side))
    return windows
