"""Whether a run's weights and statistics show who was in its cohort."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu

from unbraid.sepclr.clusters import ControlCentroid, subject_means
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.patches import BANK
from unbraid.sepclr.data.split import Rows
from unbraid.sepclr.inference import TrainedSepCLR
from unbraid.shared.data import read_rows
from unbraid.shared.report import write_json
from unbraid.shared.training import Run

EXPOSURE = "exposure.json"

_MOST_AUC = 0.7
_LEVEL = 0.002  # up to six attacks are tried, so a harmless run is refused about once in a hundred
_FEWEST_HELD_OUT = 8  # subjects of a side; with fewer, even an AUC of 0.85 could be chance
# A covariance of F features from n subjects tells them from others by about F^1.5 / (n √2) standard
# deviations. At this many subjects for each F^1.5, that is an AUC of 0.75.
_SUBJECTS_NEEDED = 0.74


def save_exposure(
    model: TrainedSepCLR, cohort: Cohort, training: Rows, salient: NDArray[Any]
) -> None:
    """Try to tell the training subjects from the held-out ones, and keep the best AUC."""
    best, counts = 0.5, []
    attacks = np.stack(list(_attacks(model, cohort, training, salient)), 1)
    for side in (cohort.is_target, ~cohort.is_target):
        parts = [side & part for part in (training, ~training)]
        counts.append([len(set(cohort.subjects[part])) for part in parts])
        if all(counts[-1]):
            test = mannwhitneyu(*(subject_means(attacks[p], cohort.subjects[p]) for p in parts))
            aucs = 0.5 + abs(test.statistic / np.prod(counts[-1]) - 0.5)
            best = float(np.max(aucs, where=test.pvalue < _LEVEL, initial=best))
    trained, held_out = np.min(counts, 0).tolist()
    measured = {"step": model.run.step, "auc": best, "trained": trained, "held_out": held_out}
    write_json(model.run.path / EXPOSURE, measured)


def _attacks(
    model: TrainedSepCLR, cohort: Cohort, training: Rows, salient: NDArray[Any]
) -> Iterator[NDArray[Any]]:
    """Numbers `(M,)` that the holder of a packed run can work out for anyone's sample."""
    yield ControlCentroid.of(salient[training & ~cohort.is_target]).severity(salient)
    if cohort.kind != "table":
        return
    scaling = model.inputs.preprocessing.scaling
    if scaling.whitener.size:
        yield np.linalg.norm((scaling(cohort) - scaling.origin) @ scaling.whitener, axis=1)
    if scaling.axes.size:  # the share of a row that lies outside the components
        yield np.concatenate(
            [
                1 - np.square(rows @ scaling.axes).sum(1) / np.square(rows).sum(1).clip(1e-12)
                for rows in scaling.adjusted(cohort)
            ]
        )


def exposure(run: Run) -> str | None:
    """What a packed copy of the run would give away, if that is much."""
    with run.reading():
        kept = json.loads((run.path / EXPOSURE).read_bytes()) if run.has(EXPOSURE) else {}
        kept = kept if kept.get("step") == run.step else {}
        settings, steps = run.record["settings"], run.record["preprocessing"]
    if run.has(BANK):
        return "its bank of patches is made from the patients' and the controls' own images."
    if kept.get("auc", 0) > _MOST_AUC:
        return (
            "it shows who was in the cohort. From its weights and statistics, the subjects that it "
            f"trained on can be told from the held-out ones at an AUC of {kept['auc']:.2f}. More "
            "subjects, or fewer --features, would hide them."
        )
    if kept.get("held_out", 0) >= _FEWEST_HELD_OUT:
        return None
    linear = steps["kind"] != "table" and settings["method"] != "sepclr"
    features = settings["image_size"] ** 2 if linear else len(steps["features"])
    subjects = kept.get("trained") or _training_subjects(run) // 2
    if subjects < _SUBJECTS_NEEDED * features**1.5:
        return (
            f"statistics of {features} features from about {subjects} subjects a side can show who "
            "was in the cohort, and too few were held out to measure that."
            + " Its train command, run again, measures it and trains nothing."
            * (not kept)
        )
    return None


def _training_subjects(run: Run) -> int:
    if not run.has("split.csv"):
        return int(run.record["data"]["rows"])
    rows = read_rows(run.path / "split.csv")
    return len({row["subject"] for row in rows if row["part"] == "train"})
