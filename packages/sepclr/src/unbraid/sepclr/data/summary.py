"""What was read of a cohort, in words."""

import numpy as np

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.columns import listed
from unbraid.sepclr.data.inputs import Preprocessing, describe_missing
from unbraid.sepclr.data.split import Rows
from unbraid.shared.data import ImageSet, evenly_spaced


def summarise(cohort: Cohort, training: Rows, preprocessing: Preprocessing) -> list[str]:
    """A line each for the samples, groups, split and columns, and for what was left out."""
    what = f"rows of {len(cohort.features)} features" if cohort.features else cohort.kind
    background = listed(sorted(set(cohort.groups[~cohort.is_target])))
    held = f"{(~training).sum()} rows"
    if cohort.has_subjects:
        held += f" of {len(set(cohort.subjects[~training]))} subjects"
    lines = [
        f"{len(cohort)} {what} from {cohort.origin}.",
        f"Groups: {cohort.census()}. Background: {background}.",
        f"Held out: {held}.",
    ]
    if cohort.roles:
        lines.append(
            f"Columns: {listed(f'{name} ({role})' for name, role in cohort.roles.items())}."
        )
    if isinstance(cohort.samples, ImageSet):
        sizes = [cohort.samples.geometry(index) for index in evenly_spaced(len(cohort), 20)]
        for name in sizes[0]:
            found = ("x".join(f"{v:g}" for v in np.round(size[name], 2)) for size in sizes)
            lines.append(f"The {name} of some: {listed(dict.fromkeys(found), 9)}.")
    else:
        lines.append(f"Features: {listed(cohort.features, 12)}.")
    if preprocessing.scaling is not None:
        lines.append(preprocessing.scaling.describe(cohort.features))
    return [*lines, *filter(None, [describe_missing(cohort)]), *cohort.notes]
