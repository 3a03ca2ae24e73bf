"""Scores, findings and the report."""

from unbraid.sepclr.evaluation._evaluate import (
    evaluate,
    evaluate_cohort,
    held_out_scores,
    keep_reference,
)
from unbraid.sepclr.evaluation._exposure import exposure
from unbraid.sepclr.evaluation._report import write_curves
from unbraid.sepclr.evaluation._scoring import Scored, score
from unbraid.sepclr.results import Evaluation
