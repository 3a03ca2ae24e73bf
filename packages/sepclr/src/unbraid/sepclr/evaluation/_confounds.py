"""What else could explain a finding: covariates, bookkeeping columns and the scans' sizes."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy.stats import ks_2samp

from unbraid.sepclr.data.cohort import Attribute, Cohort
from unbraid.sepclr.data.split import ProbeSplit
from unbraid.sepclr.data.suspects import leak
from unbraid.sepclr.evaluation._probing import probe_one
from unbraid.sepclr.evaluation._results import Cell
from unbraid.sepclr.geometry import Floats
from unbraid.shared.data import ImageSet, evenly_spaced
from unbraid.shared.metrics import Probe, one_thread

_MOST_INSPECTED = 2000  # features
_MOST_NAMED = 5
_MOST_LEVELS = 200  # of a covariate
_MARGIN = 0.05  # by which a probe's whole interval must clear chance to raise a warning
_HEADERS_READ = 100  # of each side
_HEADER_LEVEL = 0.001
_LEAST_HEADER_GAP = 0.3  # Kolmogorov and Smirnov's distance between the two sides' sizes


def all_warnings(
    salient: Floats, cells: Sequence[Cell], cohort: Cohort, split: ProbeSplit
) -> list[str]:
    """Everything that might produce a finding by itself."""
    with one_thread():
        return [
            *confound_warnings(salient, cells, cohort, split),
            *code_warnings(cohort),
            *header_warnings(cohort),
        ]


def confound_warnings(
    salient: Floats, cells: Sequence[Cell], cohort: Cohort, split: ProbeSplit
) -> Iterator[str]:
    """Warn of covariates that s knows or that follow the group, and of what cannot be probed."""
    everyone = np.ones(len(cohort), bool)
    group = Attribute(cohort.is_target, everyone, True, True)
    for name, attribute in cohort.attributes.items():
        own = [cell for cell in cells if cell.attribute == name]
        if not own and attribute.salient:
            yield f"{name} could not be probed: it does not vary among the targets of both parts."
        if attribute.salient:
            continue
        leaked = next((c.probe for c in own if (c.space, c.side) == ("salient", "target")), None)
        if leaked is None:  # as when all patients are from one site
            leaked = probe_one(salient, attribute, cohort, split, everyone)
        if leaked and _clears_chance(leaked):
            yield (
                f"The covariate {name} can be read from the salient space ({leaked.score:.2f}, "
                f"where chance is {leaked.chance:.2f}). What looks specific to the target may be "
                f"an effect of {name}."
            )
        elif leaked is None:
            yield f"The covariate {name} could not be checked: it does not vary in both parts."
        values = attribute.values[:, None]
        design = values == np.unique(values)[:_MOST_LEVELS] if attribute.categorical else values
        probe = probe_one(design.astype(float), group, cohort, split, attribute.known)
        if probe and _clears_chance(probe):
            yield (
                f"The covariate {name} alone tells targets from controls ({probe.score:.2f}, where "
                "chance is 0.50). Whatever differs between the groups ends up salient, so its "
                "effects will too."
            )


def code_warnings(cohort: Cohort) -> Iterator[str]:
    """Warn of features that look like bookkeeping, and all but give the group away."""
    if not isinstance(cohort.samples, np.ndarray) or len(cohort.features) > _MOST_INSPECTED:
        return
    pairs = zip(cohort.features, cohort.samples.T, strict=True)
    reasons = ((name, leak(values, cohort.is_target, 0.8)) for name, values in pairs)
    for name, reason in itertools.islice((pair for pair in reasons if pair[1]), _MOST_NAMED):
        yield (
            f"The feature {name} {reason}. Unless it is a measurement, that is no evidence for a "
            "finding: leave it out with --exclude."
        )


def header_warnings(cohort: Cohort) -> Iterator[str]:
    """Warn of sizes that tell the groups apart. Resizing turns them into a difference of shape."""
    if not isinstance(cohort.samples, ImageSet):
        return
    sides = [np.flatnonzero(side) for side in (cohort.is_target, ~cohort.is_target)]
    sides = [rows[evenly_spaced(len(rows), _HEADERS_READ)] for rows in sides]
    headers = [pd.DataFrame([cohort.samples.geometry(int(i)) for i in rows]) for rows in sides]
    for name in headers[0]:
        ours, theirs = (np.stack(header[name]).round(2) for header in headers)
        test = ks_2samp(ours, theirs, method="asymp")
        if ((test.pvalue < _HEADER_LEVEL) & (test.statistic > _LEAST_HEADER_GAP)).any():
            usual = ["x".join(f"{v:g}" for v in np.median(side, 0)) for side in (ours, theirs)]
            yield (
                f"The {name} follows the group: usually {usual[0]} in targets and {usual[1]} in "
                "controls. That alone can produce a finding. Resample all to one grid first."
            )


def _clears_chance(probe: Probe) -> bool:
    return probe.low > probe.chance + _MARGIN
