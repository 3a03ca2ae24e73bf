"""How people write numbers, ids and missing values in one cell."""

import re
from typing import NamedTuple

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "null", "none", "missing", "-", "--", "–", "—", ".", "?"}
    | {"#n/a", "#div/0!", "#value!", "#num!", "#null!", "#ref!", "#name?", "<na>"}
    | {"not available", "not applicable", "not reported", "unknown", "'--"}
)
"""The marks of a missing number, in lower case."""
OTHER_MARK = {".": ",", ",": "."}

_UNKNOWN = frozenset({"n/a", "n.a.", "nan", "?", "#n/a", "<na>", "not available", "not reported"})
_REMARK = re.compile(r"\[[A-Za-z ]+\]")  # such as [Not Available]
_ID_NAME = re.compile(r"(?i:(^|.*[\W_])[efi]?id|unnamed[_:] ?\d+)|.*[a-z](ID|Id)")

_PLAIN_DIGITS = str.maketrans("−－０１２３４５６７８９．，％", "--0123456789.,%")
_SPACERS = "'’ \u00a0\u202f\u2009"  # these group thousands under either decimal mark
_WITHOUT_SPACERS = str.maketrans("", "", _SPACERS)


def _number_pattern(decimal: str) -> re.Pattern[str]:
    group = f"[{OTHER_MARK[decimal]}{_SPACERS}]"
    in_thousands = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+"
    in_lakhs = rf"[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    digits = rf"(?:\d+|{in_thousands}|{in_lakhs})(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[+-]?(?:(?:{digits})(?:[eE][+-]?\d+)?|(?i:inf|infinity))", re.ASCII)


_NUMBER = {mark: _number_pattern(mark) for mark in OTHER_MARK}
_LIMIT = re.compile(r"(?:[<>]=?|[≤≥]|\*{1,3}) ?(.+)|(.+?)(?:\+| ?\*{1,3})")  # <0.01, *16.4, 89+
_WITH_UNIT = re.compile(r"(-?)([$€£¥]?)\s?([^%$€£¥]+?)\s?([%$€£¥]?)")


class Number(NamedTuple):
    """What one cell says by itself. `1,020` has two readings, and `0,5` has one."""

    with_point: float | None
    """Its value if the decimal mark is a point, or None if it cannot be one."""
    with_comma: float | None
    """The same for a comma."""
    is_limit: bool = False
    """Whether it is written like `<0.5`."""
    unit: str = ""
    """Any sign of a percentage or a currency."""


def parse_number(cell: str) -> Number | None:
    """The number in a cell, or None if it holds a word."""
    text = cell if cell.isascii() else cell.translate(_PLAIN_DIGITS)
    if number := _bare_number(text):
        return number
    if limit := _LIMIT.fullmatch(text):
        number = _bare_number(limit[1] or limit[2])
        return number and number._replace(is_limit=True)
    if dressed := _WITH_UNIT.fullmatch(text):
        sign, before, digits, after = dressed.groups()
        number = _bare_number(sign + digits) if before or after else None
        return number and number._replace(unit=before + after)
    return None


def _bare_number(text: str) -> Number | None:
    with_point = _value(text, ".")
    with_comma = _value(text, ",")
    if with_point is None and with_comma is None:
        return None
    return Number(with_point, with_comma)


def _value(text: str, decimal: str) -> float | None:
    if not _NUMBER[decimal].fullmatch(text):
        return None
    ungrouped = text.replace(OTHER_MARK[decimal], "").translate(_WITHOUT_SPACERS)
    return float(ungrouped.replace(",", "."))


def is_number(cell: str) -> bool:
    """Whether a cell is a bare number under either decimal mark."""
    return _bare_number(cell.translate(_PLAIN_DIGITS)) is not None


def is_word(cell: str) -> bool:
    """Whether a cell holds neither a number of any form nor a mark of a missing one."""
    return not is_missing(cell) and parse_number(cell) is None


def is_id_name(heading: str) -> bool:
    """Whether a heading is like `id`, `patient_id` or `MouseID`, or stands for a missing one."""
    return bool(_ID_NAME.fullmatch(heading))


def is_missing(cell: str) -> bool:
    """Whether a cell among numbers says that there is none, as `NA` and `[Not Available]` do."""
    return cell.lower() in MISSING or bool(_REMARK.fullmatch(cell))


def is_unknown(cell: str) -> bool:
    """The same among words, where `NA`, `none` and `-` may well be the names of things."""
    return cell.lower().strip("[]") in _UNKNOWN
