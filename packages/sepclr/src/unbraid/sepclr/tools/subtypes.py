"""Giving each patient a subtype."""

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.exports import export, export_outputs
from unbraid.sepclr.inference import TrainedSepCLR, load
from unbraid.sepclr.results import FINDING_LEVEL, Evidence, best_evidence
from unbraid.sepclr.subtyping import Explanation, explain_subtypes, find_markers, subtype_p_values
from unbraid.sepclr.subtyping._reference import Pooled, Reference
from unbraid.shared.errors import InputError


class Subtyping(NamedTuple):
    """What `subtypes` found.

    Attributes:
        patients: A row per target: `id`; `subtype`, from 0 for the commonest; `confidence`, the
            chance that a refit gives that subtype; and `severity`, where 1 is as far from the
            controls' mean as the median control. Without subtypes, the first two are empty. A
            table adds how many of the row's values were `clipped`, and how many `filled` in. If a
            column such as site accounts for the `k` clusters, `explained_by` names it.
        markers: A row per subtype, comparison and feature. It is empty for images.
        k: The number of subtypes, or 0.
        evidence: For each k that was tried.
        verdict: The same in words.
    """

    patients: pd.DataFrame
    markers: pd.DataFrame
    k: int
    evidence: list[Evidence]
    verdict: str


def subtypes(
    run: TrainedSepCLR | str | os.PathLike[str],
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    k: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Subtyping:
    """Sort patients into the subtypes of the run's own cohort, which mean the same for any data.

    Args:
        run: A trained model, or its folder.
        data: Whatever `train` takes. Without groups, every row is taken for a target.
        out: A .csv, .tsv, .xlsx or .parquet file; the markers go beside it, as `NAME.markers.csv`
            or the like. For AnnData it may be an .h5ad: a copy with more columns of `obs`.
        k: The number of subtypes. By default the evidence picks one, or none.
        overwrite: Replace files that have been changed, or that Unbraid did not write.
        **options: Those of `TrainedSepCLR.read`.

    Returns:
        Each target's subtype, the markers, and the evidence.
    """
    model = run if isinstance(run, TrainedSepCLR) else load(run)
    outputs = None if out is None else export_outputs(out, data, "markers", overwrite)
    cohort = model.read(data, labelled=None, **options)
    if not cohort.is_target.any():
        raise InputError(f"{cohort.origin} has only controls, who have no subtypes.")
    codes, seed = model.learned_codes(model.inputs(cohort)).salient, model.config.seed
    reference = Reference.load(model.run.path, model.run.step) or _anew(model, cohort, codes)
    evidence = reference.evidence(seed)
    count, verdict = _decide(reference, evidence, k)

    target, labels = cohort.is_target, np.full(len(cohort), -1)
    points, doubt = reference.centroid.directions(codes[target]), Explanation()
    if count:
        labels[target] = (partition := reference.partition(count, seed)).labels(points)
        doubts = reference.doubts.get(f"{count}", doubt), explain_subtypes(cohort, labels[target])
        doubt = max(doubts, key=lambda one: (one.sure, bool(one.text)))
    if doubt.sure and k is None:
        count, verdict = 0, "No subtypes."
    if (finding := reference.doubts.get("finding", Explanation())).text:
        verdict += f" The targets stand out from the controls. {finding.text}"
    verdict = f"{verdict} {doubt.text}".strip()
    found: dict[str, Any] = {
        name: np.full(len(cohort), np.nan) for name in ("subtype", "confidence")
    }
    found["severity"] = reference.centroid.severity(codes)
    found |= model.inputs.preprocessing.repairs(cohort)
    if count:
        found["subtype"][target] = labels[target]
        found["confidence"][target] = partition.confidence(points)
    if count and doubt.sure:
        found["explained_by"] = np.where(target, doubt.columns, np.array(None))
    patients = pd.DataFrame({"id": cohort.ids, **found})[target].reset_index(drop=True)
    patients["subtype"] = patients["subtype"].astype("Int64")
    markers = pd.DataFrame()
    if count and cohort.kind == "table":
        own = codes[target], labels[target], cohort.subjects[target]
        real = subtype_p_values(*own, reference.centroid, evidence, count, codes[~target])
        if model.config.target and np.isin(cohort.groups, model.config.target).any():
            labels[target & ~np.isin(cohort.groups, model.config.target)] = -2
        markers = find_markers(cohort, labels, model.inputs.preprocessing.scaling, real)
    if outputs is not None:
        export(outputs, data, cohort, (patients, markers), {}, found)
    return Subtyping(patients, markers, count, evidence, verdict)


def _anew(model: TrainedSepCLR, cohort: Cohort, codes: Any) -> Reference:
    if cohort.is_target.all():
        raise InputError(
            f"{model.run.path} keeps no subtypes, so {cohort.origin} needs its controls too. Or "
            "run its train command again, which adds them and trains nothing."
        )
    return Reference.of(codes, cohort, np.ones(len(cohort), bool), rigid=True)


def _decide(
    reference: Reference | Pooled, evidence: Sequence[Evidence], k: int | None
) -> tuple[int, str]:
    best, found = best_evidence(evidence), not reference.p_value >= FINDING_LEVEL
    if k is not None:
        backed = found and any(one.k == k and one.believable for one in evidence)
        doubt = "." if backed else ". The evidence does not back that number."
        return k, f"{k} subtypes, as asked{doubt}"
    if not found:
        return 0, "No subtypes: the run's targets do not stand out from its controls."
    if best is None or not best.believable:
        cause = "there are too few targets" if best is None else "no number of them is believable"
        return 0, f"No subtypes: {cause}. --k cuts the targets into clusters all the same."
    return best.k, f"The targets fall into {best.k} subtypes."
