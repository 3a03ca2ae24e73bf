"""Whether groups of animals behave differently."""

import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from unbraid.shared.data import Footage, existing
from unbraid.shared.errors import InputError, warn
from unbraid.shared.outputs import Outputs
from unbraid.shared.report import Report, Table, add_skipped, new_figure
from unbraid.shared.training import RESULTS, output_folder
from unbraid.sta.annotations import Annotation, animal_of, name_of
from unbraid.sta.annotator import Annotator
from unbraid.sta.data.tables import ANIMAL, SUBJECT, column, is_animal, needed, read_about
from unbraid.sta.following import Followed
from unbraid.sta.inference import load

_GROUP = ("group", "condition", "genotype", "treatment", "label")
_PERMUTATIONS, _LEVEL = 9999, 0.05


@dataclass(frozen=True)
class Comparison:
    """How some groups differ.

    Attributes:
        subjects: Each animal's name and group.
        usage: The share of its time in each field, `(animals, K)`.
        bout_seconds: Its median bout of each field, `(animals, K)`; NaN without one.
        transitions: How often it goes from one field's bout to the next's, `(animals, K, K)`.
        p: The chance of each field's difference in usage, `(K,)`, if groups do not matter.
        corrected: The same, for the greatest difference among all the fields.
        names: Of the fields.
    """

    subjects: list[tuple[str, str]]
    usage: NDArray[np.float64]
    bout_seconds: NDArray[np.float64]
    transitions: NDArray[np.int64]
    p: NDArray[np.float64]
    corrected: NDArray[np.float64]
    names: Sequence[str]

    @property
    def groups(self) -> dict[str, NDArray[np.bool_]]:
        """Which animals each group has."""
        names = np.array([group for _, group in self.subjects])
        return {str(group): names == group for group in sorted(set(names))}

    @property
    def findings(self) -> list[int]:
        """The fields whose usage differs, at a corrected p of 0.05."""
        return [int(field) for field in np.flatnonzero(self.corrected <= _LEVEL)]

    def verdict(self) -> str:
        """The findings in a sentence."""
        if not self.findings:
            return "No finding: no field's usage differs between the groups beyond chance."
        found = ", ".join(self.names[field] for field in self.findings)
        return f"The groups differ in their usage of {found}."

    def table(self) -> Table:
        """Each field's mean usage by group, and its test."""
        header = ["", *(f"{g} (n = {m.sum()})" for g, m in self.groups.items()), "p", "corrected p"]
        rows = [
            [
                self.names[k],
                *(f"{self.usage[members, k].mean():.1%}" for members in self.groups.values()),
                *(f"{p[k]:.4f}" for p in (self.p, self.corrected)),
            ]
            for k in range(len(self.p))
        ]
        caption = (
            "The mean share of an animal's time. The test permutes the animals' groups, on the "
            "ranks of their usage. The correction is by the greatest statistic over the fields."
        )
        return Table(header, rows, caption)


def compare(
    run: Annotator | str | os.PathLike[str],
    videos: Any,
    groups: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    **reading: Any,
) -> Comparison:
    """Measure each animal's behaviours, and test whether groups of animals differ in them.

    Args:
        run: A trained model, or its folder.
        videos: What `annotate` takes.
        groups: A table of `video` and `group`. With `animal`, each animal of a video has its own
            row. With `subject`, a subject's videos count as one animal.
        out: A folder for the tables and `report.html`.
        overwrite: Replace files that have been changed, or that Unbraid did not write.
        **reading: As `TrainedSTA.read` takes.

    Returns:
        Usage, bouts and transitions for each animal, and the tests.
    """
    trained = run if isinstance(run, Annotator) else load(run)
    existing(groups)
    names = [*RESULTS, "usage.csv", "transitions.csv", "tests.csv"]
    outputs = None if out is None else output_folder(out, "compare", overwrite, names)
    read = trained.read(videos, **reading)
    members = _members(annotations := trained.annotate(read), groups)
    labels = np.unique([group for _, group in members], return_inverse=True)[1]
    if labels.max() == 0:
        raise InputError(f"--groups: {groups} puts all these animals in one group.")
    usage, bouts, transitions = map(np.stack, zip(*map(_measured, members.values()), strict=True))
    tests = permutation_test(usage, labels)
    result = Comparison(list(members), usage, bouts, transitions, *tests, annotations[0].names)
    sizes = np.bincount(labels).tolist()
    ways = math.factorial(sum(sizes)) // math.prod(map(math.factorial, sizes))
    notes = []
    if ways < 2 / _LEVEL:
        notes.append(f"Groups of {sizes} animals are too small for any difference to be a finding.")
        warn(notes[0])
    if outputs is not None:
        _write(outputs, result, notes + read.notes[:20], read)
    return result


def permutation_test(usage: NDArray[Any], labels: NDArray[np.intp]) -> tuple[Any, Any]:
    """The p of Kruskal and Wallis's statistic for each column, alone and corrected for them all."""
    ranks = stats.rankdata(usage.round(12), axis=0)
    ranks = (ranks - ranks.mean(0)) / np.maximum(ranks.std(0), 1e-12)
    orders = np.random.default_rng(0).permuted(np.tile(labels, (_PERMUTATIONS + 1, 1)), axis=1)
    orders[0] = labels
    sums = [np.square((orders == g) @ ranks) / (labels == g).sum() for g in range(labels.max() + 1)]
    found = np.sum(sums, 0).round(9)
    return (found >= found[0]).mean(0), (found.max(1, keepdims=True) >= found[0]).mean(0)


def _members(
    annotations: Sequence[Annotation], path: Any
) -> dict[tuple[str, str], list[Annotation]]:
    """The annotations of each (subject, group)."""
    table = read_about(path, "--groups", (found.video for found in annotations))
    others = [heading for heading in table.columns if heading not in {"video", *ANIMAL, *SUBJECT}]
    group = others[0] if len(others) == 1 else needed(table, _GROUP, "--groups", path)
    subject, animal = column(table, SUBJECT), column(table, ANIMAL)
    several = any(animal_of(found) for found in annotations)
    if animal is not None and not several:  # with one to a video, it names the animal itself
        numbered = (table[animal].astype(str) == "0").all()
        subject, animal = subject or (None if numbered else animal), None
    members: dict[tuple[str, str], list[Annotation]] = {}
    for found in annotations:
        rows, number = table[table["video"] == found.video].dropna(subset=group), animal_of(found)
        if animal is not None and len(rows):
            rows = rows[is_animal(rows[animal], number, name_of(found))]
            if rows.empty:
                warn(f"--groups: {path} has no row for animal {number} of {found.video}.")
        if rows[group].nunique() > 1:
            raise InputError(f"--groups: {path} gives {found.video} more than one group.")
        if len(rows):
            name = (
                f"{found.video}, {name_of(found) or f'animal {number}'}" if several else found.video
            )
            if subject is not None and rows[subject].notna().any():
                name = str(rows[subject].dropna().iloc[0])
            members.setdefault((name, str(rows[group].iloc[0])), []).append(found)
    names = [name for name, _ in members]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"--groups: the subject {twice[0]} is in two groups, and the test needs each in one."
        )
    if not members:
        raise InputError(f"--groups: {path} gives no group to any of these animals.")
    return members


def _measured(annotations: Sequence[Annotation]) -> tuple[Any, Any, Any]:
    on = np.concatenate([found.on() for found in annotations])
    count, bouts = on.shape[1], [found.bouts() for found in annotations]
    lengths = [[b.duration for own in bouts for b in own if b.field == k] for k in range(count)]
    transitions = np.zeros((count, count), np.int64)
    for before, after in (pair for own in bouts for pair in itertools.pairwise(own)):
        transitions[before.field, after.field] += 1
    return on.mean(0), np.array([np.median(own) if own else np.nan for own in lengths]), transitions


def _write(
    outputs: Outputs, result: Comparison, notes: list[str], read: Footage | Followed
) -> None:
    fields, groups, names = range(len(result.p)), result.groups, result.names
    ticks = [name.removeprefix("field ").replace("$", r"\$") for name in names]
    seconds = np.where(np.isnan(result.bout_seconds), np.array(None), result.bout_seconds.round(4))
    shares, leaving = result.usage.round(6).tolist(), result.transitions.sum(2).tolist()
    assumed = [] if read.assumed_rate is None else [read.assumed_rate]
    usage = (
        [*who, k, shares[n][k], leaving[n][k], seconds[n, k], *assumed, names[k]]
        for n, who in enumerate(result.subjects)
        for k in fields
    )
    header = ["subject", "group", "field", "usage", "transitions_out", "median_bout_seconds"]
    header += ["assumed_frame_rate"] * len(assumed) + ["behaviour"]
    steps = (
        [
            *result.subjects[n],
            one,
            other,
            int(result.transitions[n, one, other]),
            names[one],
            names[other],
        ]
        for n, one, other in np.argwhere(result.transitions).tolist()
    )
    tests = [
        [k, float(result.p[k]), float(result.corrected[k]), int(k in result.findings), names[k]]
        for k in fields
    ]
    tables: dict[str, Any] = {
        "usage.csv": (header, usage),
        "transitions.csv": (
            ["subject", "group", "from", "to", "count", "from_behaviour", "to_behaviour"],
            steps,
        ),
        "tests.csv": (["field", "p", "corrected_p", "finding", "behaviour"], tests),
    }
    scores = {str(name): {"p": p, "corrected_p": c} for _, p, c, _, name in tests}

    report = Report(f"STA: {len(groups)} groups compared", result.verdict())
    report.warnings += notes
    figure, axes = new_figure(2, columns=1)
    figure.set_figwidth(11.4)
    shown = {"share of the time": result.usage, "median bout, in seconds": result.bout_seconds}
    for panel, (title, values) in zip(axes, shown.items(), strict=True):
        for number, (group, members) in enumerate(groups.items()):
            beside = np.linspace(0.1, 0.9, members.sum() + 2)[1:-1, None]  # so that none is hidden
            places = (np.asarray(fields) + 0.8 * ((number + beside) / len(groups) - 0.5)).ravel()
            label = group.replace("$", r"\$") if panel is axes[0] else None
            panel.plot(places, values[members].ravel(), "o", alpha=0.6, ms=4, label=label)
        panel.set(ylabel=title, xlabel="field", xticks=fields, xticklabels=ticks)
    figure.legend(frameon=False, loc="outside upper right", ncols=min(len(groups), 6))
    report.figure("Each animal", figure, "A dot is one animal.")
    report.table("Usage by group", result.table())
    figure, axes = new_figure(len(groups), height=3.6)
    for panel, (group, members) in zip(axes, groups.items(), strict=True):
        counts = result.transitions[members].sum(0)
        panel.imshow(counts / np.maximum(counts.sum(1, keepdims=True), 1), "Blues", vmin=0, vmax=1)
        panel.set(xlabel="to field", ylabel="from field", yticks=fields, yticklabels=ticks)
        panel.set_xticks(fields, ticks, rotation=45 * (max(map(len, ticks)) > 2))
        panel.set_title(group, parse_math=False)
    report.figure("Transitions", figure, "The share of a field's bouts that each field follows.")
    add_skipped(report, read.skipped)
    report.publish(outputs, scores, tables)
