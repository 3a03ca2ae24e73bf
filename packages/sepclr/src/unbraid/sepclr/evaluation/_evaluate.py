"""Scoring a run: what each space knows, beside baselines, and whether to believe it."""

import json
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.preprocessing import describe_missing
from unbraid.sepclr.evaluation._confounds import all_warnings
from unbraid.sepclr.evaluation._exposure import EXPOSURE, save_exposure
from unbraid.sepclr.evaluation._probing import (
    cell_scores,
    disentanglement,
    held_out_finding,
    probe_all,
)
from unbraid.sepclr.evaluation._report import build_report, write_unscored
from unbraid.sepclr.evaluation._results import UNKNOWN_ROWS, Evaluation, Finding, Scores
from unbraid.sepclr.evaluation._scoring import Scored, fold_table, pooled, score, scored_part
from unbraid.sepclr.exports import header_and_rows
from unbraid.sepclr.geometry import Labels, Mask
from unbraid.sepclr.inference import TrainedSepCLR, opened
from unbraid.sepclr.linear import RIVALS
from unbraid.sepclr.subtyping import (
    Assignment,
    Definition,
    Explanation,
    assign,
    check_outcomes,
    define,
    describe,
    explain_finding,
    load_definition,
    replicate,
    save_definition,
)
from unbraid.shared.data import read_rows
from unbraid.shared.errors import reporting_warnings, warn
from unbraid.shared.metrics import one_thread
from unbraid.shared.outputs import Outputs
from unbraid.shared.processes import on_main, together
from unbraid.shared.progress import log
from unbraid.shared.training import RESULTS, Run, output_folder

_LEAST_AUC_GAIN = 0.01  # for training to have added anything
_LEAST_DELTA_GAIN = 1.0  # likewise, in points
_ROUNDING = 1e-3  # what another processor may change in a score
_RIVAL_MARGIN = 0.02  # of AUC, by which a rival must lead to be recommended
_LEAST_RIVAL_AUC = 0.65  # below this, a lead is luck
_FEWEST_NEW = 20  # subjects of each side, for a second cohort to be clustered on its own


@together()
@reporting_warnings()
def evaluate(
    run: TrainedSepCLR | str | os.PathLike[str],
    data: object,
    out: str | os.PathLike[str] | Run | None = None,
    *,
    new_subjects: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Evaluation:
    """Score a run on the subjects of `data` that it was not trained on.

    Args:
        run: A trained model, or its folder.
        data: Whatever `train` takes. In a second cohort, the run's subtypes are looked for afresh.
        out: A folder for `metrics.json`, `report.html` and any `subtypes.csv`.
        new_subjects: These are other people than the run's, whatever their names. A packed run
            cannot check that, and gives no verdict without it.
        overwrite: Replace files that have been changed, or that Unbraid did not write.
        **options: Those of `TrainedSepCLR.read`, such as other `probe` or `outcome` columns.

    Returns:
        The scores beside the baselines, the subtypes, and any warnings.
    """
    model = opened(run)
    outputs = None
    if out is not None:
        outputs = output_folder(out, "eval", overwrite, [*RESULTS, "subtypes.csv"])
    cohort = model.read(data, **options)
    check_outcomes(cohort, cohort.settings.outcome)
    return _evaluate(model, cohort, outputs, new_subjects)


@on_main
def _evaluate(
    model: TrainedSepCLR, cohort: Cohort, outputs: Outputs | None, new_subjects: bool
) -> Evaluation:
    scored = score(model, cohort, new_subjects)
    if model.run.packed and not new_subjects:
        warn(UNKNOWN_ROWS)
        result = _without_the_models_scores(scored)
        if outputs is not None:
            write_unscored(model.run, cohort, result.verdict(), outputs, result.scores)
        return result

    result, doubt = _assess(model, cohort, scored)
    new_rows = _second_cohort(model.run, cohort, new_subjects)
    definition = load_definition(model.run)
    if definition is None:  # a run of format 1, or one that was killed before its report
        definition = define(model, cohort, scored.unseen)
        definition = definition.with_finding(result.finding.significant, doubt)
    elif len(new_rows):
        second = assign(model, definition, cohort.subset(new_rows))
        result = replace(result, replication=replicate(model, second))
    return _conclude(model, cohort, result, scored, definition, outputs)


@on_main
def finish_run(
    model: TrainedSepCLR, cohort: Cohort, training: Mask, folds: Sequence[Scored], scoring: bool
) -> Evaluation | None:
    """Give a trained run its subtypes, its exposure and its report, unless it has them.

    Args:
        model: Just trained, or found to be finished.
        cohort: Its data.
        training: The rows that it was trained on.
        folds: The scores of any cross-validation, which then give the scores and the finding.
        scoring: Whether to score the held-out rows.

    Returns:
        The evaluation, if there is one.
    """
    run = model.run
    anew = run.needs_report() or bool(folds)
    scored = score(model, cohort) if scoring and not training.all() else None
    assessed = None if scored is None else _assess(model, cohort, scored, folds)

    definition = None if anew else load_definition(run)
    if definition is None:
        log.info("Looking for subtypes.")
        definition = define(model, cohort, ~training)
        if assessed is not None:
            definition = definition.with_finding(assessed[0].finding.significant, assessed[1])
        save_definition(definition, run.path, run.step)
    if anew or not run.has(EXPOSURE):
        save_exposure(model, cohort, training)

    if scored is None or assessed is None:
        if anew:
            write_unscored(run, cohort, "Not scored; `sepclr eval` does that.", run.results)
        return None
    result = assessed[0]
    # A finished run keeps its report, unless that would now show other scores or outcomes. One
    # that has been cross-validated keeps it in any case.
    outdated = bool(cohort.outcomes) or not _already_written(run.results, result.scores)
    renew = anew or (outdated and not run.has("folds.csv"))
    return _conclude(
        model, cohort, result, scored, definition, run.results if renew else None, folds
    )


@on_main
def held_out_scores(model: TrainedSepCLR, cohort: Cohort) -> dict[str, float]:
    """The model's probes, δ and, for supervised attributes, MIG and DCI, with no baseline."""
    cohort, split, _ = scored_part(model, cohort)
    codes = model.encode(model.inputs(cohort))
    with one_thread():
        cells = list(probe_all(codes, cohort, split))
        return cell_scores(cells) | disentanglement(codes, cohort, split)


def held_out_verdict(model: TrainedSepCLR, cohort: Cohort) -> tuple[Finding, Explanation]:
    """Only the finding of a linear model, and any column that explains it."""
    cohort, split, _ = scored_part(model, cohort)
    salient = model.encode(model.inputs(cohort)).salient
    return held_out_finding(salient, cohort, split), explain_finding(salient, cohort, split.test)


def _assess(
    model: TrainedSepCLR, whole: Cohort, scored: Scored, folds: Sequence[Scored] = ()
) -> tuple[Evaluation, Explanation]:
    """Everything but the subtypes; and any column that explains the finding."""
    cohort = scored.cohort
    salient = scored.codes.salient
    warnings = all_warnings(salient, scored.cells["model"], cohort, scored.split)
    for warning in warnings:
        log.warning(warning)
    scores = scored.scores
    cells = scored.cells
    finding = scored.finding
    method = scored.split.describe(cohort)
    if folds:
        scores, cells, finding = pooled(folds)
        method = f"Each is the mean of {len(folds)} folds, in which every subject is scored once."
    for cell in cells["model"]:
        scores["model"] |= {f"{cell.key}_low": cell.probe.low, f"{cell.key}_high": cell.probe.high}
    scores["model"] |= disentanglement(scored.codes, cohort, scored.split)
    scores["model"]["group_p_value"] = finding.p_value

    notes = [describe_missing(whole), _better_rival(scores, finding, model.config.method)]
    if model.config.recipe != "linear":
        notes.append(_idle_training(scores["model"], scores["initialised"]))
    if len(cohort) < len(whole):
        notes.append(f"{len(cohort)} of the {len(whole)} rows were scored.")
    doubt = Explanation()
    if finding.significant:
        doubt = explain_finding(salient, cohort, scored.split.test)
    said = [note for note in notes if note]
    return Evaluation(scores, cells, finding, warnings, said, method, doubt.text), doubt


def _conclude(
    model: TrainedSepCLR,
    cohort: Cohort,
    result: Evaluation,
    scored: Scored,
    definition: Definition,
    outputs: Outputs | None,
    folds: Sequence[Scored] = (),
) -> Evaluation:
    """Add the subtypes of every patient, and write the report if there are `outputs`."""
    placed = assign(model, definition, cohort)
    found = describe(model, placed, cohort.settings.outcome)
    result = replace(result, subtypes=found)
    result.scores["model"] |= _subtype_scores(placed, scored.unseen)
    if result.replication:
        result.scores["model"]["replicated"] = sum(one.replicates for one in result.replication)
    if outputs is not None:
        tables = {}
        if found.k:
            held_out = scored.unseen[cohort.is_target].astype(int)
            tables["subtypes.csv"] = header_and_rows(found.patients.assign(held_out=held_out))
        if folds:
            tables["folds.csv"] = header_and_rows(fold_table(folds))
        build_report(model, result, scored, placed).publish(outputs, result.scores, tables)
    return result


def _without_the_models_scores(scored: Scored) -> Evaluation:
    """Only the baselines are sure not to have been fitted to the rows that are scored."""
    unknown = {row: {"group_auc": math.nan} for row in ("model", "initialised")}
    cells = {row: [] if row in unknown else own for row, own in scored.cells.items()}
    method = "The model is not scored, since it may have been trained on these rows."
    return Evaluation(scored.scores | unknown, cells, Finding(), [UNKNOWN_ROWS], [], method)


def _second_cohort(run: Run, cohort: Cohort, new_subjects: bool) -> Labels:
    """The rows of the subjects that had no part in the run's subtypes, if there are enough."""
    own = [] if run.packed else read_rows(run.path / "split.csv")
    known = np.isin(cohort.digests, [row["hash"] for row in own])
    if cohort.has_subjects and not new_subjects:
        known |= np.isin(cohort.subjects, [row["subject"] for row in own])
    new = ~np.isin(cohort.subjects, cohort.subjects[known])
    sides = (cohort.is_target, ~cohort.is_target)
    enough = all(len(set(cohort.subjects[new & side])) >= _FEWEST_NEW for side in sides)
    return np.flatnonzero(new & enough)


def _better_rival(scores: Scores, finding: Finding, method: str) -> str | None:
    """Says so if a rival tells unseen targets from controls better, which takes no subtypes."""
    rivals = [rival for rival in RIVALS if rival != method]
    best = max(rivals, key=lambda rival: scores[rival]["group_auc"])
    auc = scores[best]["group_auc"]
    if auc < max(finding.auc + _RIVAL_MARGIN, _LEAST_RIVAL_AUC):
        return None
    return (
        f"A rival, {best}, tells held-out targets from controls better than this model does: AUC "
        f"{auc:.2f} against {finding.auc:.2f}. Try --method {best}."
    )


def _idle_training(model: dict[str, float], start: dict[str, float]) -> str | None:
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


def _subtype_scores(placed: Assignment, unseen: Mask) -> dict[str, float]:
    """Their number and stability, and their agreement with each known category."""
    scores: dict[str, float] = {"subtypes": len(placed.subtypes)}
    if not placed.subtypes:
        return scores
    stabilities = [group.stability for group in placed.subtypes.values()]
    scores["subtype_stability"] = float(np.mean(stabilities))
    for name, attribute in placed.cohort.attributes.items():
        rows = unseen & attribute.known & (placed.labels >= 0)
        if attribute.categorical and rows.any():
            agreement = adjusted_rand_score(attribute.values[rows], placed.labels[rows])
            scores[f"subtype_ari_{name}"] = float(agreement)
    return scores


def _already_written(outputs: Outputs, scores: Scores) -> bool:
    """Whether `metrics.json` has the model's scores. A column to probe may have been corrected."""
    with suppress(OSError, ValueError, KeyError):
        kept = json.loads((outputs.folder / "metrics.json").read_bytes())["model"]
        return all(
            abs((kept[name] or 0) - np.nan_to_num(value)) <= _ROUNDING
            for name, value in scores["model"].items()
        )
    return False
