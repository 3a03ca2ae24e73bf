"""From the net's maps to separate regions, each with a score.

A cell's depth is its distance to its object's boundary, over the greatest such distance in that
object. Foreground cells climb to the peaks of depth, which cuts the foreground into fragments.
Fragments are then merged by their mean affinity, which also joins the halves of an object that
another one crosses.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from unbraid.psa.finding.net import OFFSETS, depth_map

Floats = NDArray[np.float32]
Values = NDArray[np.float64]

# Cells from this probability are divided among regions. It is under one half, so that a faint
# stretch does not cut a long object in two. Outlines are drawn afterwards, at their own level.
_LEAST_FOREGROUND = 0.25
# Fragments merge while their mean affinity is above this.
_SAME_OBJECT = 0.5
# Each mean counts this many more pairs of no affinity, so that a few far pairs join nothing.
_DOUBT_PAIRS = 2.0
# Smoothing of the depth, in cells, which removes the peaks that are only noise.
_SMOOTHING = 0.7
# A region of fewer cells is noise,
_LEAST_CELLS = 3
# and one whose depth never reaches this is a scrap of something else.
_LEAST_PEAK = 0.4
_REACH = max(max(offset) for offset in OFFSETS)


class Measures(NamedTuple):
    """What the scores of n regions are made from. Each field is `(n,)`."""

    foreground: Values
    """The mean probability of foreground."""
    peak: Values
    """The greatest predicted depth."""
    depth_error: Values
    """The mean difference between the predicted depth and that of the region's own outline."""
    inner_affinity: Values
    """The mean affinity within the region."""
    outer_affinity: Values
    """Its greatest mean affinity with another region. If high, the two may be one object."""
    inradius: Values
    """In cells."""


class Regions(NamedTuple):
    """The n regions of one set of maps."""

    labels: NDArray[np.int32]
    """0 for the background, and 1 to n for the regions, `(h, w)`."""
    foreground: Floats
    """Each cell's probability of being in an object, `(h, w)`."""
    measures: Measures
    plausible: NDArray[np.bool_]
    """Which are worth outlining and scoring, `(n,)`."""

    def flipped(self, axes: tuple[int, ...]) -> "Regions":
        """The same regions, mirrored along some axes."""
        return self._replace(
            labels=np.flip(self.labels, axes), foreground=np.flip(self.foreground, axes)
        )


def decode(foreground: Floats, depth: Floats, affinity: Floats) -> Regions:
    """Divide the foreground into regions.

    Args:
        foreground: Probabilities, `(h, w)`.
        depth: The normalised distance to the object's boundary, in 0..1, `(h, w)`.
        affinity: For each of the O `OFFSETS`, the probability that the cell there is in the same
            object, `(O, h, w)`.

    Returns:
        The regions, with their measures.
    """
    fragments = _climb(foreground > _LEAST_FOREGROUND, depth)
    region_of, links = _merge(_link(fragments, affinity), int(fragments.max()) + 1)
    labels = region_of[fragments].astype(np.int32)

    count = int(region_of.max()) + 1
    inside = np.flatnonzero(labels)
    owners = labels.ravel()[inside]
    cells = np.bincount(owners, minlength=count)

    def mean(values: Floats) -> NDArray[np.float64]:
        return np.bincount(owners, values.ravel()[inside], count) / np.maximum(cells, 1)

    # The depth that the regions' own outlines imply, to compare with the predicted one.
    implied_depth, inradius = depth_map(labels)
    peak = np.zeros(count, np.float32)
    np.maximum.at(peak, owners, depth.ravel()[inside])
    within = links.first == links.second
    inner_affinity = np.ones(count)
    # Half a pair of full affinity is added, so that a tiny region's mean is not one cell's noise.
    inner_affinity[links.first[within]] = (links.total[within] + 0.5) / (links.pairs[within] + 0.5)
    _, outer_affinity = links.best(count)
    # Entry 0 of each array is the background's.
    measures = Measures(
        foreground=mean(foreground)[1:],
        peak=peak[1:].astype(np.float64),
        depth_error=mean(np.abs(depth - implied_depth))[1:],
        inner_affinity=inner_affinity[1:],
        outer_affinity=outer_affinity[1:],
        inradius=inradius[1:].astype(np.float64),
    )
    plausible = (cells[1:] >= _LEAST_CELLS) & (measures.peak >= _LEAST_PEAK)
    return Regions(labels, foreground, measures, plausible)


def _climb(inside: NDArray[np.bool_], depth: Floats) -> NDArray[np.int32]:
    """Number each cell that is `inside` by the peak that steepest ascent leads it to, from 1."""
    height = np.pad(
        np.where(inside, cv2.GaussianBlur(depth, (5, 5), _SMOOTHING), -1), 1, constant_values=-1
    )
    width = height.shape[1]
    cells = np.flatnonzero(height >= 0)
    steps = np.array([row * width + column for row in (-1, 0, 1) for column in (-1, 0, 1)])
    position = np.zeros(height.size, np.int32)
    position[cells] = np.arange(len(cells))
    uphill = position[cells + steps[height.ravel()[cells[:, None] + steps].argmax(1)]]
    while (uphill[uphill] != uphill).any():
        uphill = uphill[uphill]
    is_peak = uphill == np.arange(len(cells))
    fragments = np.zeros(height.shape, np.int32)
    fragments.ravel()[cells] = np.cumsum(is_peak)[uphill]
    return fragments[1:-1, 1:-1]


class _Links(NamedTuple):
    """The affinities between regions. A link from a region to itself sums those within it."""

    first: NDArray[np.intp]
    second: NDArray[np.intp]
    """Never less than `first`."""
    total: Values
    pairs: Values
    """How many pairs of cells the total is over."""

    @classmethod
    def gather(
        cls, first: NDArray[np.integer], second: NDArray[np.integer], total: Values, pairs: Values
    ) -> "_Links":
        """Add up the entries that join the same two regions."""
        keys = np.minimum(first, second).astype(np.int64) << 32 | np.maximum(first, second)
        keys, link = np.unique(keys, return_inverse=True)
        return cls(keys >> 32, keys & 0xFFFFFFFF, _sums(link, total), _sums(link, pairs))

    def best(self, count: int) -> tuple[NDArray[np.intp], Values]:
        """For each of `count` regions, the other with the highest mean affinity, and that mean."""
        between = self.first != self.second
        means = np.tile(self.total[between] / (self.pairs[between] + _DOUBT_PAIRS), 2)
        ends = np.concatenate([self.first[between], self.second[between]])
        others = np.concatenate([self.second[between], self.first[between]])
        highest = np.zeros(count)
        np.maximum.at(highest, ends, means)
        is_best = means == highest[ends]
        partner = np.full(count, count - 1)
        np.minimum.at(partner, ends[is_best], others[is_best])
        return partner, highest


def _sums(groups: NDArray[np.intp], values: Values) -> Values:
    return np.bincount(groups, values).astype(np.float64)


def _link(fragments: NDArray[np.int32], affinity: Floats) -> _Links:
    """Sum the affinities between the cells of every two fragments."""
    padded = np.pad(fragments, _REACH)
    rows, columns = np.nonzero(fragments)
    on_checkerboard = (rows + columns) % 2 == 0  # half of the cells say as much as all
    rows = rows[on_checkerboard]
    columns = columns[on_checkerboard]
    places = (rows + _REACH) * padded.shape[1] + columns + _REACH
    steps = np.array([down * padded.shape[1] + right for down, right in OFFSETS])
    here = padded.ravel()[places]
    there = padded.ravel()[steps[:, None] + places]
    values = affinity.reshape(len(OFFSETS), -1).take(rows * fragments.shape[1] + columns, axis=1)

    # Neighbouring cells mostly join the same two fragments, so add up such runs before sorting.
    starts = np.ones(there.shape, bool)
    starts[:, 1:] = (there[:, 1:] != there[:, :-1]) | (here[1:] != here[:-1])
    runs = np.flatnonzero(starts)
    totals = np.add.reduceat(values.ravel(), runs, dtype=np.float64)
    lengths = np.diff(runs, append=there.size).astype(np.float64)
    first = here[runs % max(len(here), 1)]
    second = there.ravel()[runs]
    both = second > 0
    return _Links.gather(first[both], second[both], totals[both], lengths[both])


def _merge(links: _Links, count: int) -> tuple[NDArray[np.intp], _Links]:
    """Average linkage. Each round joins all pairs of regions that are each other's best match.

    Args:
        links: Between fragments.
        count: How many fragments there are, with the background.

    Returns:
        The region of each fragment, and the links between those regions.
    """
    region_of = np.arange(count)
    while True:
        regions = np.arange(region_of.max() + 1)
        partner, mean = links.best(len(regions))
        joins = (mean > _SAME_OBJECT) & (partner[partner] == regions) & (partner < regions)
        if not joins.any():
            return region_of, links
        merged = np.cumsum(~joins) - 1
        merged[joins] = merged[partner[joins]]
        links = _Links.gather(merged[links.first], merged[links.second], links.total, links.pairs)
        region_of = merged[region_of]
