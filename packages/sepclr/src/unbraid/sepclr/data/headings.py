"""What a column's heading says about it."""

import re
from collections.abc import Sequence

_SETTINGS = frozenset(
    {"site", "centre", "center", "scanner", "batch", "plate", "hospital", "clinic", "lab", "sheet"}
    | {"machine", "vendor", "manufacturer", "operator", "protocol", "platform", "lane"}
    | {"device", "camera", "sex", "gender"}
)
_AMOUNTS = frozenset({"age", "date"})
_FILLERS = frozenset(
    {"id", "code", "no", "number", "name", "years", "yrs", "in", "at", "scan", "baseline"}
)
_BODY = frozenset({"bmi", "weight", "height", "kg", "cm", "rin", "pmi", "ph"})
_TIMES = frozenset(
    {
        "date",
        "dates",
        "datum",
        "fecha",
        "dob",
        "dt",
        "day",
        "time",
        "timestamp",
        "datetime",
        "visit",
    }
    | {"birth", "born", "collected", "collection", "drawn", "sampled", "enrolled", "admission"}
    | {"admitted", "scanned", "created"}
)
_OUR_CODE = re.compile(r"(common|salient)_\d+")
_OUR_REPAIRS = frozenset({"clipped", "filled"})
_OUR_RESULTS = _OUR_REPAIRS | {"subtype", "confidence", "severity", "explained_by", "reason"}
_TALLY = re.compile(r"__[a-z_]+(Qual)?|N_(unmapped|multimapping|noFeature|ambiguous)|no_feature")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SAMPLE_NAME = re.compile(
    r"(subject|patient|participant|donor|case|sample)([\W_]?(number|no|nr|name|code))?\W?", re.I
)
_PLACE = re.compile(r"site|centre|center|scanner|batch|plate|hospital", re.I)


def _words(heading: str) -> set[str]:
    """Those of `scanDate` or `AGE_AT_SCAN`, in lower case."""
    return {word.lower() for word in _WORD.findall(heading)}


def mentions_setting(heading: str) -> bool:
    """Whether it speaks of who was measured, where or when, as `site` and `hospital_days` do."""
    return bool(_words(heading) & (_SETTINGS | _AMOUNTS))


def is_setting(heading: str) -> bool:
    """Whether it speaks of nothing else, as `site` and `age_at_scan` do."""
    return mentions_setting(heading) and _words(heading) <= _SETTINGS | _AMOUNTS | _FILLERS


def mentions_amount(heading: str) -> bool:
    """Whether it speaks of a setting that is a number, such as age."""
    return bool(_words(heading) & _AMOUNTS)


def mentions_place(heading: str) -> bool:
    """Whether whole numbers under it are likely to be names, as those of sites are."""
    return bool(_PLACE.search(heading))


def mentions_time(heading: str) -> bool:
    """Whether it speaks of a moment, as `visit_date` and `DOB` do."""
    return bool(_words(heading) & _TIMES)


def names_samples(heading: str) -> bool:
    """Whether it is like `Sample` or `Patient Number`."""
    return bool(_SAMPLE_NAME.fullmatch(heading))


def describes_donor(heading: str) -> bool:
    """Whether it is a setting or a measure such as BMI, and so no gene among genes."""
    words = _words(heading)
    known = _SETTINGS | _AMOUNTS | _BODY
    has_digits = any(letter.isdigit() for letter in heading)  # RIN1 is a gene
    return bool(words & known) and words <= known | _FILLERS and not has_digits


def irrelevant_columns(names: Sequence[str]) -> dict[str, list[str]]:
    """The columns that say nothing about the samples, by what they are."""
    ours = []
    if {"common_0", "salient_0"} <= {*names}:
        ours += [name for name in names if _OUR_CODE.fullmatch(name)]
    if {"subtype", "confidence", "severity"} <= {*names} or {"clipped", "filled"} <= {*names}:
        has_subtypes = "confidence" in names
        ours += [name for name in names if name in (_OUR_RESULTS if has_subtypes else _OUR_REPAIRS)]
    return {
        "results that sepclr wrote": ours,
        "a counter's tallies and no genes": [name for name in names if _TALLY.fullmatch(name)],
    }
