"""The report of a run, after training or evaluation."""

import numpy as np
import torch
from PIL import Image
from sklearn.preprocessing import normalize
from torch import Tensor

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.summary import sections
from unbraid.sepclr.evaluation._plots import spaces
from unbraid.sepclr.evaluation._results import Evaluation, Scores
from unbraid.sepclr.evaluation._scoring import Scored
from unbraid.sepclr.inference import Embedding, TrainedSepCLR
from unbraid.sepclr.recipes.patches import PatchInputs
from unbraid.sepclr.recipes.patches.pictures import add_heat_maps
from unbraid.sepclr.subtyping import Assignment
from unbraid.sepclr.subtyping.report import add_details, add_summary
from unbraid.shared.outputs import Outputs
from unbraid.shared.report import Report, Table, add_run, to_picture
from unbraid.shared.training import Run

_MOST_SLOPES = 1500  # rows at which the slope of s is taken
_QUERIES = 6
_NEIGHBOURS = 5
_FEATURES_SHOWN = 15
_SECTION_SIZE = 64  # pixels


def build_report(
    model: TrainedSepCLR, result: Evaluation, scored: Scored, placed: Assignment
) -> Report:
    """The verdict and the subtypes; then their evidence; then the model and its baselines."""
    assert result.subtypes is not None
    cohort = scored.cohort
    report = Report(_title(model.run), result.verdict())
    report.warnings += result.warnings
    report.methods.append(
        "Whether patients stand out from controls was tested on held-out subjects, by a one-sided "
        "Mann-Whitney test of their distance from the controls in the salient space."
    )
    add_summary(report, model, placed, result.subtypes, result.replication)
    if isinstance(model.inputs, PatchInputs):
        held_out = np.flatnonzero(cohort.is_target & scored.split.test)
        add_heat_maps(report, model.inputs, cohort.subset(held_out))
    add_details(report, placed, result.subtypes)
    _add_model(report, model, result, scored)
    if notes := [*result.notes, *placed.cohort.notes]:
        report.table("Notes", Table([], [[note] for note in notes]))
    add_run(report, model.run, cohort.skipped)
    return report


def write_unscored(
    run: Run, cohort: Cohort, reason: str, outputs: Outputs, scores: Scores | None = None
) -> None:
    """The report of a model that was not scored, beside any `scores` of the baselines."""
    report = Report(_title(run), reason)
    add_run(report, run, cohort.skipped)
    report.publish(outputs, scores)


def _title(run: Run) -> str:
    return f"SepCLR: {run.path.resolve().name}"


def _add_model(report: Report, model: TrainedSepCLR, result: Evaluation, scored: Scored) -> None:
    codes = scored.codes
    if not model.config.projector_width and model.config.recipe != "linear":
        codes = codes._replace(common=normalize(codes.common))  # training sees only its direction
    report.figure(
        "The two spaces",
        spaces(scored.cohort, scored.split.test, codes),
        f"Held-out samples of {scored.cohort.origin}, on the first two principal components of "
        "each of the model's spaces. The salient space is drawn by direction from the controls, "
        "whose codes are near 0, but not 0. They should bunch up there, and mix with the targets "
        "in the common space. Crosses are samples that a colouring does not apply to.",
    )
    if scored.cohort.kind == "table":
        report.table("Features that drive the salient space", _drivers(model, scored))
    else:
        _add_neighbours(report, model, scored, codes)
    table = result.table()
    if not result.cells["model"]:
        hint = "Name columns to probe with --probe or --covariates."
        table = table._replace(caption=f"{table.caption} {hint}")
    report.table("What each space knows", table)
    scores = result.scores["model"]
    if "mig" in scores:
        lines = [[key, f"{scores[key]:.3f}"] for key in scores if key.startswith(("mig", "dci_"))]
        caption = "How cleanly each supervised attribute has one salient coordinate, in 0..1."
        report.table("Disentanglement", Table(["score", "model"], lines, caption))


def _add_neighbours(report: Report, model: TrainedSepCLR, scored: Scored, codes: Embedding) -> None:
    cohort = scored.cohort

    def picture(row: int) -> Image.Image:
        pixels = cohort.samples.pixels(row)
        if cohort.kind == "volumes":
            return sections(pixels, _SECTION_SIZE, model.inputs.preprocessing.window)[2]
        return to_picture(pixels)

    targets = np.flatnonzero(cohort.is_target)
    unseen = np.flatnonzero(cohort.is_target & scored.split.test)
    lines = []
    for query in np.random.default_rng(0).permutation(unseen)[:_QUERIES]:
        others = targets[cohort.subjects[targets] != cohort.subjects[query]]
        pictures: list[Image.Image | None] = [picture(query)]
        for code in (codes.salient, codes.common):
            nearest = others[np.linalg.norm(code[others] - code[query], axis=1).argsort()]
            pictures += [None, *map(picture, np.resize(nearest, _NEIGHBOURS))]
        lines.append((f"{cohort.ids[query]} ({cohort.groups[query]})", pictures))
    ranks = range(1, _NEIGHBOURS + 1)
    report.gallery(
        "Nearest neighbours",
        ["held out", "", *(f"salient {n}" for n in ranks), "", *(f"common {n}" for n in ranks)],
        lines,
        "Random held-out targets, and the targets nearest to them in each space. Salient "
        "neighbours should share what is specific to the target, and common neighbours the rest.",
    )


def _squared_slopes(model: TrainedSepCLR, batch: Tensor) -> Tensor:
    """The mean squared slope of s along each scaled feature, `(K,)`, at the inputs `(B, P)`."""
    with torch.enable_grad():
        batch = batch.to(model.device).requires_grad_()
        outputs = model.model(batch).salient.sum(0)
        gradients = [torch.autograd.grad(out, batch, retain_graph=True)[0] for out in outputs]
    slopes = torch.stack(gradients).cpu()
    scaling = model.inputs.preprocessing.scaling
    if model.inputs.whitens and scaling.whitener.size:
        slopes = slopes @ torch.from_numpy(scaling.whitener).float()
    if scaling.axes.size:
        slopes = slopes @ torch.from_numpy(scaling.axes.T).float()
    return slopes.square().mean(1).sum(0)


def _drivers(model: TrainedSepCLR, scored: Scored) -> Table:
    cohort = scored.cohort
    scaling = model.inputs.preprocessing.scaling
    rows = np.flatnonzero(scored.split.test & cohort.is_target)[:_MOST_SLOPES]
    values = torch.from_numpy(scaling.scores(cohort.samples)).float()
    effects = _squared_slopes(model, scored.inputs.batch(rows.tolist())) * values[rows].var(0)
    shares = effects / effects.sum().clamp_min(1e-30)
    targets = values[torch.from_numpy(cohort.is_target)]
    controls = values[torch.from_numpy(~cohort.is_target)]
    shifts = (targets.mean(0) - controls.mean(0)) / controls.std(0)
    ratios = targets.std(0) / controls.std(0)
    names = np.array(cohort.features)[scaling.kept]
    return Table(
        ["feature", "share", "shift of the mean", "ratio of spreads"],
        [
            [str(names[i]), f"{shares[i]:.1%}", f"{shifts[i]:+.2f}", f"{ratios[i]:.2f}"]
            for i in shares.argsort(descending=True)[:_FEATURES_SHOWN].tolist()
        ],
        "A feature's share is its variance times the squared slope of s along it, among held-out "
        "targets. The other columns compare all targets with all controls, in units of the "
        "controls' standard deviation.",
    )
