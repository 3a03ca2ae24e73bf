"""The numbers that a plot shows, as a table from which it can be drawn again."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

HEADER = ("panel", "series", "mark", "x", "y", "value", "x_label", "y_label")

_Mark = tuple[str, str, float, float, float | None]  # series, kind, x, y and any third number
_MOST_CELLS = 100_000  # an image with more cells is a picture, and no table of results


def plotted_numbers(figure: "Figure") -> Iterator[list[object]]:
    """A row under `HEADER` for each point of a line, dot, bar and cell of a heat map.

    `value` is a bar's length, or the number that sets the colour of a cell or a dot. `x_label` and
    `y_label` are the names on an axis of categories.

    Yields:
        The rows, panel by panel.
    """
    panels = [panel for panel in figure.axes if panel.get_label() != "<colorbar>"]
    for number, panel in enumerate(panels, 1):
        title = panel.get_title() or panel.get_title("left") or str(number)
        x_names = _category_names(panel.xaxis)
        y_names = _category_names(panel.yaxis)
        for series, kind, x, y, value in (
            *_lines(panel),
            *_sets(panel),
            *_bars(panel),
            *_cells(panel),
        ):
            if np.isfinite(x) and np.isfinite(y):
                yield [title, series, kind, x, y, value, x_names.get(x), y_names.get(y)]


def _category_names(axis: "Axis") -> dict[float, str]:
    from matplotlib.category import StrCategoryLocator
    from matplotlib.ticker import FixedLocator

    if not isinstance(axis.get_major_locator(), FixedLocator | StrCategoryLocator):
        return {}
    names = [label.get_text() for label in axis.get_ticklabels()]
    return dict(zip(map(float, axis.get_ticklocs()), names, strict=False))


def _series(artist: "Artist", number: int) -> str:
    """Its name in the legend. matplotlib starts the names that it makes up with an underscore."""
    label = str(artist.get_label() or "_")
    return str(number) if label.startswith("_") else label


def _lines(panel: "Axes") -> Iterator[_Mark]:
    for number, line in enumerate(panel.lines, 1):
        if line.get_transform() == panel.transData:  # a rule across the panel has no points
            for x, y in np.asarray(line.get_xydata()).tolist():
                yield _series(line, number), "line", x, y, None


def _sets(panel: "Axes") -> Iterator[_Mark]:
    """Scattered dots, and the corners of bands, error bars and other segments."""
    from matplotlib.collections import LineCollection, PathCollection, PolyCollection

    for number, collection in enumerate(panel.collections, 1):
        series = _series(collection, number)
        if isinstance(collection, PathCollection):
            points = np.asarray(collection.get_offsets()).tolist()
            colours = collection.get_array()
            values = [None] * len(points) if colours is None else np.asarray(colours).tolist()
            for (x, y), value in zip(points, values, strict=True):
                yield series, "dot", x, y, value
        elif isinstance(collection, LineCollection | PolyCollection):
            kind = "segment" if isinstance(collection, LineCollection) else "band"
            for path in collection.get_paths():
                for x, y in np.asarray(path.vertices).tolist():
                    yield series, kind, x, y, None


def _bars(panel: "Axes") -> Iterator[_Mark]:
    """Each bar by the middle of its far end, and its length."""
    from matplotlib.container import BarContainer

    groups = [group for group in panel.containers if isinstance(group, BarContainer)]
    for number, group in enumerate(groups, 1):
        series = _series(group, number)  # type: ignore[arg-type]
        for bar in group:
            x, y = map(float, bar.get_center())
            if group.orientation == "horizontal":
                length = float(bar.get_width())
                yield series, "bar", x + length / 2, round(y, 9), length
            else:
                length = float(bar.get_height())
                yield series, "bar", round(x, 9), y + length / 2, length


def _cells(panel: "Axes") -> Iterator[_Mark]:
    """Each cell of a heat map by its centre."""
    for number, image in enumerate(panel.images, 1):
        values: NDArray[np.float64] = np.ma.asarray(image.get_array(), float).filled(np.nan)
        if values.ndim != 2 or values.size > _MOST_CELLS:
            continue
        left, right, bottom, top = image.get_extent()
        first, last = (top, bottom) if image.origin == "upper" else (bottom, top)
        xs = _centres(left, right, values.shape[1])
        ys = _centres(first, last, values.shape[0])
        for (row, column), value in np.ndenumerate(values):
            known = float(value) if np.isfinite(value) else None
            yield _series(image, number), "cell", xs[column], ys[row], known


def _centres(start: float, end: float, count: int) -> list[float]:
    step = (end - start) / count
    return [round(float(start + (index + 0.5) * step), 9) for index in range(count)]
