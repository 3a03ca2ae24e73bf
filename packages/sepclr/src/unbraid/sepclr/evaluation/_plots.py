"""The picture of the two spaces."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

from unbraid.sepclr.data.cohort import Attribute, Cohort
from unbraid.sepclr.geometry import ControlCentroid, Floats, Mask
from unbraid.sepclr.inference import Embedding
from unbraid.shared.report import new_figure

_MOST_POINTS = 1500
_MOST_COLOURINGS = 6
_COLUMNS = 4
_MOST_DRAWN = 50  # categories of one colouring
_MOST_IN_LEGEND = 10


def spaces(cohort: Cohort, held_out: Mask, codes: Embedding) -> Figure:
    """Held-out samples in both spaces, in the colours of all that is known of them."""
    rows = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(held_out))[:_MOST_POINTS])
    target = cohort.is_target
    sides = np.where(target, "target", "background")
    by_side = Attribute(sides, np.ones(len(cohort), bool), categorical=True, salient=False)
    colourings = [("side", by_side), *cohort.attributes.items()][:_MOST_COLOURINGS]
    columns = min(len(colourings), _COLUMNS)
    bands = math.ceil(len(colourings) / columns)  # each has a row of panels for each space
    figure, axes = new_figure(2 * bands * columns, columns, height=3.4)
    for panel in axes:
        panel.set_visible(False)
    directions = ControlCentroid.of(codes.salient[~target]).directions(codes.salient)
    for row, (space, code) in enumerate((("salient", directions), ("common", codes.common))):
        padded = np.pad(code[rows], ((0, 0), (0, 1)))  # a space may have a single dimension
        points = PCA(2, random_state=0).fit_transform(padded)
        for number, (name, attribute) in enumerate(colourings):
            band, column = divmod(number, columns)
            panel = axes[(2 * band + row) * columns + column]
            applies = attribute.known & target if attribute.salient else attribute.known
            _scatter(panel, points, attribute._replace(known=applies).subset(rows))
            panel.set(visible=True, xticks=[], yticks=[])
            panel.set_title(f"{space}, by {name}", parse_math=False)
    return figure


def _scatter(panel: Axes, points: Floats, colouring: Attribute) -> None:
    values = colouring.values
    known = colouring.known
    size = 8 if len(points) > 300 else 20
    x, y = points.T
    panel.scatter(x[~known], y[~known], color="0.3", marker="+", s=8, linewidths=0.4, zorder=3)
    if not colouring.categorical:
        dots = panel.scatter(x[known], y[known], c=values[known], s=size, linewidths=0, alpha=0.8)
        panel.figure.colorbar(dots, ax=panel)
        return
    names, counts = np.unique(values[known], return_counts=True)
    marks = []
    for name, count in zip(names[:_MOST_DRAWN], counts, strict=False):
        own = known & (values == name)
        layer = 2 - count / len(points)  # the rarest kind is on top, so that no other hides it
        marks.append(panel.scatter(x[own], y[own], size, linewidths=0, alpha=0.8, zorder=layer))
    if 0 < len(names) <= _MOST_IN_LEGEND:
        legend = panel.legend(
            marks,
            [str(name)[:18] for name in names],
            fontsize=7,
            frameon=False,
            loc="upper center",
            bbox_to_anchor=(0.5, 0),
            ncols=3,
            columnspacing=0.6,
            handletextpad=0.1,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
