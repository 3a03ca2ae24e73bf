"""Scores, warnings and the report."""

from unbraid.sta.evaluation._behaviour import evaluate_tracks
from unbraid.sta.evaluation._behaviour_report import add_following
from unbraid.sta.evaluation._evaluate import evaluate, evaluate_clips
from unbraid.sta.results import Evaluation
