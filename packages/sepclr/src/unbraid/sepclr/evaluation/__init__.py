"""Scores, findings and the report."""

from unbraid.sepclr.evaluation._evaluate import (
    evaluate,
    finish_run,
    held_out_scores,
    held_out_verdict,
)
from unbraid.sepclr.evaluation._exposure import EXPOSURE, exposure
from unbraid.sepclr.evaluation._results import Evaluation
from unbraid.sepclr.evaluation._scoring import Scored, score

__all__ = [
    "EXPOSURE",
    "Evaluation",
    "Scored",
    "evaluate",
    "exposure",
    "finish_run",
    "held_out_scores",
    "held_out_verdict",
    "score",
]
