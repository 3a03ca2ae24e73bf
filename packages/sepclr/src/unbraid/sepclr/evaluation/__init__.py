"""Scores, findings and the report."""

from unbraid.sepclr.evaluation._evaluate import evaluate, evaluate_cohort, held_out_scores
from unbraid.sepclr.evaluation._report import write_curves
from unbraid.sepclr.results import Evaluation

__all__ = ["Evaluation", "evaluate", "evaluate_cohort", "held_out_scores", "write_curves"]
