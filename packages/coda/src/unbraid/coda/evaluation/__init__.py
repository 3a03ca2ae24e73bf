"""Scores and the report."""

from unbraid.coda.evaluation._evaluate import evaluate
from unbraid.coda.evaluation._report import write_report, write_training_report
from unbraid.shared.discovery import Evaluation, Segmentation
