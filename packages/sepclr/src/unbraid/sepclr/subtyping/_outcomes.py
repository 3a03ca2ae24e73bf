"""Whether the subtypes differ in columns that were not features."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from unbraid.sepclr.data.cohort import Attribute, Cohort
from unbraid.sepclr.geometry import Labels
from unbraid.shared.errors import InputError

COLUMNS = (
    *("outcome", "subtype", "subjects", "summary", "summary_of_others"),
    *("test", "p_value", "corrected_p"),
)
CURVE_COLUMNS = ("outcome", "subtype", "time", "survival", "low", "high")

_EVENT_WORDS = {"1", "yes", "y", "true", "dead", "died", "death", "deceased", "event", "relapse"}
_CENSORED_WORDS = {"0", "no", "n", "false", "alive", "living", "censored"}
_LEAST_EXPECTED = 5  # subjects in each cell, for the χ² approximation to hold
_SHUFFLES = 9999  # in its place
_MOST_CATEGORIES_SHOWN = 4
_OTHERS = -1  # the group of all patients without a subtype


@dataclass(frozen=True)
class Outcomes:
    """How the subtypes differ.

    Attributes:
        tests: A row per outcome and subtype, which is compared with all the other patients.
        curves: The steps of each subtype's Kaplan-Meier curve, with their 95% intervals. Patients
            without a subtype have a curve of their own, whose `subtype` is empty.
    """

    tests: pd.DataFrame
    curves: pd.DataFrame


def compare_outcomes(
    cohort: Cohort, names: Sequence[str], labels: Labels, subtypes: Sequence[int]
) -> Outcomes:
    """Test each subtype against the other patients, counting every subject once.

    Args:
        cohort: With its `outcomes`.
        names: Each is a column, or `TIME:EVENT` for a time to an event.
        labels: The group of each patient, `(M,)`, and -1 for every other row.
        subtypes: The groups to test.

    Returns:
        The tests, with p-values that are corrected for their number, and any curves.
    """
    lines = []
    curves: list[pd.DataFrame] = []
    for name in names:
        table = _by_subject(cohort, name, labels)
        table["group"] = table["group"].where(table["group"].isin(subtypes), _OTHERS)
        for subtype in subtypes:
            own = table[table["group"] == subtype]
            others = table[table["group"] != subtype]
            if len(own) and len(others):
                summaries = (_summary(own), _summary(others))
                lines.append((name, subtype, len(own), *summaries, *_test(own, others)))
        if "event" in table and subtypes:
            curves += _curves(name, table)
    tests = pd.DataFrame(lines, columns=COLUMNS[:-1])
    tests["corrected_p"] = stats.false_discovery_control(tests["p_value"]) if lines else []
    steps = pd.concat(curves, ignore_index=True) if curves else pd.DataFrame(columns=CURVE_COLUMNS)
    return Outcomes(tests, steps.astype({"subtype": "Int64"}))


def outcome_columns(cohort: Cohort, name: str) -> list[str]:
    """The column that `name` means, or those of its time and event. Empty if one is absent."""
    present = {column.casefold(): column for column in cohort.outcomes}
    parts = [name] if name.casefold() in present else name.split(":", 1)
    found = [present[part.casefold()] for part in parts if part.casefold() in present]
    return found if len(found) == len(parts) else []


def check_outcomes(cohort: Cohort, names: Sequence[str]) -> None:
    """Refuse an outcome that cannot be read or tested, before any work is done."""
    for name in names:
        columns = outcome_columns(cohort, name)
        if not columns:
            raise InputError(f"--outcome: {cohort.origin} has no column {name}.")
        _values(cohort, name)


def _values(cohort: Cohort, name: str) -> pd.DataFrame:
    """The rows in which an outcome is known, with its `value` and for a time its `event`."""
    columns = outcome_columns(cohort, name)
    if len(columns) == 1:
        column = cohort.outcomes[columns[0]]
        return pd.DataFrame({"value": column.values})[column.known]
    time_name, event_name = columns
    time = cohort.outcomes[time_name]
    event = cohort.outcomes[event_name]
    known = time.known & event.known
    times = pd.to_numeric(pd.Series(time.values), errors="coerce")
    if not (times[known] >= 0).all():
        raise InputError(f"--outcome {name}: {time_name} must hold times, as numbers from 0.")
    return pd.DataFrame({"value": times, "event": _happened(event, event_name)})[known]


def _happened(event: Attribute, name: str) -> pd.Series:
    words = pd.Series(event.values).astype(str).str.strip().str.lower().str.removesuffix(".0")
    unclear = set(words[event.known]) - _EVENT_WORDS - _CENSORED_WORDS
    if unclear:
        raise InputError(
            f"--outcome: {name} has the value {min(unclear)}, which may or may not be an event. "
            "Write 1 where the event happened at that time, and 0 where follow-up ended without it."
        )
    return words.isin(_EVENT_WORDS)


def _by_subject(cohort: Cohort, name: str, labels: Labels) -> pd.DataFrame:
    """A row per patient: the group of most of its rows, and one value of the outcome."""
    table = _values(cohort, name)
    table = table.assign(group=labels[table.index], subject=cohort.subjects[table.index])
    table = table[table["group"] >= 0]

    def commonest(column: str) -> pd.Series:
        counts = table.value_counts(["subject", column]).reset_index()
        return counts.drop_duplicates("subject").set_index("subject")[column]

    if "event" in table:  # the first event, or else the longest follow-up
        urgency = np.where(table["event"], table["value"], -table["value"])
        ordered = table.assign(urgency=urgency).sort_values(
            ["event", "urgency"], ascending=[False, True]
        )
        values = ordered.groupby("subject")[["value", "event"]].first()
    elif pd.api.types.is_numeric_dtype(table["value"]):
        values = table.groupby("subject")[["value"]].mean()
    else:
        values = commonest("value").to_frame()
    return values.assign(group=commonest("group"))


def _censored(table: pd.DataFrame) -> stats.CensoredData:
    return stats.CensoredData.right_censored(table["value"], ~table["event"])


def _test(own: pd.DataFrame, others: pd.DataFrame) -> tuple[str, float]:
    """The name of the test that suits the outcome, and its p-value."""
    if "event" in own:
        if not (own["event"].any() or others["event"].any()):
            return "log-rank", 1.0
        with np.errstate(invalid="ignore"):  # if only one side is at risk at every event
            test = stats.logrank(_censored(own), _censored(others))
        return "log-rank", float(np.nan_to_num(test.pvalue, nan=1))
    if pd.api.types.is_numeric_dtype(own["value"]):
        test = stats.mannwhitneyu(own["value"], others["value"])
        return "Mann-Whitney", float(np.nan_to_num(test.pvalue, nan=1))
    sides = [own["value"].value_counts(), others["value"].value_counts()]
    counts = pd.concat(sides, axis=1).fillna(0).to_numpy(int)
    if len(counts) == 2:
        return "Fisher's exact", float(stats.fisher_exact(counts).pvalue)
    test = stats.chi2_contingency(counts)
    if len(counts) == 1 or test.expected_freq.min() >= _LEAST_EXPECTED:
        return "χ²", float(test.pvalue)
    shuffles = stats.MonteCarloMethod(n_resamples=_SHUFFLES, rng=np.random.default_rng(0))
    test = stats.chi2_contingency(counts, correction=False, method=shuffles)
    return "χ² by simulation", float(test.pvalue)


def _summary(table: pd.DataFrame) -> str:
    values = table["value"]
    if "event" in table:
        curve = stats.ecdf(_censored(table)).sf
        halved = curve.quantiles[curve.probabilities <= 0.5]
        median = f"{halved[0]:.4g}" if len(halved) else "not reached"
        return f"{table['event'].sum()} events; median time {median}"
    if pd.api.types.is_numeric_dtype(values):
        low, median, high = values.quantile([0.25, 0.5, 0.75])
        return f"median {median:.4g} (quartiles {low:.4g} to {high:.4g})"
    shares = values.value_counts(normalize=True)[:_MOST_CATEGORIES_SHOWN]
    return ", ".join(f"{value} {share:.0%}" for value, share in shares.items())


def _curves(name: str, table: pd.DataFrame) -> Iterator[pd.DataFrame]:
    for group, patients in table.groupby("group"):
        curve = stats.ecdf(_censored(patients)).sf
        with warnings.catch_warnings(action="ignore"):  # no interval exists where the curve is 0
            interval = curve.confidence_interval()
        yield pd.DataFrame(
            {
                "outcome": name,
                "subtype": None if group == _OTHERS else group,
                "time": np.r_[0, curve.quantiles],
                "survival": np.r_[1, curve.probabilities],
                "low": np.r_[1, interval.low.probabilities],
                "high": np.r_[1, interval.high.probabilities],
            }
        )
