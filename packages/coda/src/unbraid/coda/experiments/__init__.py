"""Experiments on data with known answers."""

from unbraid.coda.experiments._demo import demo
from unbraid.coda.experiments._reproduce import reproduce

__all__ = ["demo", "reproduce"]
