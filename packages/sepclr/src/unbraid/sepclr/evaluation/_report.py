"""The report of a run, after training or evaluation."""

from collections import Counter

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from sklearn.preprocessing import normalize

from unbraid.sepclr.clusters import ControlCentroid
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.columns import Attribute
from unbraid.sepclr.data.split import ProbeSplit
from unbraid.sepclr.data.summary import sections
from unbraid.sepclr.evaluation._plots import heat_map, spaces, splits
from unbraid.sepclr.evaluation._scoring import Scored
from unbraid.sepclr.evaluation.salience import add_heat_maps, add_typical_patches
from unbraid.sepclr.inference import Embedding, TrainedSepCLR
from unbraid.sepclr.results import Evaluation, evidence_table
from unbraid.sepclr.subtyping import Reference, find_markers, subtype_p_values
from unbraid.shared.data import ImageSet
from unbraid.shared.encoders import Features
from unbraid.shared.processes import on_main
from unbraid.shared.report import Report, Table, add_run, to_picture
from unbraid.shared.training import Run

_MOST_POINTS, _QUERIES, _NEIGHBOURS, _FEATURES_SHOWN = 1500, 6, 5, 15


def build_report(model: TrainedSepCLR, result: Evaluation, scored: Scored, whole: Cohort) -> Report:
    """The verdict and warnings, pictures of both spaces, scores, subtypes, then the training."""
    cohort, split, inputs, codes = scored.cohort, scored.split, scored.inputs, scored.codes
    report = Report(f"SepCLR: {model.run.path.resolve().name}", result.verdict())
    report.warnings += [*result.warnings, *result.notes, *whole.notes]
    config = model.config
    if not config.projector_width and config.method == "sepclr":  # training sees c's direction
        codes = codes._replace(common=normalize(codes.common))
    report.figure(
        "The two spaces",
        spaces(result, cohort, split, codes),
        f"Held-out samples of {cohort.origin}, on each space's first two principal components. The "
        "salient space is drawn by direction from the controls, whose codes are near 0, but not 0. "
        "They should bunch up there, and mix with the targets in the common space. Crosses are "
        "samples that a colouring does not apply to.",
    )
    if model.inputs.bank is not None:
        add_heat_maps(report, model, cohort.subset(np.flatnonzero(cohort.is_target & split.test)))
        patients, found = cohort.subset(np.flatnonzero(cohort.is_target)), result.subtypes
        centroid = ControlCentroid.of(codes.salient[~cohort.is_target])
        labels = found.labels if found else np.zeros(len(patients), int)
        points = centroid.directions(codes.salient[cohort.is_target])
        title = "subtype" if found and found.believable else "unconfirmed cluster"
        add_typical_patches(report, model, patients, points, labels, title)
    if result.subtypes is not None:
        _add_subtypes(report, model, result, scored)
    if isinstance(cohort.samples, ImageSet):
        _add_neighbours(report, cohort, cohort.samples, split, codes)
    else:
        report.table(
            "Features that drive the salient space", _drivers(model, cohort, split, inputs)
        )
    table = result.table()
    hint = "" if result.cells["model"] else " Name columns to probe with --probe or --covariates."
    report.table("What each space knows", table._replace(caption=table.caption + hint))
    gaps = [
        [k, f"{v:.3f}"] for k, v in result.scores["model"].items() if k.startswith(("mig", "dci_"))
    ]
    if "mig" in result.scores["model"]:
        caption = (
            "How cleanly each supervised attribute has one salient coordinate to itself, in 0..1."
        )
        report.table("Disentanglement", Table(["score", "model"], gaps, caption))
    add_run(report, model.run, cohort.skipped)
    return report


def _add_subtypes(report: Report, model: TrainedSepCLR, result: Evaluation, scored: Scored) -> None:
    assert result.subtypes is not None
    cohort, count = scored.cohort, int(result.subtypes.labels.max()) + 1
    reference = Reference.of(scored.codes.salient, cohort, scored.split.test, rigid=True)
    if result.subtypes.believable:
        report.table("Subtypes", _subtypes(result, cohort))
    if result.subtypes.believable and cohort.kind == "table":
        labels = np.full(len(cohort), -1)
        labels[cohort.is_target] = result.subtypes.labels
        own = reference.codes, result.subtypes.labels, reference.subjects
        controls = scored.codes.salient[~cohort.is_target]
        real = subtype_p_values(*own, reference.centroid, result.evidence, count, controls)
        report.figure(
            "Markers",
            heat_map(find_markers(cohort, labels, model.inputs.preprocessing.scaling, real)),
            "The features that best tell each subtype from the other targets. Red is higher than "
            "in those, and blue lower. `sepclr subtypes` writes them all, in your units.",
        )
    report.table("How many subtypes", evidence_table(result.evidence))
    counts = range(2, min(max(count + 2, 6), len(result.evidence) + 1) + 1)
    report.figure(
        "How the subtypes split",
        splits([reference.labels(k, model.config.seed) for k in counts]),
        "Each row cuts the targets into k subtypes, with the numbers that `sepclr subtypes --k` "
        "gives them and their sizes. Lines show where the targets go. Read upwards for a coarser "
        "answer. Lines that cross mean that the rows do not nest.",
    )


@on_main
def write_curves(run: Run, cohort: Cohort) -> None:
    """The report of a run that was not scored."""
    report = Report(f"SepCLR: {run.path.resolve().name}", "Not scored; `sepclr eval` does that.")
    add_run(report, run, cohort.skipped)
    report.publish(run.results)


def _add_neighbours(
    report: Report, cohort: Cohort, samples: ImageSet, split: ProbeSplit, codes: Embedding
) -> None:
    def picture(row: int) -> Image.Image:
        pixels = samples.pixels(row)
        return sections(pixels, 64)[2] if cohort.kind == "volumes" else to_picture(pixels)

    targets, unseen = (
        np.flatnonzero(cohort.is_target),
        np.flatnonzero(cohort.is_target & split.test),
    )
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


def _drivers(model: TrainedSepCLR, cohort: Cohort, split: ProbeSplit, inputs: Features) -> Table:
    rows = np.flatnonzero(split.test & cohort.is_target)[:_MOST_POINTS]
    with torch.enable_grad():
        batch = inputs.batch(rows.tolist()).to(model.device).requires_grad_()
        outputs = model.model(batch).salient.sum(0)
        slopes = [torch.autograd.grad(out, batch, retain_graph=True)[0].cpu() for out in outputs]
    scaling, names = model.inputs.preprocessing.scaling, np.array(cohort.features)
    # Back through the whitening and the components, to the features themselves.
    steps = [scaling.whitener] * model.inputs.whitens + [scaling.axes.T]
    for step in (torch.from_numpy(step).float() for step in steps if step.size):
        slopes = [slope @ step for slope in slopes]
    names, values = names[scaling.kept], torch.from_numpy(scaling.scores(cohort.samples)).float()
    effect = torch.stack([slope.square().mean(0) for slope in slopes]).sum(0) * values[rows].var(0)
    shares = effect / effect.sum().clamp_min(1e-30)
    controls, targets = (values[torch.from_numpy(s)] for s in (~cohort.is_target, cohort.is_target))
    spread = controls.std(0)
    shift, ratio = (targets.mean(0) - controls.mean(0)) / spread, targets.std(0) / spread
    return Table(
        ["feature", "share", "shift of the mean", "ratio of spreads"],
        [
            [str(names[i]), f"{shares[i]:.1%}", f"{shift[i]:+.2f}", f"{ratio[i]:.2f}"]
            for i in shares.argsort(descending=True)[:_FEATURES_SHOWN].tolist()
        ],
        "A feature's share is its variance times the squared slope of s along it, among held-out "
        "targets. The other columns compare all targets with all controls, in units of the "
        "controls' standard deviation.",
    )


def _subtypes(result: Evaluation, cohort: Cohort) -> Table:
    assert result.subtypes is not None
    labels, target = result.subtypes.labels, cohort.is_target

    def typical(attribute: Attribute, members: NDArray[np.bool_]) -> str:
        values = attribute.values[target][members & attribute.known[target]]
        if not len(values):
            return ""
        if not attribute.categorical:
            return f"mean {values.mean():.3g}"
        name, count = Counter(values.tolist()).most_common(1)[0]
        return f"{name} ({count / len(values):.0%})"

    lines = []
    for label in np.unique(labels):
        members = labels == label
        counts = (label, members.sum(), len(set(cohort.subjects[target][members])))
        lines.append(
            [*map(str, counts), *(typical(a, members) for a in cohort.attributes.values())]
        )
    return Table(
        ["subtype", "rows", "subjects", *cohort.attributes],
        lines,
        "They are in subtypes.csv. `sepclr subtypes` sorts new patients into them.",
    )
