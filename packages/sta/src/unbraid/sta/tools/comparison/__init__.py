"""Whether groups of animals behave differently."""

from unbraid.sta.tools.comparison._compare import compare, compare_annotations
from unbraid.sta.tools.comparison._result import Comparison

__all__ = ["Comparison", "compare", "compare_annotations"]
