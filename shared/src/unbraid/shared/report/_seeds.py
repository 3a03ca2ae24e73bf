"""The results of an experiment over several seeds."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from unbraid.shared.report._exports import write_json
from unbraid.shared.report._page import Report, Table

Scores = Mapping[str, float]

_POINTS = frozenset({"delta"})  # every other score is in 0..1


def summarise_seeds(
    folder: Path,
    title: str,
    results: Mapping[str, Sequence[Scores]],
    headings: Mapping[str, str],
    published: Mapping[str, Scores],
    *,
    downwards: bool = False,
) -> Table:
    """Write `metrics.json` and `report.html`, with means and spreads beside published figures.

    Args:
        folder: Where they go.
        title: The experiment's name.
        results: Each row's scores, per seed.
        headings: The scores to show, and what to call them.
        published: Rows to show for comparison.
        downwards: Give each score a line, and not a column. It suits many scores.
    """
    metrics: dict[str, dict[str, float]] = {}
    for row, runs in results.items():
        metrics[row] = {}
        for name in headings:
            values = [scores.get(name, np.nan) for scores in runs]
            metrics[row][name] = float(np.mean(values))
            if len(values) > 1:
                metrics[row][f"{name}_std"] = float(np.std(values, ddof=1))
    metrics |= {row: dict(scores) for row, scores in published.items()}

    def cell(scores: Scores, name: str) -> str:
        digits = 1 if name in _POINTS or abs(scores.get(name, 0)) >= 100 else 3
        return " ± ".join(
            f"{scores[key]:.{digits}f}" for key in (name, f"{name}_std") if key in scores
        )

    seeds = len(next(iter(results.values())))
    table = Table(
        ["", *headings.values()],
        [[row, *(cell(scores, name) for name in headings)] for row, scores in metrics.items()],
        "One seed." if seeds == 1 else f"Mean and standard deviation over {seeds} seeds.",
    )
    if downwards:
        header, *lines = zip(table.header, *table.rows, strict=True)
        table = Table(header, lines, table.caption)
    write_json(folder / "metrics.json", metrics)
    report = Report(title, "The runs are in the folders beside this page.")
    report.table("Scores", table)
    report.save(folder / "report.html")
    return table
