"""Deciding once for a whole file whether `1,020` is 1.02 or 1020, and likewise `1.020`."""

from dataclasses import dataclass, field
from pathlib import Path

from unbraid.shared.data.tables._marks import OTHER_MARK
from unbraid.shared.errors import InputError, note, warn

_MANY_CELLS = 20  # so many with exactly three decimals, beside whole numbers, are no accident
_NAMES = {".": "point", ",": "comma"}


@dataclass
class Evidence:
    """What a file's columns of numbers show about one mark, the point or the comma.

    The three examples say where such a cell is and what it holds, or are empty.
    """

    as_decimal: str = ""
    """A cell such as `0,5`, in which it can only be the decimal mark."""
    as_grouping: str = ""
    """A cell such as `1,020.5` or `1,020,300`, in which it can only group thousands."""
    doubtful: str = ""
    """A cell such as `1,020`."""
    doubtful_column: str = ""
    readings: dict[str, float] = field(default_factory=dict)
    """The value of that cell under each decimal mark."""
    continuing: int = 0
    """How many doubtful cells carry on from whole numbers, as `1,020` does from `987`."""


def decimal_mark_for(
    path: Path, mark: str, evidence: dict[str, Evidence], delimiter: str, given: str | None
) -> str:
    """The decimal mark under which to read the doubtful cells that hold `mark`.

    Cells that can be read in only one way come first, then the mark that the user has `given`,
    then the sizes of the numbers, and last what is usual beside the file's `delimiter`.

    Returns:
        A point or a comma.
    """
    own = evidence[mark]
    other = OTHER_MARK[mark]
    is_workbook = not delimiter  # its true numbers have points, whatever its cells of text have
    if not own.doubtful or (mark == "." and is_workbook and own.as_decimal):
        return mark
    is_grouping = bool(own.as_grouping) or own.continuing >= _MANY_CELLS
    if own.as_decimal and not is_grouping:
        return mark
    if own.as_grouping and not own.as_decimal:
        return other
    if given:
        return given
    if own.as_decimal:
        against = own.as_grouping or "other columns group thousands with it"
        raise _refusal(
            path,
            own,
            f"A {_NAMES[mark]} is the decimal mark where {own.as_decimal}, but {against}.",
        )

    # In a file of commas, a point is a decimal point even if a few cells were typed otherwise.
    other_is_decimal = evidence[other].as_decimal and not (mark == "." and delimiter == ",")
    continues = own.continuing > 0 and (mark == "," or delimiter == ";")
    if is_grouping or other_is_decimal or continues:
        note(f"{path}: a {_NAMES[mark]} groups thousands, as where {own.doubtful}.")
        return other
    return _by_convention(path, mark, own, delimiter)


def _by_convention(path: Path, mark: str, own: Evidence, delimiter: str) -> str:
    """No cell tells. A wrong choice then scales whole columns by 1000, and reorders no values."""
    usual = "," if delimiter == ";" else "."
    if mark == usual:
        return mark
    if mark == "," and delimiter != ",":
        raise _refusal(path, own, "No other number in the file tells which.")
    warn(
        f"{path}: {own.doubtful}. That cell of the column {own.doubtful_column} is read as "
        f"{own.readings['.']:g}, though it could be {own.readings[',']:g}, and so are all like "
        "it. If that is wrong, pass --decimal ,"
    )
    return "."


def _refusal(path: Path, own: Evidence, reason: str) -> InputError:
    low, high = sorted(own.readings.values(), key=abs)
    return InputError(
        f"{path}: {own.doubtful}, which could be {low:g} or {high:g}. {reason} Name the decimal "
        "mark with --decimal, or save the table as xlsx."
    )
