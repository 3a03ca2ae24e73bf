"""Whether what is said of subtypes can be trusted, on cohorts whose truth is known."""

import itertools
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.optimize import linear_sum_assignment

from unbraid.sepclr.data.cohort import Cohort, dense
from unbraid.sepclr.evaluation import held_out_verdict
from unbraid.sepclr.experiments._cohorts import read_tables
from unbraid.sepclr.experiments._subtypes import search_of, true_subtypes
from unbraid.sepclr.geometry import Floats, Labels, Mask
from unbraid.sepclr.subtyping import Subtyping, assign, define, describe, table_vectors
from unbraid.sepclr.training import train_model_only
from unbraid.shared.outputs import Outputs
from unbraid.shared.progress import log, track
from unbraid.shared.report import Report, Table

_ROWS = 240
_FEATURES = 20
_MARKERS = 5  # features in which two planted subtypes differ
_LEVEL = 0.05
_NULL_COHORTS = 60  # of each kind, so that an error rate of 5% is three cohorts
_PLANTED_COHORTS = 20
_REFITS = 4
_CONFIDENCE_BINS = (0.5, 0.75, 0.95)
_FEWEST_CONTROLS = 70  # rows, for a real table's controls to stand in for a whole cohort
_MOST_FEATURES = 50  # likewise; wider tables are counts, which cannot simply be shifted

Random = np.random.Generator


class Line(NamedTuple):
    """What was checked, our figure, and the naive rival's."""

    name: str
    ours: float
    naive: float = np.nan


class _Answers(NamedTuple):
    """What a run on one table says."""

    finding: str
    """The explanation that goes with a finding, or `none` without one."""
    chosen: Subtyping
    halves: Subtyping
    """At `--k 2`."""


Ask = Callable[[pd.DataFrame], _Answers]


def check_statistics(outputs: Outputs, data: Path, settings: Mapping[str, Any]) -> Table:
    """Run every check, and write `metrics.json` and `report.html`."""

    def ask(table: pd.DataFrame) -> _Answers:
        # A table's subtypes owe nothing to the gradient steps, so the linear start stands in.
        with tempfile.TemporaryDirectory() as folder:
            model = train_model_only(table, folder, **{"method": "linear", **settings})
            cohort = model.read(table)
            finding, doubt = held_out_verdict(model, cohort)
        definition = define(model, cohort, np.ones(len(cohort), bool))
        chosen, halves = (describe(model, assign(model, definition, cohort, k)) for k in (None, 2))
        return _Answers(doubt.text if finding.significant else "none", chosen, halves)

    with warnings.catch_warnings(action="ignore"):
        cohorts = read_tables(data)
        lines = []
        checks = (_nulls(ask, cohorts), _confounds(ask), _power(ask), _confidence(cohorts))
        for line in itertools.chain(*checks):
            log.info(f"{line.name}: {line.ours:.3f}")
            lines.append(line)
    caption = (
        "The naive rival takes Mann and Whitney's p-value for a marker at --k 2 as it is, and a "
        "confidence of 1. Cohorts have 240 rows, or fewer if the real controls are fewer."
    )
    rows = [[name, *("" if np.isnan(v) else f"{v:.3f}" for v in values)] for name, *values in lines]
    table = Table(["", "ours", "naive"], rows, caption)
    report = Report("Statistics of subtypes")
    report.table("Scores", table)
    report.publish(outputs, {name: {"model": ours, "naive": naive} for name, ours, naive in lines})
    return table


def _cloud(random: Random) -> Floats:
    """Features of unit spread, which three factors tie together."""
    shared = random.normal(size=(_ROWS, 3)) @ random.normal(0, 0.4, (3, _FEATURES))
    values = shared + random.normal(size=(_ROWS, _FEATURES))
    return np.asarray(values / values.std(0))


def _table(values: Floats) -> pd.DataFrame:
    """Every second row is a patient."""
    return pd.DataFrame(values).add_prefix("f").assign(group=np.arange(len(values)) % 2)


def _shifted(values: Floats, random: Random) -> pd.DataFrame:
    """All patients are 2 standard deviations higher in the last fifth of the features."""
    values = random.permutation(values)[:_ROWS]
    count = max(values.shape[1] // 5, 1)
    values[1::2, -count:] += 2 * np.nanstd(values[:, -count:], 0)
    return _table(values)


def _continuum(random: Random) -> pd.DataFrame:
    """Patients differ only in a severity, which is lognormal, exponential or gamma."""
    count = _ROWS // 2
    severities = [
        random.lognormal(0, random.uniform(0.5, 1.2), count),
        random.exponential(1.5, count),
        random.gamma(2, 1, count),
    ]
    values = _cloud(random)
    direction = random.normal(0, random.uniform(0.4, 1.5), _FEATURES)
    values[1::2] += np.outer(severities[random.integers(3)], direction)
    return _table(values)


def _unrecorded_sites(random: Random) -> pd.DataFrame:
    """Both groups come from two to four sites, of which the table says nothing."""
    offsets = random.normal(0, random.uniform(0.5, 2), (random.integers(2, 5), _FEATURES))
    return _shifted(_cloud(random) + offsets[random.integers(len(offsets), size=_ROWS)], random)


def _markers(table: pd.DataFrame, halves: Subtyping) -> tuple[set[str], set[str]]:
    """The features that tell two clusters apart: by our test, and by the naive one."""
    markers = halves.markers
    ours = markers[(markers["against"] == "other targets") & (markers["corrected_p"] < _LEVEL)]
    patients = table[table["group"] == 1].drop(columns="group")
    first = (halves.patients["subtype"] == 0).fillna(False).to_numpy(bool)
    naive = stats.mannwhitneyu(patients[first], patients[~first], nan_policy="omit").pvalue
    corrected = stats.false_discovery_control(np.nan_to_num(naive, nan=1))
    return set(ours["feature"]), set(patients.columns[corrected < _LEVEL])


def _nulls(ask: Ask, cohorts: Mapping[str, Cohort]) -> Iterator[Line]:
    controls = [dense(cohort.samples[~cohort.is_target]) for cohort in cohorts.values()]
    controls = [
        rows for rows in controls if len(rows) >= _FEWEST_CONTROLS and len(rows.T) <= _MOST_FEATURES
    ]
    kinds: dict[str, Callable[[Random], pd.DataFrame]] = {
        "One generated cloud": lambda random: _shifted(_cloud(random), random),
        "A skewed continuum": _continuum,
        "Unrecorded sites": _unrecorded_sites,
    }
    if controls:
        kinds["One cloud of real controls"] = lambda random: _shifted(
            controls[random.integers(len(controls))], random
        )
    for kind, make in kinds.items():
        errors = []
        for seed in track(range(_NULL_COHORTS), kind, _NULL_COHORTS):
            table = make(np.random.default_rng(seed))
            answers = ask(table)
            ours, naive = _markers(table, answers.halves)
            errors.append([answers.chosen.k > 0, bool(ours), bool(naive)])
        subtypes, markers, naive_markers = np.mean(errors, 0)
        yield Line(f"{kind}: any subtype", subtypes)
        yield Line(f"{kind}: any marker", markers, naive_markers)


def _confounded(name: str, random: Random) -> pd.DataFrame:
    """The patients are older, or from other sites, and that is all that sets them apart."""
    values = _cloud(random)
    is_patient = np.arange(_ROWS) % 2 == 1
    if name == "age":
        older_by = np.where(is_patient, random.uniform(5, 25), 0)
        age = random.normal(50 + older_by, 10).round(1)
        return _table(values + np.outer(age / 10, random.normal(0, 0.6, _FEATURES))).assign(age=age)
    at_home = ~is_patient & (random.random(_ROWS) < random.choice([0.85, 1]))
    sites = np.where(at_home, 0, random.integers(1, 3, _ROWS))
    offsets = random.normal(0, random.uniform(0.5, 2), (3, _FEATURES))
    return _table(values + offsets[sites]).assign(site=np.array(["A", "B", "C"])[sites])


def _confounds(ask: Ask) -> Iterator[Line]:
    errors = []
    for seed in track(range(_NULL_COHORTS), "Sites and ages", _NULL_COHORTS):
        name = ("site", "age")[seed % 2]
        answers = ask(_confounded(name, np.random.default_rng(seed)))
        unnamed = answers.finding != "none" and f" {name}" not in answers.finding
        errors.append([answers.chosen.k > 0, unnamed])
    subtypes, findings = np.mean(errors, 0)
    yield Line("Only a site or age: any subtype", subtypes)
    yield Line("Only a site or age: a finding that does not name it", findings)


def _power(ask: Ask) -> Iterator[Line]:
    near = []
    far = []
    for seed in track(range(_PLANTED_COHORTS), "Planted subtypes", _PLANTED_COHORTS):
        random = np.random.default_rng(seed)
        table = _shifted(_cloud(random), random)
        table.iloc[1::4, :_MARKERS] += 2
        answers = ask(table)
        planted = set(table.columns[:_MARKERS])
        shares = [len(found & planted) / _MARKERS for found in _markers(table, answers.halves)]
        near.append([answers.chosen.k == 2, *shares])
        values = _cloud(random)
        values[1::4] += random.normal(0, 2.5, _FEATURES)
        values[3::4] += random.normal(0, 2.5, _FEATURES)
        far.append(ask(_table(values)).chosen.k == 2)
    counted, markers, naive_markers = np.mean(near, 0)
    yield Line("Two subtypes, 2 SD apart in five features: two subtypes", counted)
    yield Line("The same: markers found", markers, naive_markers)
    yield Line("Two far-apart clouds: two subtypes", float(np.mean(far)))


def _confidence(cohorts: Mapping[str, Cohort]) -> Iterator[Line]:
    """Set `confidence` against refits of everything, even the scaling, to other samples."""
    confidences = []
    agreements = []
    for name, cohort in track(cohorts.items(), "Refitting", len(cohorts)):
        count = len(set(true_subtypes(name, cohort)))
        search, scaling = search_of(cohort)
        partition = search.judge(search.cut(count), has_subtypes=True)
        patients = cohort.subset(np.flatnonzero(cohort.is_target))
        labels = partition.classifier.labels(table_vectors(scaling, patients))
        agrees = []
        for seed in range(1, _REFITS + 1):
            other, other_scaling = search_of(_bootstrapped(cohort, np.random.default_rng(seed)))
            agrees.append(
                _agree(labels, other.cut(count).labels(table_vectors(other_scaling, patients)))
            )
        confidences.append(partition.confidence(table_vectors(scaling, patients)))
        agreements.append(np.mean(agrees, 0))
    pairs = list(zip(confidences, agreements, strict=True))
    gaps = [(abs(said.mean() - found.mean()), 1 - found.mean()) for said, found in pairs]
    yield Line("Confidence against refits: the gap of a table's means", *np.mean(gaps, 0))
    weights = np.concatenate([np.full(len(one), 1 / len(one) / len(pairs)) for one in confidences])
    confidence = np.concatenate(confidences)
    agreement = np.concatenate(agreements)
    errors = np.bincount(
        np.digitize(confidence, _CONFIDENCE_BINS), weights * (confidence - agreement)
    )
    yield Line("The same: calibration error", np.abs(errors).sum(), 1 - weights @ agreement)


def _bootstrapped(cohort: Cohort, random: Random) -> Cohort:
    """As many subjects of each side, drawn with replacement."""
    draws = []
    for side in (cohort.is_target, ~cohort.is_target):
        rows = pd.Series(np.flatnonzero(side))
        by_subject = [own.to_numpy() for _, own in rows.groupby(cohort.subjects[side])]
        draws += [
            by_subject[pick] for pick in random.integers(len(by_subject), size=len(by_subject))
        ]
    subjects = np.repeat(np.arange(len(draws)), [len(rows) for rows in draws]).astype(str)
    return replace(cohort.subset(np.concatenate(draws)), subjects=subjects)


def _agree(first: Labels, second: Labels) -> Mask:
    """Which patients have the same subtype, under the best matching of the numbers."""
    count = max(first.max(), second.max()) + 1
    shared = np.zeros((count, count))
    np.add.at(shared, (first, second), 1)
    return np.asarray(linear_sum_assignment(shared, maximize=True)[1][first] == second)
