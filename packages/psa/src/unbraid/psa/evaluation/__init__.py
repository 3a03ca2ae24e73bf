"""Scores, comparisons and reports."""

from unbraid.psa.evaluation._agreement import Comparison
from unbraid.psa.evaluation._comparison import compare
from unbraid.psa.evaluation._evaluate import evaluate
from unbraid.psa.evaluation._report import write_training_report
from unbraid.shared.discovery import Evaluation
