"""Scoring a run: what each space knows, beside baselines, and whether to believe it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.inputs import describe_missing
from unbraid.sepclr.data.split import ProbeSplit, probe_split
from unbraid.sepclr.evaluation._confounds import confound_warnings, missingness_warnings
from unbraid.sepclr.evaluation._linear import flattened, linear_rivals
from unbraid.sepclr.evaluation._probing import cell_scores, finding, probe_all
from unbraid.sepclr.evaluation._report import write_report
from unbraid.sepclr.evaluation._subtypes import find_subtypes
from unbraid.sepclr.inference import Embedding, TrainedSepCLR, load
from unbraid.sepclr.results import Cell, Evaluation, Subtypes
from unbraid.shared.metrics import dci, mig, one_thread
from unbraid.shared.processes import on_main, together
from unbraid.shared.progress import log
from unbraid.shared.report import write_json, write_table
from unbraid.shared.training import Run, output_folder

_LEAST_AUC_GAIN, _LEAST_DELTA_GAIN = 0.01, 1.0
_MOST_ROWS = 8000  # of each part; more would cost time and memory, and change no conclusion


@together()
def evaluate(
    run: TrainedSepCLR | str | os.PathLike[str],
    data: Any,
    out: str | os.PathLike[str] | Run | None = None,
    *,
    new_subjects: bool = False,
    **options: Any,
) -> Evaluation:
    """Score a run on the subjects of `data` that it was not trained on.

    Args:
        run: A trained model, or its folder.
        data: Whatever `train` takes.
        out: A folder for `metrics.json`, `report.html` and any `subtypes.csv`.
        new_subjects: Names shared with the run's subjects are a coincidence.
        **options: Those of `TrainedSepCLR.read`, such as other `probe` or `covariates` columns.

    Returns:
        The scores beside the baselines, and any warnings.
    """
    model = run if isinstance(run, TrainedSepCLR) else load(run)
    return evaluate_cohort(model, model.read(data, **options), out, new_subjects)


@on_main
def held_out_scores(model: TrainedSepCLR, cohort: Cohort) -> dict[str, float]:
    """The model's probes, δ and, for supervised attributes, MIG and DCI, with no baseline."""
    cohort, split = _parts(model, cohort)
    codes = model.encode(model.inputs(cohort))
    with one_thread():
        cells = list(probe_all(codes[:2], cohort, split))
        return cell_scores(cells) | _disentanglement(codes, cohort, split)


@on_main
def evaluate_cohort(
    model: TrainedSepCLR,
    whole: Cohort,
    out: str | os.PathLike[str] | Run | None,
    new_subjects: bool = False,
) -> Evaluation:
    """`evaluate`, for a cohort that has been read."""
    cohort, split = _parts(model, whole, new_subjects)
    inputs = model.inputs(cohort)
    folder = None if out is None else output_folder(out, "eval")
    codes, start, untrained = (
        m.encode(inputs) for m in (model, model.initialised(), model.untrained())
    )
    dims = (codes.common.shape[1], codes.salient.shape[1])
    log.info("Probing both spaces and the baselines.")
    rivals, alpha = linear_rivals(flattened(inputs), cohort, split, dims)
    spaces = {"model": codes[:2], "initialised": start[:2], "untrained": untrained[:2], **rivals}
    cells: dict[str, list[Cell]] = {}
    with one_thread():
        for row, pair in spaces.items():
            repeats = row == "untrained" and all(map(np.array_equal, pair, start[:2]))
            cells[row] = cells["initialised"] if repeats else list(probe_all(pair, cohort, split))
        warnings = list(confound_warnings(codes.salient, cells["model"], cohort, split))
    warnings += missingness_warnings(cohort)
    found = finding(codes.projected, cohort, split)
    target = cohort.is_target
    subtypes = None
    if found.significant:
        subtypes = find_subtypes(
            codes.salient[target], cohort.subjects[target], split.test[target], model.config.seed
        )

    scores = {row: cell_scores(row_cells) for row, row_cells in cells.items()}
    scores["chance"] = _chance(cells["model"])
    scores["model"] |= {
        **{
            f"{c.key}_{end}": getattr(c.probe, end)
            for c in cells["model"]
            for end in ("low", "high")
        },
        **_disentanglement(codes, cohort, split),
        **_subtype_scores(subtypes, cohort, split),
        "group_auc": found.auc,
        "group_p_value": found.p_value,
    }
    scores["cpca"]["alpha"] = alpha
    scores["initialised"]["group_auc"] = finding(start.projected, cohort, split).auc
    notes = [describe_missing(whole), _idle_training(scores["model"], scores["initialised"])]
    if len(cohort) < len(whole):
        notes.append(f"A random {len(cohort)} of the {len(whole)} rows were scored.")
    result = Evaluation(
        scores, cells, found, subtypes, warnings, [n for n in notes if n], split.describe(cohort)
    )
    for warning in warnings:
        log.warning(warning)
    if folder is not None:
        _write(folder, result, cohort, split)
        write_report(folder / "report.html", model, result, cohort, split, inputs, codes)
    return result


def _parts(
    model: TrainedSepCLR, cohort: Cohort, new_subjects: bool = False
) -> tuple[Cohort, ProbeSplit]:
    """The split for probes, with each part of each side cut down to a manageable size."""
    split = probe_split(model.run, cohort, model.config.split_seed, new_subjects)
    random, kept = np.random.default_rng(0), []
    for part in (split.fit, split.test):
        for side in (cohort.is_target, ~cohort.is_target):
            kept += random.permutation(np.flatnonzero(part & side))[: _MOST_ROWS // 2].tolist()
    rows = np.sort(kept)
    return cohort.subset(rows), split._replace(fit=split.fit[rows], test=split.test[rows])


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


def _chance(cells: list[Cell]) -> dict[str, float]:
    guesses = [cell._replace(probe=cell.probe._replace(score=cell.probe.chance)) for cell in cells]
    return cell_scores(guesses) | {"group_auc": 0.5}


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


def _write(folder: Path, result: Evaluation, cohort: Cohort, split: ProbeSplit) -> None:
    write_json(folder / "metrics.json", result.scores)
    (folder / "subtypes.csv").unlink(missing_ok=True)
    if result.subtypes is not None and result.subtypes.believable:
        target = cohort.is_target
        columns = (cohort.ids[target], result.subtypes.labels, split.test[target].astype(int))
        rows = zip(*(column.tolist() for column in columns), strict=True)
        write_table(folder / "subtypes.csv", ["id", "subtype", "held_out"], rows)
