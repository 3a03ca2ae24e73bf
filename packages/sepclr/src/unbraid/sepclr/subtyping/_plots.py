"""Plots of the subtypes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from unbraid.sepclr.geometry import Floats, Labels, directions
from unbraid.sepclr.subtyping._assignment import Assignment
from unbraid.shared.report import new_figure

_MOST_POINTS = 2000  # of each side
_MOST_MARKERS = 30
_DRAWN_SATURATION = 8.0  # more than the clustering has, so that the controls bunch up
_LEAST_FLOW = 0.05  # of a cluster, for a line to be drawn into it
_NO_SUBTYPE = "0.25"  # a dark grey


def overview(placed: Assignment) -> Figure:
    """The patients in the colours of their groups, over the controls."""
    figure, (panel,) = new_figure(1, height=4.6)
    figure.set_figwidth(7.5)
    points, names = _plane(placed)
    cohort = placed.cohort
    shown = placed.usable & (np.random.default_rng(0).random(len(cohort)) < _share_shown(placed))
    size = 9 if shown.sum() > 500 else 22
    controls = points[shown & ~cohort.is_target]
    if len(controls):
        panel.scatter(*controls.T, s=size, color="0.8", linewidths=0, label="controls")
    if placed.partition is None:
        panel.scatter(*points[shown & cohort.is_target].T, s=size, linewidths=0, label="patients")
    for label in placed.groups:
        name = placed.name(label)
        style = {"color": _colour(label), "linewidths": 0}
        if label not in placed.subtypes:
            marker = "+" if name == "like controls" else "x"
            style = {"color": _NO_SUBTYPE, "marker": marker, "linewidths": 0.6}
        panel.scatter(*points[shown & (placed.labels == label)].T, s=size, label=name, **style)
    panel.set(xlabel=names[0], ylabel=names[1])
    if placed.partition is not None:
        panel.set(xticks=[], yticks=[])
    handles = dict(zip(*panel.get_legend_handles_labels()[::-1], strict=True))
    figure.legend(handles.values(), handles.keys(), loc="outside right upper", frameon=False)
    return figure


def _colour(subtype: int) -> str:
    """Matplotlib's cycle without its grey, which is the controls'."""
    return f"C{(0, 1, 2, 3, 4, 5, 6, 8, 9)[subtype % 9]}"


def _share_shown(placed: Assignment) -> Floats:
    """For each row, the share of its side that fits in the picture."""
    is_target = placed.cohort.is_target
    return np.asarray(_MOST_POINTS / np.where(is_target, is_target.sum(), (~is_target).sum()))


def _plane(placed: Assignment) -> tuple[Floats, list[str]]:
    """Each row's place `(M, 2)` in the plane that shows the result best, and its axes' names."""
    space = placed.definition.space
    if placed.partition is None:
        scores = space.codes(placed.vectors) @ placed.definition.axes.weights
        names = [
            f"axis {n}, in standard deviations of the controls" for n in range(scores.shape[1])
        ]
        if len(names) >= 2:
            return scores[:, :2], names
        severity = space.severity(placed.vectors)
        if names:
            return np.c_[scores, severity], [*names, "severity"]
        return np.c_[space.codes(placed.vectors)[:, 0], severity], ["main component", "severity"]
    classifier = placed.partition.classifier
    codes = classifier.space.codes(placed.vectors)
    points = directions(codes, _DRAWN_SATURATION) @ classifier.metric
    groups = classifier.groups
    centres = np.array([classifier.centres[groups == label].mean(0) for label in placed.groups])
    anchors = np.vstack([centres, np.zeros_like(centres[:1])])  # the controls lie at 0
    plane = np.linalg.svd(anchors - anchors.mean(0), full_matrices=False).Vh[:2]
    places = np.pad(points @ plane.T, ((0, 0), (0, 2 - len(plane))))
    return places, ["the direction that best tells the groups apart", "the next best"]


def marker_map(markers: pd.DataFrame) -> Figure:
    """Each subtype's strongest markers, by their effect size against the other patients."""
    own = markers[markers["against"] == "other targets"]
    each = max(_MOST_MARKERS // own["subtype"].nunique(), 2)
    names = own.groupby("subtype").head(each)["feature"].unique()
    effects = own.pivot(index="subtype", columns="feature", values="effect_size")
    effects = effects.reindex(columns=names)
    size = (max(0.32 * len(names) + 2.2, 5), 0.35 * len(effects) + 2.2)
    figure = Figure(size, layout="constrained")
    panel = figure.add_subplot()
    image = panel.imshow(effects, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    labels = [name[:28] for name in names]
    panel.set_xticks(
        range(len(names)), labels, rotation=60, ha="right", fontsize=8, parse_math=False
    )
    panel.set_yticks(range(len(effects)), [f"subtype {label}" for label in effects.index])
    figure.colorbar(image, ax=panel, label="Cliff's δ")
    return figure


def survival_curves(curves: pd.DataFrame) -> Figure:
    """A panel of Kaplan-Meier curves for each outcome."""
    outcomes = curves.groupby("outcome", sort=False)
    figure, panels = new_figure(len(outcomes), 2, height=3.8)
    figure.set_figwidth(5.5 * min(len(outcomes), 2))
    for panel, (name, steps) in zip(panels, outcomes, strict=True):
        time, _, event = str(name).partition(":")
        for subtype, curve in steps.groupby("subtype", dropna=False):
            if pd.isna(subtype):
                _add_curve(panel, curve, "no subtype", _NO_SUBTYPE)
            else:
                _add_curve(panel, curve, f"subtype {subtype}", _colour(int(subtype)))
        panel.set_ylim(0, 1.02)
        panel.set_xlabel(time, parse_math=False)
        panel.set_ylabel(f"share without the event ({event})", parse_math=False)
        panel.legend(frameon=False)
    return figure


def _add_curve(panel: Axes, curve: pd.DataFrame, label: str, colour: str) -> None:
    panel.step(curve["time"], curve["survival"], where="post", label=label, color=colour)
    panel.fill_between(
        curve["time"], curve["low"], curve["high"], step="post", color=colour, alpha=0.12, lw=0
    )


def cluster_tree(levels: Sequence[Labels]) -> Figure:
    """How the patients' clusters `(N,)` split from one k to the next."""
    figure, (panel,) = new_figure(1, height=0.9 + 0.7 * len(levels))
    figure.set_figwidth(9)
    box = {"boxstyle": "round", "facecolor": "white", "edgecolor": "0.4"}
    parents = np.zeros(len(levels[0]), int)
    parent_places = np.array([0.5])
    for row, labels in enumerate(levels, 1):
        flows = np.zeros((len(parent_places), labels.max() + 1))
        np.add.at(flows, (parents, labels), 1)
        sizes = flows.sum(0)
        under_parents = parent_places @ flows / sizes.clip(1)
        places = (np.argsort(np.argsort(under_parents, kind="stable")) + 0.5) / len(sizes)
        for old, new in np.argwhere(flows > _LEAST_FLOW * sizes):
            width = 0.5 + 16 * flows[old, new] / len(labels)
            panel.plot([parent_places[old], places[new]], [row - 1, row], color="0.6", lw=width)
        for label, (place, size) in enumerate(zip(places, sizes, strict=True)):
            panel.text(place, row, f"{label}: {size:.0f}", ha="center", va="center", bbox=box)
        parents = labels
        parent_places = places
    panel.set(xlim=(0, 1), ylim=(len(levels) + 0.5, 0), xticks=[])
    panel.set_yticks(range(1, len(levels) + 1), [f"k = {one.max() + 1}" for one in levels])
    return figure
