"""What an evaluation found."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from unbraid.shared.report import Table, score_table


@dataclass(frozen=True)
class Evaluation:
    """What an evaluation found."""

    scores: dict[str, dict[str, float]]
    """Each row's scores by name, as in `metrics.json`."""
    matched: dict[str, int]
    """The field of each true motion, where those are known."""
    warnings: list[str]
    caption: str
    more: Mapping[str, Table] = field(default_factory=dict)
    """Further tables, by title."""

    def tables(self) -> dict[str, Table]:
        """The tables of scores by title, as every method gives them."""
        return {"Scores": self.table(), **self.more}

    def table(self) -> Table:
        """A column per row of `scores`."""
        names = [name for name in self.scores["model"] if "equivariance_error_" not in name]
        rows = {row.replace("_", " "): scores for row, scores in self.scores.items()}
        headings = {name: name.replace("_", " ") for name in names}
        return score_table(rows, headings, self.caption, downwards=True)
