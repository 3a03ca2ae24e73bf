"""Subtypes of patients, and the features that mark them."""

from unbraid.sepclr.subtyping._explanations import Explanation, explain_finding, explain_subtypes
from unbraid.sepclr.subtyping._markers import find_markers, subtype_p_values
from unbraid.sepclr.subtyping._reference import Reference
