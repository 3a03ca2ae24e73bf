"""Scores, warnings and the report."""

from unbraid.sta.evaluation._behaviour_report import add_following
from unbraid.sta.evaluation._behaviours import evaluate_tracks
from unbraid.sta.evaluation._evaluate import evaluate
from unbraid.sta.evaluation._motions import evaluate_clips
from unbraid.sta.evaluation._sections import PAGE_INCHES, add_unseen_time, plain_text
from unbraid.sta.results import Evaluation

__all__ = [
    "PAGE_INCHES",
    "Evaluation",
    "add_following",
    "add_unseen_time",
    "evaluate",
    "evaluate_clips",
    "evaluate_tracks",
    "plain_text",
]
