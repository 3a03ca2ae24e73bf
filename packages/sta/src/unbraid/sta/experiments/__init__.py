"""Experiments on motions that are known."""

from unbraid.sta.experiments._demo import demo
from unbraid.sta.experiments._reproduce import reproduce

__all__ = ["demo", "reproduce"]
