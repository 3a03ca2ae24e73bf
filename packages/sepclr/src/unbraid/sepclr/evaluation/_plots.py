"""The report's plots."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray
from sklearn.decomposition import PCA

from unbraid.sepclr.clusters import ControlCentroid
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.columns import Attribute
from unbraid.sepclr.data.split import ProbeSplit
from unbraid.sepclr.inference import Embedding
from unbraid.sepclr.results import Evaluation
from unbraid.shared.report import new_figure

_MOST_POINTS, _MOST_COLOURINGS, _MOST_MARKERS = 1500, 6, 30


def spaces(result: Evaluation, cohort: Cohort, split: ProbeSplit, codes: Embedding) -> Figure:
    """Held-out samples in both spaces, in the colours of all that is known of them."""
    rows = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(split.test))[:_MOST_POINTS])
    target = cohort.is_target
    sides = Attribute(
        np.where(target, "target", "background"), np.ones(len(cohort), bool), True, False
    )
    colourings = [("side", sides), *cohort.attributes.items()][:_MOST_COLOURINGS]
    if result.subtypes is not None and result.subtypes.believable:
        labels = np.zeros(len(cohort), int)
        labels[target] = result.subtypes.labels
        colourings.append(("subtype found", Attribute(labels, target, True, True)))
    columns = min(len(colourings), 4)
    bands = -(-len(colourings) // columns)
    figure, axes = new_figure(2 * bands * columns, columns, height=3.4)
    for panel in axes:
        panel.set_visible(False)
    directions = ControlCentroid.of(codes.salient[~target]).directions(codes.salient)
    for row, (space, code) in enumerate((("salient", directions), ("common", codes.common))):
        padded = np.pad(code[rows], ((0, 0), (0, 1)))  # a space may have a single dimension
        points = PCA(2, random_state=0).fit_transform(padded)
        for number, (name, attribute) in enumerate(colourings):
            panel = axes[(2 * (number // columns) + row) * columns + number % columns]
            shown = (attribute.known & (target | (not attribute.salient)))[rows]
            _scatter(panel, points, attribute.values[rows], shown, attribute.categorical)
            panel.set(visible=True, xticks=[], yticks=[])
            panel.set_title(f"{space}, by {name}", parse_math=False)
    return figure


def _scatter(
    panel: Any,
    points: NDArray[Any],
    values: NDArray[Any],
    shown: NDArray[np.bool_],
    categorical: bool,
) -> None:
    style = {"s": 8 if len(points) > 300 else 20, "linewidths": 0, "alpha": 0.8}
    panel.scatter(*points[~shown].T, color="0.3", marker="+", s=8, linewidths=0.4, zorder=3)
    if not categorical:
        panel.figure.colorbar(panel.scatter(*points[shown].T, c=values[shown], **style), ax=panel)
        return
    # The rarest kind is drawn last, so that no other hides it.
    names, counts = np.unique(values[shown], return_counts=True)
    marks = [
        panel.scatter(*points[shown & (values == name)].T, zorder=2 - count / len(points), **style)
        for name, count in zip(names[:50], counts, strict=False)
    ]
    if 0 < len(names) <= 10:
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


def heat_map(markers: pd.DataFrame) -> Figure:
    """Each subtype's strongest markers, by their effect size against the other targets."""
    own = markers[markers["against"] == "other targets"]
    each = max(_MOST_MARKERS // own["subtype"].nunique(), 2)
    names = own.groupby("subtype").head(each)["feature"].unique()
    effects = own.pivot(index="subtype", columns="feature", values="effect_size").reindex(
        columns=names
    )
    figure = Figure(
        (max(0.32 * len(names) + 2.2, 5), 0.35 * len(effects) + 2.2), layout="constrained"
    )
    panel = figure.add_subplot()
    image = panel.imshow(effects, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    labels = [name[:28] for name in names]
    panel.set_xticks(
        range(len(names)), labels, rotation=60, ha="right", fontsize=8, parse_math=False
    )
    panel.set_yticks(range(len(effects)), [f"subtype {label}" for label in effects.index])
    figure.colorbar(image, ax=panel, label="Cliff's δ")
    return figure


def splits(levels: Sequence[NDArray[Any]]) -> Figure:
    """A tree of the targets' subtypes `(N,)` at one k after another."""
    figure, (panel,) = new_figure(1, height=0.9 + 0.7 * len(levels))
    figure.set_figwidth(9)
    before, earlier = np.zeros(len(levels[0]), int), np.array([0.5])
    for row, labels in enumerate(levels, 1):
        flows = np.zeros((len(earlier), labels.max() + 1))
        np.add.at(flows, (before, labels), 1)
        sizes = flows.sum(0)
        order = np.argsort(np.argsort(earlier @ flows / sizes.clip(1), kind="stable"))
        places = (order + 0.5) / len(order)
        for old, new in np.argwhere(flows > 0.05 * sizes):
            width = 0.5 + 16 * flows[old, new] / len(labels)
            panel.plot([earlier[old], places[new]], [row - 1, row], color="0.6", lw=width)
        box = {"boxstyle": "round", "facecolor": "white", "edgecolor": "0.4"}
        for label, (place, size) in enumerate(zip(places, sizes, strict=True)):
            panel.text(place, row, f"{label}: {size:.0f}", ha="center", va="center", bbox=box)
        before, earlier = labels, places
    panel.set(xlim=(0, 1), ylim=(len(levels) + 0.5, 0), xticks=[])
    panel.set_yticks(range(1, len(levels) + 1), [f"k = {one.max() + 1}" for one in levels])
    return figure
