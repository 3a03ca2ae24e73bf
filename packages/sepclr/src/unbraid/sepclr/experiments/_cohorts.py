"""Real cohorts whose subtypes are known: does each method find them?"""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.reading import read_cohort
from unbraid.sepclr.linear import RIVALS
from unbraid.sepclr.training import train
from unbraid.shared.data import list_files, read_table
from unbraid.shared.errors import InputError, InputWarning, warn
from unbraid.shared.outputs import Outputs
from unbraid.shared.report import Report, Table
from unbraid.shared.storage import inside

ROWS = ("model", "initialised", "untrained", *RIVALS, "chance")


class Study(NamedTuple):
    """A cohort's file, the column of its true subtypes, and the flags that it is read with."""

    file: str
    truth: str
    flags: Mapping[str, Any]


_BLOOD = "0=Blood Donor"
_HORMONES = ("TSH", "T3", "TT4", "T4U", "FTI", "TBG")
_LIVER = ("1=Hepatitis", "2=Fibrosis", "3=Cirrhosis")
STUDIES = {
    "hcv": Study(
        "hcvdat0.csv",
        "Category",
        {"group": "Category", "background": _BLOOD, "target": _LIVER, "covariates": ("Age", "Sex")},
    ),
    "ctg": Study("CTG.csv", "CLASS", {"group": "NSP", "background": 1, "probe": "CLASS"}),
    "thyroid": Study(
        "thyroid.csv",
        "diagnosis",
        {"group": "diagnosis", "features": _HORMONES, "covariates": ("age", "sex", "referral")},
    ),
    "bearing": Study("bearing.csv", "fault", {"group": "fault", "background": "Normal_1"}),
    "mice": Study(
        "Data_Cortex_Nuclear.csv",
        "class",
        {
            "group": "class",
            "background": "c-CS-s",
            "subject": "MouseID",
            "subject_pattern": "[^_]+",
        },
    ),
    "lung": Study("lung.csv", "histology", {"group": "histology", "background": "NL"}),
    "kang": Study(
        "kang.h5ad",
        "condition",
        {
            "group": "pool",
            "background": "reference",
            "probe": "condition",
            "covariates": "cell_type",
        },
    ),
}
MORE_TABLES = {
    "cancerseek": Study(
        "cancerseek.csv",
        "tumour",
        {"group": "tumour", "background": "Normal", "covariates": ("age", "sex")},
    ),
    "anaemia": Study("anaemia.csv", "Diagnosis", {"group": "Diagnosis", "background": "Healthy"}),
    "diabetes": Study("diabetes.csv", "group", {"group": "group", "background": "Normal"}),
}
TABLES = STUDIES | MORE_TABLES
TABLES["mood"] = Study(
    "mood_coded.csv", "Expert Diagnose", {"group": "Expert Diagnose", "background": "Normal"}
)
TABLES["sachs"] = Study("sachs.csv", "condition", {"group": "condition", "background": "cd3_cd28"})
IMAGES = {
    "coffee": Study("coffee.csv", "group", {"background": "healthy"}),
    "tiles": Study("tiles.csv", "group", {"background": "normal"}),
    "brain_mri": Study("brain_mri.npz", "labels", {"preset": "patches"}),
}


def find_cohorts(
    folder: Path, studies: Mapping[str, Study] = STUDIES
) -> dict[str, Path | pd.DataFrame]:
    """The data of each study whose file lies somewhere in `folder`."""
    names = list_files(folder, [".csv", ".h5ad", ".npz"])
    files = {Path(name).name: folder / name for name in names}
    found: dict[str, Path | pd.DataFrame] = {
        n: files[s.file] for n, s in studies.items() if s.file in files
    }
    if not found:
        wanted = ", ".join(study.file for study in studies.values())
        raise InputError(f"--data: {folder} holds none of {wanted}.")
    if absent := [study.file for name, study in studies.items() if name not in found]:
        warn(f"{folder} has no {', '.join(absent)}, so the means are over the other cohorts.")
    if "ctg" in found:  # some patterns are too rare among the suspect traces, and some rows repeat
        table = read_table(found["ctg"]).drop_duplicates()
        found["ctg"] = table[(table["NSP"] == 1) | table["CLASS"].isin([5, 7, 8, 9, 10])]
    return found


def read_tables(folder: Path) -> dict[str, Cohort]:
    """Read each of `TABLES` that lies somewhere in `folder`."""
    found = find_cohorts(folder, TABLES)
    return {name: read_cohort(data, Columns(**TABLES[name].flags)) for name, data in found.items()}


def compare_methods(
    outputs: Outputs,
    data: Path,
    studies: Mapping[str, Study],
    seeds: Sequence[int],
    settings: Mapping[str, Any],
) -> Table:
    """Cross-validate on each cohort, and write `metrics.json` and `report.html`."""
    results: dict[str, dict[str, dict[str, float]]] = {}
    for name, cohort in find_cohorts(data, studies).items():
        study = studies[name]
        runs = []
        for seed in seeds:
            options = {"folds": 3, **study.flags, **settings, "seed": seed, "split_seed": seed}
            with warnings.catch_warnings(action="ignore", category=InputWarning):
                evaluation = train(
                    cohort, inside(outputs.folder, f"{name}-{seed}"), **options
                ).evaluation
            assert evaluation is not None
            runs.append(evaluation.scores)
        keys = {
            "ari": f"ari_{study.truth}",
            "auc": "group_auc",
            "probe": f"{study.truth}_from_salient",
        }
        results[name] = {
            row: {key: float(np.mean([run[row][of] for run in runs])) for key, of in keys.items()}
            for row in ROWS
        }
    table = _table(results, len(seeds))
    report = Report("Real cohorts", "The runs are in the folders beside this page.")
    report.table("Scores", table)
    report.publish(outputs, results)
    return table


def _table(results: Mapping[str, Mapping[str, Mapping[str, float]]], seeds: int) -> Table:
    def across(row: str, key: str) -> list[float]:
        return [scores[row][key] for scores in results.values()]

    def line(title: str, values: Sequence[float], *more: float) -> list[str]:
        cells = [f"{value:.2f}" for value in values] + [
            f"{v:.3f}" for v in (np.mean(values), *more)
        ]
        return [title, *cells, *[""] * (2 - len(more))]

    lines = [
        line(
            row, across(row, "ari"), *(float(np.mean(across(row, key))) for key in ("auc", "probe"))
        )
        for row in ROWS
    ]
    choices = np.array([across(row, "ari") for row in ("model", *RIVALS)])
    totals_elsewhere = choices.sum(1, keepdims=True) - choices
    picks = totals_elsewhere.argmax(0)
    lines.append(line("best on the others", choices[picks, np.arange(len(picks))].tolist()))
    caption = (
        "The adjusted Rand index of k-means with the known number of subtypes, among held-out "
        f"targets, over three folds and {seeds} seed(s); then the mean AUC of targets against "
        "controls, and of a linear probe's balanced accuracy. Best on the others takes, for each "
        "cohort, the method with the best mean without it."
    )
    return Table(["", *results, "mean ARI", "AUC", "probe"], lines, caption)
