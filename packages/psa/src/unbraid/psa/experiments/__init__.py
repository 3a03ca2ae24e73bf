"""Experiments on data with known answers."""

from unbraid.psa.experiments._demo import demo
from unbraid.psa.experiments._reproduce import reproduce

__all__ = ["demo", "reproduce"]
