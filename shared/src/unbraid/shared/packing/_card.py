"""A model card, from a run's settings and scores."""

import html
import re
from collections.abc import Iterable, Mapping
from typing import Any

from unbraid.shared.config import flag


def model_card(
    record: Mapping[str, Any], step: int, scores: Mapping[str, Any], use: str, public_data: bool
) -> str:
    """The README of a packed run, with the hub's front matter."""
    method = record["method"]
    counts = record["data"].items()
    size = ", ".join(f"{count:,} {name}" for name, count in counts if isinstance(count, int))
    preset = f", from the preset `{record['preset']}`" if record.get("preset") else ""
    lines = ["---", "library_name: unbraid", "tags:", f"- {method}", "---", ""]
    lines += [f"# A model of Unbraid's `{method}`", ""]
    lines += [f"It was trained for {step:,} steps on {size or 'generated data'}{preset}.", ""]
    lines += ["```sh", use, "```", "", "## Scores", ""]
    rows = {row: found for row, found in scores.items() if isinstance(found, Mapping)}
    if names := dict.fromkeys(name for found in rows.values() for name in found):
        lines += [
            "From the run's own report. `initialised` is the model before its first step.",
            "",
        ]
        cells = ([name, *(found.get(name) for found in rows.values())] for name in names)
        lines += _table(["score", *rows], cells)
    else:
        lines += ["The run has none, since it was not scored against any truth."]
    lines += ["", "## What it holds", ""]
    lines.append(
        "Weights, settings, the names of columns and categories, and statistics of the whole data, "
        "such as means. It has no checkpoints, file names, ids, or codes of single rows. Weights "
        "that were fitted to few rows can still give something of those away."
    )
    if public_data:
        lines[-1] += " The data was declared public, so that was not measured."
    settings = ([flag(name), value] for name, value in record["settings"].items())
    return "\n".join([*lines, "", "## Settings", "", *_table(["flag", "value"], settings), ""])


def _table(header: list[str], rows: Iterable[list[Any]]) -> list[str]:
    lines = ["| " + " | ".join(map(_cell, row)) + " |" for row in (header, *rows)]
    return [lines[0], "| --- " * len(header) + "|", *lines[1:]]


def _cell(value: Any) -> str:
    """A user's text stays text."""
    if isinstance(value, list):
        return " ".join(map(_cell, value))
    if value is None:
        return ""
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    return re.sub(r"[\\|*`\[\]]", r"\\\g<0>", html.escape(" ".join(text.split()), False))
