"""The report of a run, after training or evaluation."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from unbraid.sepclr.data.cohort import Attribute, Cohort
from unbraid.sepclr.data.split import ProbeSplit
from unbraid.sepclr.inference import Embedding, TrainedSepCLR
from unbraid.sepclr.results import Evaluation
from unbraid.shared.data import ImageSet, ResizeVolume
from unbraid.shared.encoders import Features
from unbraid.shared.processes import on_main
from unbraid.shared.report import Report, Table, add_run, new_figure, to_picture
from unbraid.shared.training import Run

_MOST_POINTS, _MOST_COLOURINGS, _QUERIES, _NEIGHBOURS, _FEATURES_SHOWN = 1500, 6, 6, 5, 15


def write_report(
    path: Path,
    model: TrainedSepCLR,
    result: Evaluation,
    cohort: Cohort,
    split: ProbeSplit,
    inputs: Features,
    codes: Embedding,
) -> None:
    """The verdict and warnings, pictures of both spaces, scores, subtypes, then the training."""
    report = Report(f"SepCLR: {model.run.path.resolve().name}", result.verdict())
    report.warnings += [*result.warnings, *result.notes]
    if not model.config.projector_width:  # training then sees the direction of c, not its length
        codes = codes._replace(common=normalize(codes.common))
    report.figure(
        "The two spaces",
        _spaces(result, cohort, split, codes),
        f"Held-out samples of {cohort.origin}, on each space's first two principal components. "
        "Controls should bunch up in the salient space, and mix with targets in the common one.",
    )
    if isinstance(cohort.samples, ImageSet):
        _add_neighbours(report, cohort, cohort.samples, split, codes)
    else:
        report.table(
            "Features that drive the salient space", _drivers(model, cohort, split, inputs)
        )
    if result.cells["model"]:
        report.table("What each space knows", result.table())
    else:
        report.table(
            "What each space knows", Table([], [], "Name columns with --probe or --covariates.")
        )
    gaps = [
        [k, f"{v:.3f}"] for k, v in result.scores["model"].items() if k.startswith(("mig", "dci_"))
    ]
    if "mig" in result.scores["model"]:
        caption = (
            "How cleanly each supervised attribute has one salient coordinate to itself, in 0..1."
        )
        report.table("Disentanglement", Table(["score", "model"], gaps, caption))
    if result.subtypes is not None:
        report.table("Subtypes", _subtypes(result, cohort))
    add_run(report, model.run, cohort.skipped)
    report.save(path)


@on_main
def write_curves(run: Run, cohort: Cohort) -> None:
    """The report of a run that was not scored."""
    report = Report(f"SepCLR: {run.path.resolve().name}", "Not scored; `sepclr eval` does that.")
    add_run(report, run, cohort.skipped)
    report.save(run.path / "report.html")


def _spaces(result: Evaluation, cohort: Cohort, split: ProbeSplit, codes: Embedding) -> Figure:
    rows = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(split.test))[:_MOST_POINTS])
    target = cohort.is_target
    sides = Attribute(
        np.where(target, "target", "background"), np.ones(len(cohort), bool), True, False
    )
    colourings = [("side", sides), *cohort.attributes.items()][:_MOST_COLOURINGS]
    if result.subtypes is not None and result.subtypes.believable:
        labels = np.zeros(len(cohort), int)
        labels[target] = result.subtypes.labels
        colourings.append(("subtype found", Attribute(labels, target, True, True)))
    columns = min(len(colourings), 4)
    bands = -(-len(colourings) // columns)
    figure, axes = new_figure(2 * bands * columns, columns, height=3.1)
    for panel in axes:
        panel.set_visible(False)
    for row, (space, code) in enumerate((("salient", codes.salient), ("common", codes.common))):
        padded = np.pad(code[rows], ((0, 0), (0, 1)))  # a space may have a single dimension
        points = PCA(2, random_state=0).fit_transform(padded)
        for number, (name, attribute) in enumerate(colourings):
            panel = axes[(2 * (number // columns) + row) * columns + number % columns]
            shown = (attribute.known & (target | (not attribute.salient)))[rows]
            _scatter(panel, points, attribute.values[rows], shown, attribute.categorical)
            panel.set(visible=True, xticks=[], yticks=[])
            panel.set_title(f"{space}, by {name}", parse_math=False)
    return figure


def _scatter(
    panel: Any,
    points: NDArray[Any],
    values: NDArray[Any],
    shown: NDArray[np.bool_],
    categorical: bool,
) -> None:
    style = {"s": 8 if len(points) > 300 else 20, "linewidths": 0, "alpha": 0.8}
    panel.scatter(*points[~shown].T, color="0.85", **style)
    if not categorical:
        panel.figure.colorbar(panel.scatter(*points[shown].T, c=values[shown], **style), ax=panel)
        return
    names = np.unique(values[shown])
    marks = [panel.scatter(*points[shown & (values == name)].T, **style) for name in names[:50]]
    if 0 < len(names) <= 10:
        legend = panel.legend(marks, [str(name)[:24] for name in names], fontsize=7, framealpha=0.6)
        for text in legend.get_texts():
            text.set_parse_math(False)


def _add_neighbours(
    report: Report, cohort: Cohort, samples: ImageSet, split: ProbeSplit, codes: Embedding
) -> None:
    def picture(row: int) -> Image.Image:
        pixels = samples.pixels(row)
        if cohort.kind == "volumes":  # the middle axial slice, with the front at the top
            pixels = ResizeVolume(64)(pixels)[..., 32].rot90(1, (1, 2)).expand(3, -1, -1)
        return to_picture(pixels)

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
        slopes = (torch.autograd.grad(out, batch, retain_graph=True)[0].square() for out in outputs)
        effect = (sum(slopes, torch.zeros_like(batch)).mean(0) * batch.var(0)).detach().cpu()
    shares = effect / effect.sum().clamp_min(1e-30)
    controls = inputs.batch(np.flatnonzero(~cohort.is_target).tolist())
    targets = inputs.batch(np.flatnonzero(cohort.is_target).tolist())
    spread = controls.std(0)
    shift, ratio = (targets.mean(0) - controls.mean(0)) / spread, targets.std(0) / spread
    return Table(
        ["feature", "share", "shift of the mean", "ratio of spreads"],
        [
            [cohort.features[i], f"{shares[i]:.1%}", f"{shift[i]:+.2f}", f"{ratio[i]:.2f}"]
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
    trust = "They are in subtypes.csv." if result.subtypes.believable else "Do not rely on them."
    return Table(
        ["subtype", "rows", "subjects", *cohort.attributes],
        lines,
        f"k-means on the targets' salient codes. Stability is {result.subtypes.stability:.2f}: the "
        f"adjusted Rand index between clusterings of random halves of the subjects. {trust}",
    )
