"""Plots. They never touch pyplot, so they need no display and leave the user's figures alone."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NOT_CURVES = frozenset({"step", "seconds", "learning_rate"})
_LOG_SCALE_RANGE = 20  # a curve that spans more than this factor gets a logarithmic axis


def new_figure(panels: int, columns: int = 3, height: float = 2.8) -> "tuple[Figure, list[Any]]":
    """A figure with that many plain axes, in rows of `columns`."""
    from matplotlib.figure import Figure

    columns = min(columns, panels)
    rows = math.ceil(panels / columns)
    figure = Figure(figsize=(3.8 * columns, height * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(panels)]
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, axes


def curves(history: Sequence[Mapping[str, float]]) -> "Figure":
    """A panel for each logged term, with its held-out value where there is one."""
    keys = (key.removeprefix("val_") for row in history for key in row if key not in _NOT_CURVES)
    names = sorted(dict.fromkeys(keys), key=lambda name: name != "loss") or ["loss"]
    figure, axes = new_figure(len(names))
    _fix_margins(figure)
    for name, panel in zip(names, axes, strict=True):
        values: list[float] = []
        for key, label, style in ((name, "training", "C0-"), (f"val_{name}", "held out", "C1.-")):
            if points := [(row["step"], row[key]) for row in history if key in row]:
                panel.plot(*zip(*points, strict=True), style, label=label)
                values += [value for _, value in points]
        if values and min(values) > 0 and max(values) > _LOG_SCALE_RANGE * min(values):
            panel.set_yscale("log")
        panel.set(title=name.replace("_", " "), xlabel="step")
        if values:
            panel.legend(frameon=False)
    return figure


def _fix_margins(figure: "Figure") -> None:
    """Room for numbers, a title and an axis label. Fitting it would draw every panel twice."""
    width, height = figure.get_size_inches()
    figure.set_layout_engine(None)
    figure.subplots_adjust(
        0.95 / width, 0.5 / height, 1 - 0.15 / width, 1 - 0.45 / height, wspace=0.41, hspace=0.52
    )


def spelt_out(figure: "Figure") -> list[str]:
    """Put a number in place of each text that its font cannot draw, and say what they stand for."""
    from matplotlib import font_manager

    numbers: dict[str, str] = {}

    def legible(text: str) -> str:
        if text.isascii():
            return text
        font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
        if all(font.get_char_index(ord(letter)) for letter in "".join(text.split())):
            return text
        return numbers.setdefault(text, f"[{len(numbers) + 1}]")

    change_texts(figure, legible)
    return [f"{number} is {text}." for text, number in numbers.items()]


def change_texts(figure: "Figure", change: Callable[[str], str]) -> None:
    """Pass every text of a figure through `change`."""
    from matplotlib import ticker
    from matplotlib.text import Text

    for panel in figure.axes:
        for axis in (panel.xaxis, panel.yaxis):
            if isinstance(axis.get_major_locator(), ticker.FixedLocator):
                # Drawing makes these labels again, so the axis itself has to be told.
                labels = [label.get_text() for label in axis.get_ticklabels()]
                changed = [change(label) for label in labels]
                if changed != labels:
                    axis.set_ticklabels(changed)
    for text in figure.findobj(Text):
        text.set_text(change(text.get_text()))
