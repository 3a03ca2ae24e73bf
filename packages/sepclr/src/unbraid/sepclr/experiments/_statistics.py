"""Whether what is said of subtypes can be trusted, on cohorts whose truth is known."""

import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats
from scipy.optimize import linear_sum_assignment

from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.features import dense
from unbraid.sepclr.data.reading import read_cohort
from unbraid.sepclr.experiments._cohorts import MORE_TABLES, STUDIES, find_cohorts
from unbraid.sepclr.tools.subtypes import Subtyping, subtypes
from unbraid.sepclr.training import train
from unbraid.shared.outputs import Outputs
from unbraid.shared.progress import track
from unbraid.shared.report import Report, Table

_ROWS, _FEATURES, _MARKERS, _LEVEL = 240, 20, 5, 0.05
_CLOUDS, _CONFOUNDED, _SPLIT, _REFITS = 200, 100, 20, 4
_BINS = (0.5, 0.75, 0.95)

Line = tuple[Any, ...]
"""What was checked, our figure, and the naive rival's."""


def check_statistics(outputs: Outputs, data: Path, settings: Mapping[str, Any]) -> Table:
    """Run every check, and write `metrics.json` and `report.html`."""

    def found(table: Any, k: int | None, **more: Any) -> Subtyping:
        with tempfile.TemporaryDirectory() as folder:
            return subtypes(
                train(table, folder, **{"score": False, **settings, **more}), table, k=k
            )

    with warnings.catch_warnings(action="ignore"):
        tables = find_cohorts(data, STUDIES | MORE_TABLES)
        lines = [*_markers(found, tables), *_confounds(found), *_confidence(found, tables)]
    caption = (
        "The naive rival takes Mann and Whitney's p-value for a marker as it is, and a confidence "
        "of 1. Cohorts have 240 rows, or fewer if the real controls are fewer."
    )
    rows = [[name, *(f"{v:.3f}".replace("nan", "") for v in values)] for name, *values in lines]
    report, table = (
        Report("Statistics of subtypes", ""),
        Table(["", "ours", "naive"], rows, caption),
    )
    report.table("Scores", table)
    report.publish(outputs, {name: {"model": ours, "naive": naive} for name, ours, naive in lines})
    return table


def _cloud(random: np.random.Generator) -> NDArray[Any]:
    """Features of unit spread, which three factors tie together."""
    shared = random.normal(size=(_ROWS, 3)) @ random.normal(0, 0.4, (3, _FEATURES))
    values = shared + random.normal(size=(_ROWS, _FEATURES))
    return np.asarray(values / values.std(0))


def _shifted(values: NDArray[Any], random: np.random.Generator) -> pd.DataFrame:
    """Every second row is a patient, and is 2 spreads higher in the last fifth of the features."""
    table = pd.DataFrame(random.permutation(values)[:_ROWS]).add_prefix("f")
    count = max(table.shape[1] // 5, 1)
    table.iloc[1::2, -count:] += 2 * table.iloc[:, -count:].std()
    return table.assign(group=np.arange(len(table)) % 2)


def _markers(found: Callable[..., Subtyping], tables: Mapping[str, Any]) -> Iterator[Line]:
    real = []
    for name in (name for name in tables if name not in ("kang", "lung", "mice")):  # few, or counts
        cohort = read_cohort(tables[name], Columns(**(STUDIES | MORE_TABLES)[name].flags))
        real.append(dense(cohort.samples[~cohort.is_target]))

    def significant(table: pd.DataFrame) -> tuple[set[str], set[str]]:
        result = found(table, 2)
        ours = result.markers.query(f"against == 'other targets' and corrected_p < {_LEVEL}")
        patients = table[table["group"] == 1].drop(columns="group")
        first = (result.patients["subtype"] == 0).to_numpy(bool)
        naive = stats.mannwhitneyu(patients[first], patients[~first], nan_policy="omit").pvalue
        corrected = stats.false_discovery_control(np.nan_to_num(naive, nan=1))
        return set(ours["feature"]), set(patients.columns[corrected < _LEVEL])

    false, power = [], []
    for seed in track(range(_CLOUDS), "One cloud", _CLOUDS):
        random = np.random.default_rng(seed)
        values = real[seed // 2 % len(real)] if seed % 2 else _cloud(random)
        false.append([*map(bool, significant(_shifted(values, random)))])
    for seed in range(_SPLIT):
        table = _shifted(_cloud(random := np.random.default_rng(seed)), random)
        table.iloc[1::4, :_MARKERS] += 2
        power.append([len(one & {*table.columns[:_MARKERS]}) for one in significant(table)])
    yield "One generated cloud: any marker", *np.mean(false[::2], 0)
    yield "One cloud of real controls: any marker", *np.mean(false[1::2], 0)
    yield "Two subtypes, 2 SD apart in five features: markers found", *np.mean(power, 0) / _MARKERS


def _confounds(found: Callable[..., Subtyping]) -> Iterator[Line]:
    unnamed, accepted, patient = [], [], np.arange(_ROWS) % 2
    for seed in track(range(_CONFOUNDED), "Sites and ages", _CONFOUNDED):
        values, name = _cloud(random := np.random.default_rng(seed)), ("site", "age")[seed % 2]
        if name == "age":
            column = random.normal(50 + random.uniform(5, 25) * patient, 10).round(1)
            values += np.outer(column / 10, random.normal(0, 0.6, _FEATURES))
        else:  # the controls are from one site, or mostly so
            mostly = random.random(_ROWS) < (1, 0.85)[seed // 2 % 2]
            places = np.where(mostly & (patient == 0), 0, random.integers(1, 3, _ROWS))
            values += random.normal(0, random.uniform(0.5, 2), (3, _FEATURES))[places]
            column = np.array(["A", "B", "C"])[places]
        table = pd.DataFrame(values).add_prefix("f").assign(group=patient, **{name: column})
        result = found(table, None, score=True)
        claims = "do not stand out" not in result.verdict
        unnamed.append(claims and f" {name}" not in result.verdict)
    for seed in range(_SPLIT):
        values = _cloud(random := np.random.default_rng(seed))
        for first in (1, 3):
            values[first::4] += random.normal(0, 2.5, _FEATURES)
        accepted.append(found(pd.DataFrame(values).assign(group=patient), None).k == 2)
    yield "Only a site or age: a claim that does not name it", np.mean(unnamed), np.nan
    yield "Two far-apart clouds: two subtypes", np.mean(accepted), np.nan


def _confidence(found: Callable[..., Subtyping], tables: Mapping[str, Any]) -> Iterator[Line]:
    pairs = []
    for name, table in tables.items():
        study = (STUDIES | MORE_TABLES)[name]
        cohort = read_cohort(table, Columns(**study.flags))
        count = len(set(cohort.attributes[study.truth].values[cohort.is_target]))
        first, *others = (
            found(table, count, seed=seed, split_seed=seed, **study.flags).patients
            for seed in range(_REFITS + 1)
        )
        agreement = np.mean([_agree(first["subtype"], one["subtype"]) for one in others], 0)
        pairs.append((first["confidence"].to_numpy(), agreement))
    gaps = [(abs((c - a).mean()), 1 - a.mean()) for c, a in pairs]
    yield "Confidence against refits: the gap of a table's means", *np.mean(gaps, 0)
    weights = np.concatenate([np.full(len(c), 1 / len(c) / len(pairs)) for c, _ in pairs])
    confidence, agreement = (np.concatenate(side) for side in zip(*pairs, strict=True))
    errors = np.bincount(np.digitize(confidence, _BINS), weights * (confidence - agreement))
    yield "The same: calibration error", np.abs(errors).sum(), 1 - weights @ agreement


def _agree(first: pd.Series, second: pd.Series) -> NDArray[np.bool_]:
    """Which patients have the same subtype, under the best matching of the numbers."""
    shared = pd.crosstab(first, second)
    rows, columns = linear_sum_assignment(shared.to_numpy(), maximize=True)
    same = dict(zip(shared.index[rows], shared.columns[columns], strict=True))
    return np.array([same.get(own) == other for own, other in zip(first, second, strict=True)])
