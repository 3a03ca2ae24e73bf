"""The verb `compare`."""

import itertools
import math
import os
from collections.abc import Sequence
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.data import existing
from unbraid.shared.errors import InputError, reporting_warnings, warn
from unbraid.shared.training import RESULTS, output_folder
from unbraid.sta.annotations import Annotation
from unbraid.sta.annotator import Annotator, ReadingOptions
from unbraid.sta.inference import as_trained
from unbraid.sta.tools.comparison._budgets import bin_numbers, budget_of, time_course
from unbraid.sta.tools.comparison._design import Design, Observation, design_of, read_observations
from unbraid.sta.tools.comparison._report import TABLES, write_report
from unbraid.sta.tools.comparison._result import MEASURES, Comparison, Effect, Test
from unbraid.sta.tools.comparison._statistics import (
    LEVEL,
    effect_size,
    permutation_test,
    smallest_p,
)

_MOST_BINS = 2000  # more could not be told apart in a plot


@reporting_warnings()
def compare(
    run: Annotator | str | os.PathLike[str],
    videos: object,
    groups: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    bin_minutes: float | None = None,
    **reading: Unpack[ReadingOptions],
) -> Comparison:
    """Measure each animal's behaviours, and test whether groups of animals differ in them.

    Args:
        run: A trained model, or its folder.
        videos: What `annotate` takes.
        groups: A table of `video` and `group`. With `animal`, each animal of a video has its own
            row. With `subject`, a subject's videos in one group are pooled, and a subject that is
            in several groups is compared with itself. With `cage` or `litter`, animals that share
            one count as one unit, as do those that share a video.
        out: A folder for the tables and `report.html`.
        bin_minutes: Also give the course of each behaviour over time, in bins of this length.
        **reading: As `TrainedSTA.read` takes.

    Returns:
        Usage, bouts and transitions for each animal, and the tests.
    """
    if bin_minutes is not None and not 0 < bin_minutes < math.inf:
        raise InputError(f"--bin-minutes cannot be {bin_minutes}: it should be greater than 0.")
    trained = as_trained(run)
    existing(groups)
    outputs = None
    if out is not None:
        overwrite = reading.get("overwrite", False)
        outputs = output_folder(out, "compare", overwrite, [*RESULTS, *TABLES])
    recordings = trained.read(videos, once=True, **reading)
    annotations = list(trained.annotations(recordings))
    result = compare_annotations(annotations, groups, bin_minutes)
    if outputs is not None:
        write_report(outputs, trained, result, recordings, annotations)
    return result


def compare_annotations(
    annotations: Sequence[Annotation],
    groups: str | os.PathLike[str],
    bin_minutes: float | None = None,
) -> Comparison:
    """What `compare` does once the recordings have been annotated."""
    observations = read_observations(annotations, groups)
    design = design_of(observations)
    if smallest_p(design) > LEVEL:
        warn(f"The groups are too small for any difference to be a finding. {design.describe()}")
    budgets = [budget_of(observation.annotations) for observation in observations]
    usage = np.stack([budget.usage for budget in budgets])
    bout_rate = np.stack([budget.bout_rate for budget in budgets])
    bout_seconds = np.stack([budget.bout_seconds for budget in budgets])
    return Comparison(
        subjects=[(observation.subject, observation.group) for observation in observations],
        names=annotations[0].names,
        seen_seconds=np.array([budget.seen_seconds for budget in budgets]),
        unseen_seconds=np.array([budget.unseen_seconds for budget in budgets]),
        usage=usage,
        bout_rate=bout_rate,
        bout_seconds=bout_seconds,
        transitions=np.stack([budget.transitions for budget in budgets]),
        design=design,
        tests=_tests(np.stack([usage, bout_rate, bout_seconds], axis=-1), design),
        bin_minutes=bin_minutes,
        course=None if bin_minutes is None else _courses(observations, bin_minutes),
    )


def _tests(measures: NDArray[np.float64], design: Design) -> list[Test]:
    """Test `(observations, K, measures)` under one correction."""
    values = design.unit_means(measures.reshape(len(measures), -1))
    p, corrected = permutation_test(values, design)
    groups = range(len(design.names))
    tests = []
    for number, (field, measure) in enumerate(
        itertools.product(range(measures.shape[1]), MEASURES)
    ):
        column = values[:, number]
        known = [column[(design.group == group) & np.isfinite(column)] for group in groups]
        effects = [
            Effect(design.names[a], design.names[b], *effect_size(column, design, a, b))
            for a, b in itertools.combinations(groups, 2)
        ]
        means = [float(own.mean()) if len(own) else math.nan for own in known]
        if np.isfinite(means).sum() < 2:  # as for the length of bouts that only one group has
            p[number] = corrected[number] = math.nan
        tests.append(
            Test(field, measure, means, float(p[number]), float(corrected[number]), effects)
        )
    return tests


def _courses(observations: Sequence[Observation], bin_minutes: float) -> NDArray[np.float64]:
    seconds = 60 * bin_minutes
    annotations = [own for observation in observations for own in observation.annotations]
    longest = max(annotations, key=lambda annotation: len(annotation.seconds))
    if longest.seconds[-1] / seconds >= _MOST_BINS:
        raise InputError(
            f"--bin-minutes {bin_minutes:g} would cut {longest.video} into more than {_MOST_BINS} "
            "bins. Raise it."
        )
    bins = int(bin_numbers(longest, seconds)[-1]) + 1
    return np.stack([time_course(own.annotations, seconds, bins) for own in observations])
