"""Subtypes of patients, and the features that mark them."""

from unbraid.sepclr.subtyping._assign import Subtyping, evidence_table, subtypes
from unbraid.sepclr.subtyping._markers import find_markers
from unbraid.sepclr.subtyping._reference import Reference

__all__ = ["Reference", "Subtyping", "evidence_table", "find_markers", "subtypes"]
