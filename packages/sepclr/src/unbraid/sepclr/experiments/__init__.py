"""Experiments on data with known answers."""

from unbraid.sepclr.experiments._demo import demo
from unbraid.sepclr.experiments._reproduce import reproduce

__all__ = ["demo", "reproduce"]
