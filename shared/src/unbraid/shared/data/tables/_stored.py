"""The earlier place of this function, until its importer has moved."""

from pathlib import Path


def count_cells(path: Path, is_workbook: bool, most: int) -> int:
    """More than `most` if a text file has more cells than that."""
    from unbraid.shared.data.tables.formats import delimited

    return most + 1 if delimited.has_more_cells(path, most) else 0
