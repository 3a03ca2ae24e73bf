"""Experiments on data with known answers."""

from unbraid.psa.experiments._demo import demo

__all__ = ["demo"]
