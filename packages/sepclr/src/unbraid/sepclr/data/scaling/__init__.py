"""From a table's raw values to rows that distances make sense in."""

from unbraid.sepclr.data.scaling._doubts import describe, doubts, other_units, unusable_rows
from unbraid.sepclr.data.scaling._gaps import with_equal_gaps
from unbraid.sepclr.data.scaling._scaling import Scaling

__all__ = ["Scaling", "describe", "doubts", "other_units", "unusable_rows", "with_equal_gaps"]
