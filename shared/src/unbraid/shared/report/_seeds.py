"""Tables of scores, and the results of an experiment over several seeds."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from unbraid.shared.outputs import Outputs
from unbraid.shared.report._page import Report, Table

Scores = Mapping[str, float]

# These scores are in points or counts, and not in 0..1, so one decimal is enough.
_POINTS = frozenset({"delta", "latent_matching", "contrast", "contrast_score", "segments"})


def score_table(
    scores: Mapping[str, Scores],
    headings: Mapping[str, str],
    caption: str = "",
    *,
    downwards: bool = False,
) -> Table:
    """The rows of `scores` that have any of `headings`, with `NAME_std` as the spread of `NAME`.

    `downwards` gives each score a line, and not a column. It suits many scores.
    """

    def cell(row: Scores, name: str) -> str:
        size = abs(row.get(name, 0))
        if name in _POINTS or size >= 100:
            digits = 1
        elif downwards and 0 < size < 0.1:
            digits = 4
        else:
            digits = 3
        return " ± ".join(f"{row[key]:.{digits}f}" for key in (name, f"{name}_std") if key in row)

    names = [name for name in headings if any(name in row for row in scores.values())]
    lines = [["", *(headings[name] for name in names)]]
    for title, row in scores.items():
        if row.keys() & names:
            lines.append([title, *(cell(row, name) for name in names)])
    if downwards:
        lines = [list(column) for column in zip(*lines, strict=True)]
    header, *rows = lines
    return Table(header, rows, caption)


def mean_scores(runs: Sequence[Scores], names: Iterable[str]) -> dict[str, float]:
    """The mean of each score over the runs that have it, and of several also `NAME_std`."""
    means = {}
    for name in names:
        if values := [scores[name] for scores in runs if name in scores]:
            means[name] = float(np.mean(values))
        if len(values) > 1:
            means[f"{name}_std"] = float(np.std(values, ddof=1))
    return means


def summarise_seeds(
    outputs: Outputs,
    title: str,
    results: Mapping[str, Sequence[Scores]],
    headings: Mapping[str, str],
    published: Mapping[str, Scores],
    *,
    downwards: bool = False,
    report: Report | None = None,
    seeds: int | None = None,
) -> Table:
    """Write `metrics.json` and `report.html`, with means and spreads beside published figures.

    Args:
        outputs: Where they go.
        title: The experiment's name.
        results: Each row's scores, per seed.
        headings: The scores to show, and what to call them.
        published: Rows to show for comparison.
        downwards: As for `score_table`.
        report: A page to add the table to, if there is more to show.
        seeds: How many there were, if a row has other entries than one for each.
    """
    metrics = {row: mean_scores(runs, headings) for row, runs in results.items()}
    metrics |= {row: dict(scores) for row, scores in published.items()}

    seeds = seeds or max(map(len, results.values()))
    caption = "One seed." if seeds == 1 else f"Mean and standard deviation over {seeds} seeds."
    table = score_table(metrics, headings, caption, downwards=downwards)
    report = report or Report(title, "The runs are in the folders beside this page.")
    report.table("Scores", table)
    report.publish(outputs, metrics)
    return table
