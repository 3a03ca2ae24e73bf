"""Subtypes of patients: finding them, a verdict on each, and what marks them.

`define` finds a cohort's subtypes, by a `Search` in a salient space. `assign` places any patients
in those, and `describe` makes the tables and the verdict. `subtypes` is the verb.
"""

from unbraid.sepclr.subtyping._assignment import Assignment, assign
from unbraid.sepclr.subtyping._definition import (
    Definition,
    check_usable,
    define,
    defining_rows,
    sample_of,
    table_vectors,
)
from unbraid.sepclr.subtyping._explanations import Explanation, explain_finding, explain_subtypes
from unbraid.sepclr.subtyping._outcomes import check_outcomes
from unbraid.sepclr.subtyping._replication import (
    Replication,
    replicate,
    replication_sentence,
    replication_table,
)
from unbraid.sepclr.subtyping._result import Subtyping, describe
from unbraid.sepclr.subtyping._search import Rule, Search
from unbraid.sepclr.subtyping._space import Sample
from unbraid.sepclr.subtyping._storage import SUBTYPES, load_definition, save_definition
from unbraid.sepclr.subtyping._verb import subtypes

__all__ = [
    "SUBTYPES",
    "Assignment",
    "Definition",
    "Explanation",
    "Replication",
    "Rule",
    "Sample",
    "Search",
    "Subtyping",
    "assign",
    "check_outcomes",
    "check_usable",
    "define",
    "defining_rows",
    "describe",
    "explain_finding",
    "explain_subtypes",
    "load_definition",
    "replicate",
    "replication_sentence",
    "replication_table",
    "sample_of",
    "save_definition",
    "subtypes",
    "table_vectors",
]
