"""Working as one of several processes. With one process, all of this does nothing."""

from unbraid.shared.processes._batch_norm import global_batch_norm
from unbraid.shared.processes._group import add_up, count, on_main, rank, spread, together
from unbraid.shared.processes._rows import (
    Rows,
    batch_mean,
    batch_sum,
    gathered,
    normal_like,
    own,
    rows_of,
    sharing,
)

__all__ = [
    "Rows",
    "add_up",
    "batch_mean",
    "batch_sum",
    "count",
    "gathered",
    "global_batch_norm",
    "normal_like",
    "on_main",
    "own",
    "rank",
    "rows_of",
    "sharing",
    "spread",
    "together",
]
