"""The earlier place of these names, until their importers have moved."""

from unbraid.shared.data.tables._reading import TABLE_SUFFIXES, is_in_parts, read_table

__all__ = ["TABLE_SUFFIXES", "is_in_parts", "read_table"]
