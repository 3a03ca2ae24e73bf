"""What a scaling did to a table, and which rows it cannot make sense of."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from unbraid.sepclr.data.cohort import Cohort, Flags, Floats, dense, listed
from unbraid.sepclr.data.scaling import _assays
from unbraid.sepclr.data.scaling._gaps import describe_uneven_depth, describe_uneven_gaps
from unbraid.sepclr.data.scaling._scaling import CLIP, Scaling
from unbraid.shared.errors import note

_LEAST_COVERAGE = 0.5  # of the features that the median training row has
_LEAST_DEPTH = 0.01  # of the median training row's counts
_MOST_OUTSIDE = 0.75  # of a row's values; a disease leaves more of them in their range
_FEWEST_JUDGED = 3  # values of a row, to tell its units by
_MARGIN = 1.5  # times, by which a value must miss the range of the training rows
_LIKE_A_TYPO = 60.0  # spreads; real markers seldom go so far once they are logged
_FEWEST_COMPARED = 5  # rows, to tell a column's units by
_MOST_NAMED = 5

_LOGGED = "the run expects counts, and these look logged"
_OTHER_UNITS = "its values are in other units than the training rows', or unlike any of those"


def describe(scaling: Scaling, features: Sequence[str]) -> str:
    """What is done, in words."""
    logged = [features[place] for place in scaling.kept[np.isfinite(scaling.offset)]]
    if scaling.library:
        steps = [f"read as counts, scaled to a total of {scaling.library:,.0f} and logged"]
        if others := [
            features[place] for place in np.flatnonzero(np.isnan(scaling.shares)).tolist()
        ]:
            steps[0] += f", except for {listed(others, 12)}"
    else:
        steps = [f"logged where skewed ({listed(logged, 12)})" if logged else "not logged"]
    if len(scaling.kept) < len(features):
        steps.append(f"cut to the {len(scaling.kept)} that vary most")
    steps.append("scaled by their spread without the extremes")
    if scaling.design:
        steps.append(f"adjusted for {listed(scaling.design)}")
    if len(scaling.origin) < len(scaling.kept):
        steps.append(f"reduced to {scaling.axes.shape[1]} principal components")
    return f"The features were {'; '.join(steps)}. --transform sets this."


def unusable_rows(scaling: Scaling, cohort: Cohort) -> NDArray[np.object_]:
    """Why each row `(M,)` gives no evidence, or else an empty string."""
    reasons = np.full(len(cohort), "", object)
    for name, unknown in _unknown_categories(scaling, cohort).items():
        reasons[unknown] = f"no training control has its {name}, so that cannot be adjusted for"
    for rows in scaling.blocks(cohort):
        samples = cohort.samples[rows]
        values = scaling.measured(samples)
        own = reasons[rows]  # a view
        if scaling.library:
            own[_look_logged(dense(samples[:, scaling.kept]))] = _LOGGED
            own[scaling.row_factors(samples) > 1 / _LEAST_DEPTH] = "it has next to no counts"
        else:
            own[_lie_outside(scaling, values)] = _OTHER_UNITS
            if np.isfinite(scaling.magnitudes).sum() >= 2 * _FEWEST_JUDGED:
                own[~(abs(values) > 0).any(1)] = "all its values are 0"
        known = np.isfinite(values).mean(1)
        own[known < _LEAST_COVERAGE * scaling.coverage] = "most of its values are missing"
        own[known == 0] = "it has no values"
    return reasons


def other_units(cohort: Cohort, medians: Sequence[float], spreads: Sequence[float]) -> list[int]:
    """The features in which nearly all rows are far larger or smaller than in training."""
    if not spreads or not isinstance(cohort.samples, np.ndarray):
        return []
    schema = cohort.schema
    numbers = set(schema.columns) - set(schema.levels) - set(schema.orders)
    return [
        place
        for place, name in enumerate(cohort.features)
        if name in numbers
        and _in_other_units(cohort.samples[:, place], medians[place], spreads[place])
    ]


def doubts(scaling: Scaling, cohort: Cohort) -> Iterator[str]:
    """Name the rows that give no evidence, and the cells that are taken for codes or for typos."""
    reasons = unusable_rows(scaling, cohort)
    for reason in sorted(set(reasons) - {""}):
        rows = np.flatnonzero(reasons == reason)
        yield (
            f"{len(rows)} row(s) give no evidence, and get no subtype. One is "
            f"{cohort.row_name(rows[0])}: {reason}."
            + (
                " Give the counts, which an .h5ad may keep in a --layer."
                if reason == _LOGGED
                else ""
            )
        )
    if uneven := describe_uneven_depth(scaling, cohort):
        yield uneven
    if not isinstance(cohort.samples, np.ndarray):
        return
    names = np.array(cohort.features)[scaling.kept]
    given = cohort.samples[:, scaling.kept]
    measured = scaling.measured(cohort.samples)
    is_code = np.isnan(measured) & ~np.isnan(given)
    for code in np.unique(given[is_code])[:_MOST_NAMED]:
        yield _describe_code(cohort, names, float(code), is_code & (given == code))
    if uneven := describe_uneven_gaps(scaling, cohort, only_large=True):
        yield uneven
    elif slightly_uneven := describe_uneven_gaps(scaling, cohort):
        note(f"{cohort.origin}: {slightly_uneven}")
    is_far = abs(scaling.standardised(measured)) > _LIKE_A_TYPO
    is_far[reasons != ""] = False
    for column in np.flatnonzero(is_far.any(0))[:_MOST_NAMED] if not scaling.library else ():
        row = int(is_far[:, column].argmax())
        yield (
            f"{names[column]} is {given[row, column]:g} in {cohort.row_name(row)}, which is far "
            "beyond the training rows: a typo, or not in the same units? "
            f"{is_far[:, column].sum()} such cell(s) are clipped, and flagged."
        )


def _describe_code(cohort: Cohort, names: NDArray[np.str_], code: float, cells: Flags) -> str:
    columns = np.flatnonzero(cells.any(0))
    row = int(cells[:, columns[0]].argmax())
    where = f" in {len(columns)} features" if len(columns) > 1 else ""
    if cohort.is_target.any() and not cohort.is_target.all():
        of_controls = cells[~cohort.is_target][:, columns].mean()
        of_targets = cells[cohort.is_target][:, columns].mean()
        where += f" ({of_controls:.1%} of the controls' and {of_targets:.1%} of the targets')"
    return (
        f"{names[columns[0]]} is {code:g} in {cohort.row_name(row)}, which is taken for a code for "
        f"no value. {cells.sum()} such cell(s){where} count as missing, as with "
        f"--missing {code:g}. If it is a measurement, train with --measured {code:g}."
    )


def _unknown_categories(scaling: Scaling, cohort: Cohort) -> dict[str, Flags]:
    """For each category of `--adjust`, the rows whose value no training control has."""
    adjusters = {name: cohort.adjusters[name] for name in scaling.design}
    return {
        name: adjuster.known & ~np.isin(adjuster.values, scaling.design[name])
        for name, adjuster in adjusters.items()
        if adjuster.categorical
    }


def _look_logged(values: Floats) -> Flags:
    """The rows whose numbers are all small, and nearly all fractions."""
    is_positive = values > 0
    fractions = (is_positive & (values % 1 > 0)).sum(1)
    is_small = ~(values > _assays.GREATEST_LOG).any(1)
    return np.asarray(is_small & (fractions > _MOST_OUTSIDE * is_positive.sum(1)))


def _lie_outside(scaling: Scaling, values: Floats) -> Flags:
    """The rows whose values are nearly all larger than those in training, or nearly all smaller."""
    sizes = abs(values)
    judged = sizes > 0
    if scaling.magnitudes.size:
        low, high = scaling.magnitudes
        judged &= np.isfinite(low)
        too_small = (judged & (sizes < low / _MARGIN)).sum(1)
        too_large = (judged & (sizes > high * _MARGIN)).sum(1)
        outside = np.maximum(too_small, too_large)
    else:
        outside = (judged & (abs(scaling.standardised(values)) > CLIP)).sum(1)
    count = judged.sum(1)
    return np.asarray((count >= _FEWEST_JUDGED) & (outside > _MOST_OUTSIDE * count))


def _in_other_units(values: Floats, median: float, spread: float) -> bool:
    known = abs(values[np.isfinite(values)])
    usual = abs(median)
    # A feature that is mostly 0 says nothing about its unit, by these two figures.
    if np.count_nonzero(known) < max(_FEWEST_COMPARED, len(known) / 2) or not spread:
        return False
    low, middle, high = np.quantile(known, [0.1, 0.5, 0.9])
    if usual > 3 * spread:  # a quantity that is always far from 0
        is_off_twofold = middle < usual / 2 or middle > 2 * usual
        return bool(is_off_twofold and abs(middle - usual) > 3 * spread)
    is_larger = low > 4 * (usual + spread)
    is_smaller = high < min(usual or spread, spread) / 4
    return bool(is_larger or is_smaller)
