"""How people write numbers, ids and missing values."""

import re

MISSING = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "null", "none", "missing", "-", "--", "–", "—", ".", "?"}
    | {"#n/a", "#div/0!", "#value!", "#num!", "#null!", "#ref!", "#name?", "<na>"}
    | {"not available", "not applicable", "not reported", "unknown", "'--"}
)
NUMBER = {
    mark: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{group}'’ \u00a0\u202f]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][+-]?\d+)?|[+-]?(?i:inf)",
        re.ASCII,
    )
    for mark, group in ((".", ","), (",", "."))
}
"""A number under each decimal mark."""

_PLAIN = str.maketrans("−－０１２３４５６７８９．，", "--0123456789.,")
_ID_NAME = re.compile(r"(?i:(^|.*[\W_])[efi]?id|unnamed[_:] ?\d+)|.*[a-z](ID|Id)")
_UNKNOWN = frozenset({"n/a", "n.a.", "nan", "?", "#n/a", "<na>", "not available", "not reported"})


def is_id_name(heading: str) -> bool:
    """Whether a heading is like `id`, `patient_id` or `MouseID`, or stands for a missing one."""
    return bool(_ID_NAME.fullmatch(heading))


def is_missing(cell: str) -> bool:
    """Whether a cell among numbers says that there is none, as `NA` and `[Not Available]` do."""
    return cell.lower() in MISSING or bool(re.fullmatch(r"\[[A-Za-z ]+\]", cell))


def is_unknown(cell: str) -> bool:
    """The same among words, where `NA`, `none` and `-` may well be the names of things."""
    return cell.lower().strip("[]") in _UNKNOWN


def plain_digits(cell: str) -> str:
    """With a plain minus sign, and plain digits for full-width ones."""
    return cell.translate(_PLAIN)


def is_number(cell: str) -> bool:
    """Whether it is one under either decimal mark."""
    return any(number.fullmatch(plain_digits(cell)) for number in NUMBER.values())
