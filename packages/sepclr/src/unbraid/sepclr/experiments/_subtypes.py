"""How well the subtypes that are written without `--k` match the known ones of real tables."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.preprocessing import Preprocessing
from unbraid.sepclr.data.scaling import Scaling
from unbraid.sepclr.experiments._cohorts import TABLES, read_tables
from unbraid.sepclr.geometry import kmeans
from unbraid.sepclr.subtyping import (
    Rule,
    Search,
    defining_rows,
    explain_subtypes,
    sample_of,
    table_vectors,
)
from unbraid.shared.outputs import Outputs
from unbraid.shared.progress import track
from unbraid.shared.report import Report, Table

_RULES = [
    Rule(gaussian_separation, same_direction, most_control_gap, cost)
    for gaussian_separation in (2.65, 3.0)
    for same_direction in (0.7, 1.01)
    for most_control_gap in (0.6, 0.75)
    for cost in (0.03, 0.06, 0.1)
]
_COMPONENTS = 8  # of the baseline, as for the rival pca


def true_subtypes(name: str, cohort: Cohort) -> NDArray[np.str_]:
    """Those of the patients of one of `TABLES`."""
    return np.asarray(cohort.attributes[TABLES[name].truth].values[cohort.is_target], str)


def search_of(cohort: Cohort) -> tuple[Search, Scaling]:
    """The search that `train` makes of a table, and the scaling that it makes it on."""
    preprocessing = Preprocessing.fit(cohort, np.ones(len(cohort), bool), "auto")
    cohort = cohort.subset(defining_rows(cohort, preprocessing.unusable(cohort) == ""))
    everyone = np.ones(len(cohort), bool)
    scaling = Scaling.fit(cohort, everyone, "auto")
    return Search(
        sample_of(cohort, table_vectors(scaling, cohort), everyone, learned=False)
    ), scaling


def compare_rules(outputs: Outputs, data: Path) -> Table:
    """Score the default rule, and the best of several on the other tables; write the report."""
    with warnings.catch_warnings(action="ignore"):
        cohorts = read_tables(data)
    scores = {}
    by_rule = {}
    for name, cohort in track(cohorts.items(), "Finding subtypes", len(cohorts)):
        scores[name], by_rule[name] = _score(name, cohort)
    grid = pd.DataFrame(by_rule)
    for name in grid:
        best_elsewhere = grid.drop(columns=name).sum(axis=1).idxmax()
        scores[name]["rule chosen on the others"] = grid[name][best_elsewhere]

    results = pd.DataFrame(scores)
    lines = []
    for title, values in results.iterrows():
        if str(title).startswith("number"):
            lines.append([title, *(f"{value:.0f}" for value in values), ""])
        else:
            lines.append([title, *(f"{value:.2f}" for value in values), f"{values.mean():.3f}"])
    caption = (
        "The adjusted Rand index among all patients. Those who look like controls are a class, and "
        "so is an undivided rest. A table that gets no subtypes scores 0, which is also chance. "
        f"The last line picks one of {len(_RULES)} settings of the rule without the table that it "
        "is scored on."
    )
    table = Table(["", *results, "mean"], lines, caption)
    report = Report("Subtypes of real tables")
    report.table("Scores", table)
    report.publish(outputs, scores)
    return table


def _score(name: str, cohort: Cohort) -> tuple[dict[str, float], list[float]]:
    """The scores of one table, and its score under each of `_RULES`."""
    truth = true_subtypes(name, cohort)
    count = len(set(truth))
    search, scaling = search_of(cohort)
    vectors = table_vectors(scaling, cohort)
    patients = vectors[cohort.is_target]
    known: dict[bytes, tuple[int, float]] = {}

    def written(rule: Rule) -> tuple[int, float]:
        search.rule = rule
        classifier = search.choose()
        if classifier is None:
            return 0, 0.0
        key = classifier.groups.tobytes()  # many rules choose alike, and judging is slow
        if key not in known:
            groups = search.judge(classifier, has_subtypes=True, is_chosen=True).groups
            labels = classifier.labels(vectors)
            classes = np.array(
                [f"{n}" if g.is_subtype else g.verdict for n, g in enumerate(groups)]
            )
            found = sum(group.is_subtype for group in groups)
            explained = explain_subtypes(cohort, np.where(cohort.is_target, labels, -1)).sure
            agreement = adjusted_rand_score(truth, classes[labels[cohort.is_target]])
            known[key] = (found, agreement) if found and not explained else (0, 0.0)
        return known[key]

    components = PCA(min(_COMPONENTS, patients.shape[1]), random_state=0).fit_transform(patients)
    found, agreement = written(Rule())
    scores = {
        "number known": count,
        "number found": found,
        "PCA and k-means, given the number": adjusted_rand_score(
            truth, kmeans(components, count, 10).labels_
        ),
        "with --k": adjusted_rand_score(truth, search.cut(count).labels(patients)),
        "without --k": agreement,
    }
    return scores, [written(rule)[1] for rule in _RULES]
