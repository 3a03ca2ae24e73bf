"""The tables and the report of a comparison."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from numpy.typing import NDArray

from unbraid.shared.data.video import Provenance
from unbraid.shared.outputs import Outputs
from unbraid.shared.report import Report, add_skipped, new_figure, settings_sentence
from unbraid.sta.annotations import Annotation
from unbraid.sta.annotator import Annotator
from unbraid.sta.evaluation import PAGE_INCHES, add_unseen_time, plain_text
from unbraid.sta.tools.comparison._result import MEASURES, Comparison
from unbraid.sta.tools.comparison._statistics import LEVEL, PERMUTATIONS

TABLES = ("usage.csv", "transitions.csv", "tests.csv", "effects.csv", "course.csv")

_DIGITS = 6

Rows = list[list[object]]
"""A header, and then the rows under it."""


def write_report(
    outputs: Outputs,
    trained: Annotator,
    result: Comparison,
    recordings: Provenance,
    annotations: Sequence[Annotation],
) -> None:
    """Write the page, `metrics.json` and the tables."""
    report = Report(f"STA: {len(result.groups)} groups compared", result.verdict())
    report.warnings += recordings.notes
    note = "A dot is one animal, and a bar is its group's mean."
    if result.design.repeated.any():
        note += " Lines join the dots of one animal."
    report.figure("Each animal", _animals(result), note)
    report.table("Tests", result.table())
    report.table("Effect sizes", result.effect_table(), folded=len(result.groups) == 2)
    tables = {
        "usage.csv": _usage_rows(result, recordings.assumed_rate),
        "transitions.csv": _transition_rows(result),
        "tests.csv": _test_rows(result),
        "effects.csv": _effect_rows(result),
    }
    if result.course is not None and result.bin_minutes is not None:
        note = "Each group's mean over its units, and one standard error. Bins are not tested."
        report.figure("Course over time", _course(result, result.course, result.bin_minutes), note)
        tables["course.csv"] = _course_rows(result, result.course, result.bin_minutes)
    note = "The share of a behaviour's bouts that each behaviour follows."
    report.figure("Transitions", _transitions(result), note)
    add_unseen_time(report, annotations)
    add_skipped(report, recordings.skipped)
    report.methods += [trained.method_sentence(), *_method_sentences(result)]
    report.settings = settings_sentence(trained.run)

    scores: dict[str, dict[str, float]] = {name: {} for name in result.names}
    for test in result.tests:
        if np.isnan(test.p):
            continue
        suffix = "" if test.measure == "usage" else f"_{test.measure}"
        scores[result.names[test.field]][f"p{suffix}"] = test.p
        scores[result.names[test.field]][f"corrected_p{suffix}"] = test.corrected
    files = {name: ([str(cell) for cell in rows[0]], rows[1:]) for name, rows in tables.items()}
    report.publish(outputs, scores, files)


def _method_sentences(result: Comparison) -> Iterator[str]:
    yield (
        f"For each animal and each of {len(result.names)} behaviours, we measured the share of "
        "the time, the number of bouts a minute and the median length of a bout, over the time in "
        "which the animal was seen."
    )
    yield result.design.describe()
    yield (
        f"The statistic was the share of variance that the groups explain, over {PERMUTATIONS:,} "
        f"permutations. The family-wise error of all {len(result.tests)} tests was held at "
        f"{LEVEL} by the step-down max-T method of Westfall and Young. Effects are differences of "
        "means with uncorrected 95% t intervals (paired, or else Welch's), and Hedges' g."
    )


def _usage_rows(result: Comparison, assumed_rate: float | None) -> Rows:
    assumed = {} if assumed_rate is None else {"assumed_frame_rate": assumed_rate}
    rows: Rows = [
        [
            *("subject", "group", "field", "usage", "transitions_out", "median_bout_seconds"),
            *assumed,
            *("behaviour", "bouts_per_minute", "seen_seconds", "unseen_seconds"),
        ]
    ]
    for row, subject in enumerate(result.subjects):
        for field, name in enumerate(result.names):
            rows.append(
                [
                    *subject,
                    field,
                    _cell(result.usage[row, field]),
                    int(result.transitions[row, field].sum()),
                    _cell(result.bout_seconds[row, field]),
                    *assumed.values(),
                    name,
                    _cell(result.bout_rate[row, field]),
                    _cell(result.seen_seconds[row]),
                    _cell(result.unseen_seconds[row]),
                ]
            )
    return rows


def _transition_rows(result: Comparison) -> Rows:
    rows: Rows = [["subject", "group", "from", "to", "count", "from_behaviour", "to_behaviour"]]
    for row, before, after in np.argwhere(result.transitions).tolist():
        count = int(result.transitions[row, before, after])
        names = result.names[before], result.names[after]
        rows.append([*result.subjects[row], before, after, count, *names])
    return rows


def _test_rows(result: Comparison) -> Rows:
    rows: Rows = [["field", "p", "corrected_p", "finding", "behaviour", "measure"]]
    for test in result.tests:
        name = result.names[test.field]
        rows.append(
            [
                test.field,
                _cell(test.p),
                _cell(test.corrected),
                int(test.is_finding),
                name,
                test.measure,
            ]
        )
    return rows


def _effect_rows(result: Comparison) -> Rows:
    rows: Rows = [
        [
            *("field", "behaviour", "measure", "first_group", "second_group"),
            *("difference", "difference_low", "difference_high"),
            *("hedges_g", "hedges_g_low", "hedges_g_high"),
        ]
    ]
    for test in result.tests:
        for effect in test.effects:
            about = test.field, result.names[test.field], test.measure, effect.first, effect.second
            numbers = *dataclasses.astuple(effect.difference), *dataclasses.astuple(effect.hedges_g)
            rows.append([*about, *map(_cell, numbers)])
    return rows


def _course_rows(result: Comparison, course: NDArray[np.float64], minutes: float) -> Rows:
    rows: Rows = [["subject", "group", "start_minutes", "field", "behaviour", "usage"]]
    for (row, number, field), usage in np.ndenumerate(course):
        about = *result.subjects[row], _cell(number * minutes), field, result.names[field]
        rows.append([*about, _cell(usage)])
    return rows


def _cell(value: float | np.floating) -> float | None:
    return None if np.isnan(value) else round(float(value), _DIGITS)


def _ticks(result: Comparison) -> list[str]:
    return [plain_text(name.removeprefix("field ")) for name in result.names]


def _animals(result: Comparison) -> Figure:
    """A panel for each measure, with the groups side by side at each field."""
    figure, axes = new_figure(len(MEASURES), columns=1, height=2.4)
    figure.set_figwidth(PAGE_INCHES)
    fields = np.arange(len(result.names))
    width = 0.8 / len(result.groups)
    offsets = np.zeros(len(result.subjects))
    for number, members in enumerate(result.groups.values()):
        spread = np.linspace(0.15, 0.85, members.sum() + 2)[1:-1]  # so that no dot hides another
        offsets[members] = (number + spread) * width - 0.4
    places = fields + offsets[:, None]
    subjects = np.array([name for name, _ in result.subjects])

    measured = result.usage, result.bout_rate, result.bout_seconds
    for panel, measure, values in zip(axes, MEASURES, measured, strict=True):
        for subject in np.unique(subjects):
            rows = np.flatnonzero(subjects == subject)
            if len(rows) > 1:
                rows = rows[np.argsort(offsets[rows])]
                lines = np.stack([places[rows].T, values[rows].T], axis=-1)
                panel.add_collection(LineCollection(list(lines), colors="silver", lw=0.5, zorder=1))
        means = np.array([test.means for test in result.tests if test.measure == measure])
        for number, (group, members) in enumerate(result.groups.items()):
            colour = f"C{number}"
            dots = places[members].ravel(), values[members].ravel()
            panel.plot(*dots, "o", color=colour, alpha=0.6, ms=4, label=plain_text(group))
            left = fields - 0.4 + number * width
            panel.hlines(means[:, number], left, left + width, colour)
        panel.set(ylabel=MEASURES[measure], xticks=fields, xticklabels=_ticks(result))
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, frameon=False, loc="outside upper right", ncols=6)
    return figure


def _course(result: Comparison, course: NDArray[np.float64], minutes: float) -> Figure:
    """A panel for each field."""
    figure, axes = new_figure(len(result.names), height=2.4)
    design = result.design
    middles = (np.arange(course.shape[1]) + 0.5) * minutes
    for field, panel in enumerate(axes):
        units = np.ma.masked_invalid(design.unit_means(course[..., field]))
        for number, group in enumerate(design.names):
            own = units[design.group == number]
            mean = own.mean(0).filled(np.nan)
            error = (own.std(0) / np.ma.sqrt(own.count(0) - 1)).filled(np.nan)
            panel.plot(middles, mean, ".-", color=f"C{number}", label=plain_text(group))
            panel.fill_between(middles, mean - error, mean + error, fc=f"C{number}", alpha=0.2)
        panel.set(title=plain_text(result.names[field]), xlabel="minutes", ylabel=MEASURES["usage"])
    handles, labels = axes[0].get_legend_handles_labels()
    figure.legend(handles, labels, frameon=False, loc="outside upper right", ncols=6)
    return figure


def _transitions(result: Comparison) -> Figure:
    """A panel for each group."""
    figure, axes = new_figure(len(result.groups), height=3.6)
    fields = range(len(result.names))
    ticks = _ticks(result)
    rotation = 90 if max(map(len, ticks)) > 2 else 0
    for panel, (group, members) in zip(axes, result.groups.items(), strict=True):
        counts = result.transitions[members].sum(0)
        panel.imshow(counts / np.maximum(counts.sum(1, keepdims=True), 1), "Blues", vmin=0, vmax=1)
        panel.set(title=plain_text(group), xlabel="to", ylabel="from")
        panel.set_xticks(fields, ticks, rotation=rotation)
        panel.set_yticks(fields, ticks)
    return figure
