"""Whether a run's weights and statistics show who was in its cohort."""

import json
import math
from collections.abc import Iterator
from statistics import NormalDist

import numpy as np
from scipy.stats import mannwhitneyu

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.preprocessing import Preprocessing
from unbraid.sepclr.evaluation._scoring import manageable_rows
from unbraid.sepclr.geometry import ControlCentroid, Floats, Mask, subject_means
from unbraid.sepclr.inference import TrainedSepCLR
from unbraid.sepclr.subtyping import load_definition
from unbraid.shared.data import read_rows
from unbraid.shared.report import write_json
from unbraid.shared.training import Run

EXPOSURE = "exposure.json"

_MOST_AUC = 0.7
_LEVEL = 0.002  # up to six attacks are tried, so a harmless run is refused about once in a hundred


def save_exposure(model: TrainedSepCLR, whole: Cohort, training: Mask) -> None:
    """Try to tell the training subjects from the held-out ones, and keep the best AUC."""
    rows = manageable_rows(whole, ~training)
    cohort = whole.subset(rows)
    attacks = np.stack(list(_attacks(model, cohort, training[rows])), 1)
    best = 0.5
    for side in (cohort.is_target, ~cohort.is_target):
        parts = [side & training[rows], side & ~training[rows]]
        if all(part.any() for part in parts):
            members, others = (subject_means(attacks[p], cohort.subjects[p]) for p in parts)
            test = mannwhitneyu(members, others)
            aucs = 0.5 + abs(test.statistic / (len(members) * len(others)) - 0.5)
            best = float(np.max(aucs, where=test.pvalue < _LEVEL, initial=best))
    sides = (whole.is_target, ~whole.is_target)
    trained, held_out = (
        min(len(set(whole.subjects[side & part])) for side in sides)
        for part in (training, ~training)
    )
    measured = {"step": model.run.step, "auc": best, "trained": trained, "held_out": held_out}
    write_json(model.run.path / EXPOSURE, measured)


def _attacks(model: TrainedSepCLR, cohort: Cohort, training: Mask) -> Iterator[Floats]:
    """Numbers `(M,)` that the holder of a packed run can work out for anyone's sample."""
    salient = model.learned_codes(model.inputs(cohort)).salient
    yield ControlCentroid.of(salient[training & ~cohort.is_target]).severity(salient)
    if cohort.kind != "table":
        return
    scaling = model.inputs.preprocessing.scaling
    if scaling.whitener.size:
        yield np.linalg.norm((scaling(cohort) - scaling.origin) @ scaling.whitener, axis=1)
    if scaling.axes.size:
        shares_inside = [
            np.square(rows @ scaling.axes).sum(1) / np.square(rows).sum(1).clip(1e-12)
            for rows in scaling.adjusted(cohort)
        ]
        yield np.concatenate(shares_inside)


def membership_auc(statistics: float, subjects: int) -> float:
    """How well a public sample tells whether someone is among the `subjects` of some statistics.

    Each member pulls every mean and covariance a little towards their own values. Whoever knows the
    population's can add those pulls up, which sets members √(statistics / subjects) standard
    deviations apart from everyone else.

    Returns:
        The AUC of that attack.
    """
    return NormalDist().cdf(math.sqrt(statistics / max(subjects, 1) / 2))


def exposure(run: Run) -> str | None:
    """What a packed copy of the run would give away, if that is much."""
    config = run.settings(SepCLRConfig)
    if config.encoder == "patches":
        return "its bank of patches is made from the patients' and the controls' own images."
    with run.reading():
        kept = json.loads((run.path / EXPOSURE).read_bytes()) if run.has(EXPOSURE) else {}
    if kept.get("step") != run.step:
        kept = {}
    cure = "More subjects, or fewer --features, would hide them."

    statistics = _statistics_kept(run, config)
    trained = kept.get("trained") or _training_subjects(run) // 2
    auc = membership_auc(statistics, trained)
    definition = load_definition(run)
    if definition is not None and definition.source == "features":
        # The subtypes have statistics of everyone, and the difference gives those of the held-out.
        held_out = kept.get("held_out", 0)
        aucs = [auc, membership_auc(statistics, held_out)]
        auc = float(np.average(aucs, weights=[trained, held_out]))
    if auc > _MOST_AUC:
        return (
            f"it shows who was in the cohort. It holds {statistics:,} statistics of about "
            f"{trained} subjects. Comparing those with a public sample's tells its subjects from "
            f"other people at an AUC of about {auc:.2f}. {cure}"
        )
    if kept.get("auc", 0) > _MOST_AUC:
        return (
            "it shows who was in the cohort. From its weights and statistics, the subjects that it "
            f"trained on can be told from the held-out ones at an AUC of {kept['auc']:.2f}. {cure}"
        )
    return None


def _statistics_kept(run: Run, config: SepCLRConfig) -> int:
    """How many means and covariances of one side's subjects a packed copy holds."""
    preprocessing = Preprocessing.load(run)
    if preprocessing.kind != "table":
        return config.image_size**2 * config.salient_dim if config.recipe == "linear" else 0
    scaling = preprocessing.scaling
    features = len(scaling.kept)
    if not scaling.whitener.size:
        return features  # a median and a spread of each, which both sides share
    dims = len(scaling.origin)
    components = features * dims // 2 if features > dims else 0  # both sides share these
    return dims * (dims + 3) // 2 + components


def _training_subjects(run: Run) -> int:
    if not run.has("split.csv"):
        return int(run.record["data"]["rows"])
    rows = read_rows(run.path / "split.csv")
    return len({row["subject"] for row in rows if row["part"] == "train"})
