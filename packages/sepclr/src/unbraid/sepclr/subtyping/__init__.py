"""Subtypes of patients, and the features that mark them."""

from unbraid.sepclr.subtyping._markers import find_markers
from unbraid.sepclr.subtyping._reference import Reference
