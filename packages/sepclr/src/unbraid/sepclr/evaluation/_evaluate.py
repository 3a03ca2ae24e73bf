"""Scoring a run: what each space knows, beside baselines, and whether to believe it."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.inputs import describe_missing
from unbraid.sepclr.data.split import ProbeSplit, Rows
from unbraid.sepclr.evaluation._confounds import (
    code_warnings,
    confound_warnings,
    header_warnings,
    missingness_warnings,
)
from unbraid.sepclr.evaluation._exposure import EXPOSURE, save_exposure
from unbraid.sepclr.evaluation._probing import cell_scores, probe_all
from unbraid.sepclr.evaluation._report import build_report
from unbraid.sepclr.evaluation._scoring import Scored, fold_table, parts, pooled, score, scored_rows
from unbraid.sepclr.inference import Embedding, TrainedSepCLR, load
from unbraid.sepclr.linear import RIVALS
from unbraid.sepclr.results import FINDING_LEVEL, Evaluation, Finding, Subtypes, best_evidence
from unbraid.sepclr.subtyping import Explanation, Reference, explain_finding, explain_subtypes
from unbraid.shared.metrics import dci, mig, one_thread
from unbraid.shared.outputs import Outputs
from unbraid.shared.processes import on_main, together
from unbraid.shared.progress import log
from unbraid.shared.training import RESULTS, Run, output_folder

_LEAST_AUC_GAIN, _LEAST_DELTA_GAIN = 0.01, 1.0
_ROUNDING = 1e-3  # what another processor may change in a score
_RIVAL_MARGIN, _LEAST_RIVAL_AUC = 0.02, 0.65


@together()
def evaluate(
    run: TrainedSepCLR | str | os.PathLike[str],
    data: Any,
    out: str | os.PathLike[str] | Run | None = None,
    *,
    new_subjects: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Evaluation:
    """Score a run on the subjects of `data` that it was not trained on.

    Args:
        run: A trained model, or its folder.
        data: Whatever `train` takes.
        out: A folder for `metrics.json`, `report.html` and any `subtypes.csv`.
        new_subjects: Names shared with the run's subjects are a coincidence.
        overwrite: Replace files that have been changed, or that Unbraid did not write.
        **options: Those of `TrainedSepCLR.read`, such as other `probe` or `covariates` columns.

    Returns:
        The scores beside the baselines, and any warnings.
    """
    model = run if isinstance(run, TrainedSepCLR) else load(run)
    names = [*RESULTS, "subtypes.csv"]
    outputs = None if out is None else output_folder(out, "eval", overwrite, names)
    return evaluate_cohort(model, model.read(data, **options), outputs, new_subjects)


@on_main
def held_out_scores(model: TrainedSepCLR, cohort: Cohort) -> dict[str, float]:
    """The model's probes, δ and, for supervised attributes, MIG and DCI, with no baseline."""
    cohort, split = parts(model, cohort)
    codes = model.encode(model.inputs(cohort))
    with one_thread():
        cells = list(probe_all(codes[:2], cohort, split))
        return cell_scores(cells) | _disentanglement(codes, cohort, split)


@on_main
def evaluate_cohort(
    model: TrainedSepCLR,
    whole: Cohort,
    outputs: Outputs | None,
    new_subjects: bool = False,
    folds: Sequence[Scored] = (),
    if_changed: bool = False,
) -> Evaluation:
    """`evaluate`, for a cohort that has been read. Any `folds` give the scores and the finding."""
    log.info("Probing both spaces and the baselines.")
    own = score(model, whole, new_subjects)
    cohort, split, codes = own.cohort, own.split, own.codes
    with one_thread():
        warnings = list(confound_warnings(codes.salient, own.cells["model"], cohort, split))
    for check in (code_warnings, header_warnings, missingness_warnings):
        warnings += check(cohort)
    scores, cells, found = pooled(folds) if folds else (own.scores, own.cells, own.finding)

    subtypes, evidence, seed = None, [], model.config.seed
    doubts = [Explanation(), Explanation()]
    if found.significant:
        doubts[0] = explain_finding(codes.salient, cohort, split)
        reference = Reference.of(codes.salient, cohort, split.test, rigid=model.config.rigid)
        if best := best_evidence(evidence := reference.evidence(seed)):
            labels, p_value = reference.labels(best.k, seed), min(best.p_value, best.valley_p)
            doubts[1] = explain_subtypes(cohort, labels) if best.believable else doubts[1]
            subtypes = Subtypes(labels, best.stability, p_value, doubts[1].sure)
    scores["model"] |= {
        **{
            f"{c.key}_{end}": getattr(c.probe, end)
            for c in cells["model"]
            for end in ("low", "high")
        },
        **_disentanglement(codes, cohort, split),
        **_subtype_scores(subtypes, cohort, split),
        "group_p_value": found.p_value,
    }
    notes = [describe_missing(whole), _better_rival(scores, found, model.config.method)]
    if model.config.method == "sepclr":
        notes.append(_idle_training(scores["model"], scores["initialised"]))
    if len(cohort) < len(whole):
        notes.append(f"A random {len(cohort)} of the {len(whole)} rows were scored.")
    method = split.describe(cohort)
    if folds:
        method = f"Each is the mean of {len(folds)} folds, in which every subject is scored once."
    result = Evaluation(
        *(scores, cells, found, subtypes, warnings, [note for note in notes if note]),
        *(method, evidence, len(folds), (doubts[0].text, doubts[1].text)),
    )
    for warning in warnings:
        log.warning(warning)
    # A finished run keeps its report, unless that would now show other scores.
    if outputs is not None and not (if_changed and _already_written(outputs, scores)):
        tables = _subtype_table(result, own) | ({"folds.csv": fold_table(folds)} if folds else {})
        build_report(model, result, own, whole).publish(outputs, scores, tables)
    return result


@on_main
def keep_reference(
    model: TrainedSepCLR, whole: Cohort, training: Rows, p_value: float, *, anew: bool
) -> None:
    """Keep in the run what `subtypes` needs to sort new patients as it does those of `whole`."""
    if not anew and Reference.load(model.run.path, model.run.step) and model.run.has(EXPOSURE):
        return
    rows = scored_rows(whole, ProbeSplit(training, ~training, ""))
    cohort = whole.subset(rows)
    salient = model.learned_codes(model.inputs(cohort)).salient
    options: dict[str, Any] = {"rigid": model.config.rigid, "p_value": p_value}
    split, doubt = ProbeSplit(training[rows], ~training[rows], ""), Explanation()
    if p_value < FINDING_LEVEL:
        doubt = explain_finding(salient, cohort, split)
    reference = Reference.of(salient, cohort, split.test, **options)
    reference.doubted(cohort, doubt, model.config.seed).save(model.run.path, model.run.step)
    save_exposure(model, cohort, training[rows], salient)


def _better_rival(
    scores: Mapping[str, Mapping[str, float]], found: Finding, method: str
) -> str | None:
    """Says so if a rival tells unseen targets from controls better, which takes no subtypes."""
    best = max((rival for rival in RIVALS if rival != method), key=lambda r: scores[r]["group_auc"])
    auc = scores[best]["group_auc"]
    if auc < max(found.auc + _RIVAL_MARGIN, _LEAST_RIVAL_AUC):
        return None
    return (
        f"A rival, {best}, tells held-out targets from controls better than this model does: AUC "
        f"{auc:.2f} against {found.auc:.2f}. Try --method {best}."
    )


def _idle_training(model: Mapping[str, float], start: Mapping[str, float]) -> str | None:
    """Says so if neither δ nor the groups' separation has gained from the gradient steps."""
    if model["group_auc"] > start["group_auc"] + _LEAST_AUC_GAIN:
        return None
    if model.get("delta", 0) < start.get("delta", 0) - _LEAST_DELTA_GAIN:
        return None
    delta = f"δ {start['delta']:.1f} (now {model['delta']:.1f}) and " if "delta" in model else ""
    return (
        f"Training adds nothing here. Before its first gradient step, the model had {delta}AUC "
        f"{start['group_auc']:.2f} (now {model['group_auc']:.2f})."
    )


def _disentanglement(codes: Embedding, cohort: Cohort, split: ProbeSplit) -> dict[str, float]:
    attributes = [cohort.attributes[name] for name in cohort.supervised]
    rows = np.all([split.test, cohort.is_target, *(a.known for a in attributes)], 0)
    if not attributes or rows.sum() < 20:
        return {}
    # Ranks serve for numbers and categories alike, since both scores bin by quantile.
    values = np.stack([np.unique(a.values[rows], return_inverse=True)[1] for a in attributes], 1)
    gaps = mig(codes.salient[rows], values)
    return {
        "mig": float(gaps.mean()),
        **{f"mig_{name}": float(gap) for name, gap in zip(cohort.supervised, gaps, strict=True)},
        **{
            f"dci_{name}": score
            for name, score in dci(codes.salient[rows], values)._asdict().items()
        },
    }


def _subtype_scores(
    subtypes: Subtypes | None, cohort: Cohort, split: ProbeSplit
) -> dict[str, float]:
    if subtypes is None:
        return {"subtypes": 0}
    scores = {
        "subtypes": int(subtypes.labels.max()) + 1 if subtypes.believable else 0,
        "subtype_stability": subtypes.stability,
    }
    for name, attribute in cohort.attributes.items():
        rows = (split.test & attribute.known)[cohort.is_target]
        if attribute.categorical and rows.any():
            known = attribute.values[cohort.is_target][rows]
            scores[f"subtype_ari_{name}"] = float(adjusted_rand_score(known, subtypes.labels[rows]))
    return scores


def _already_written(outputs: Outputs, scores: Mapping[str, Mapping[str, float]]) -> bool:
    """Whether `metrics.json` has the model's scores. A column to probe may have been corrected."""
    with suppress(OSError, ValueError, KeyError):
        kept = json.loads((outputs.folder / "metrics.json").read_bytes())["model"]
        pairs = [(kept[name] or 0, np.nan_to_num(value)) for name, value in scores["model"].items()]
        return bool(np.ptp(pairs, axis=1).max() <= _ROUNDING)
    return False


def _subtype_table(result: Evaluation, scored: Scored) -> dict[str, Any]:
    if result.subtypes is None or not result.subtypes.believable:
        return {}
    target = scored.cohort.is_target
    columns = {"id": scored.cohort.ids[target], "subtype": result.subtypes.labels}
    columns |= {"held_out": scored.split.test[target].astype(int)}
    columns |= {name: counts[target] for name, counts in scored.repairs.items()}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return {"subtypes.csv": (list(columns), rows)}
