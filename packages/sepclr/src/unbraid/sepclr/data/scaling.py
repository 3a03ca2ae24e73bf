"""From a table's raw values to rows that distances make sense in."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from unbraid.sepclr.clusters import subject_means
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.columns import listed
from unbraid.sepclr.data.features import dense
from unbraid.sepclr.data.suspects import code_bounds, outliers, without_codes
from unbraid.sepclr.linear import whitener
from unbraid.shared.errors import InputError

Floats = NDArray[np.float64]

_FITTED_ROWS, _BLOCK_CELLS = 10_000, 4_000_000
_MOST_FEATURES, _MOST_PLAIN, _COMPONENTS = 2000, 128, 64
_SKEWED, _TAIL = 1.0, 0.01
_CLIP = 10.0  # spreads; one mistyped cell must not swamp a cohort
_LIKE_A_TYPO = 60.0  # spreads; real markers seldom go so far once they are logged
_ADJUSTER_RANGE = 4.0  # standard deviations, within which a number such as 999 is no code
_FEWEST_COUNTED, _GREATEST_LOG = 50, 25
_RIDGE, _MANY_LEVELS = 0.1, 5


@dataclass(frozen=True)
class Scaling:
    """What was learned from the training rows, for the K features that are kept.

    Attributes:
        library: The total that each row of counts is brought to, or 0.
        kept: The features' places, `(K,)`.
        bounds: Outside these, a code such as -999 counts as missing, `(2, K)`.
        offset: A feature x becomes log(x + offset), unless this is NaN.
        fill: Stands in for a missing value.
        centre: Is subtracted.
        scale: Divides. It is infinite for a feature that never varied.
        effects: Of the columns of `design`, `(D, K)`.
        axes: The principal components, less any offsets of sites, `(K, P)`; or empty.
        origin: The controls' mean, `(P,)`.
        whitener: By the controls' covariance, `(P, P)`; or empty.
        design: For each column of `--adjust`, its categories, or its mean and spread.
    """

    library: Floats
    kept: NDArray[np.intp]
    bounds: Floats
    offset: Floats
    fill: Floats
    centre: Floats
    scale: Floats
    effects: Floats
    axes: Floats
    origin: Floats
    whitener: Floats
    design: Mapping[str, list[Any]]

    @classmethod
    def fit(
        cls, cohort: Cohort, training: NDArray[np.bool_], transform: str, reduce: bool = True
    ) -> "Scaling":
        """Look at up to 10,000 training rows, half of them from each side.

        Without `reduce`, every feature keeps its own column, as a user's encoder expects.
        """
        from sklearn.utils.extmath import randomized_svd

        random, sides = np.random.default_rng(0), (cohort.is_target, ~cohort.is_target)
        rows = [
            random.permutation(np.flatnonzero(training & s))[: _FITTED_ROWS // 2] for s in sides
        ]
        some = cohort.subset(np.sort(np.concatenate(rows)))
        samples, controls = some.samples, ~some.is_target
        counted = transform == "counts" or (transform == "auto" and _are_counts(samples))
        if counted and np.nanmin(_stored(samples), initial=0) < 0:
            raise InputError(f"--transform counts: {cohort.origin} has negative values.")
        library = np.array(np.median(_totals(samples)) if counted else 0.0)
        kept = _most_variable(samples, float(library)) if reduce else np.arange(samples.shape[1])
        blank = {field.name: np.zeros(0) for field in fields(cls)}
        self = cls(**blank | {"library": library, "kept": kept, "design": _design(some, controls)})  # type: ignore[arg-type]

        values = self.in_units(samples)
        wide = np.array([[-np.inf], [np.inf]]).repeat(len(kept), 1)
        bounds = wide if counted else np.array([code_bounds(column) for column in values.T]).T
        values = without_codes(values, bounds)
        far = np.zeros(values.shape, bool) if counted else np.apply_along_axis(outliers, 0, values)
        values[far] = np.nan
        values[:, np.isnan(values).all(0)] = 0
        transform = "none" if transform == "auto" and _are_logs(samples) else transform
        offset = np.array([1 if counted else _offset(column, transform) for column in values.T])
        values = _logged(values, offset)
        fill = np.nanmedian(values, 0)
        scale = np.nanstd(_winsorised(values), 0)
        scale = np.where(scale > 0, scale, np.nanstd(values, 0))
        scale[np.nanmin(values, 0) == np.nanmax(values, 0)] = np.inf
        if np.isinf(scale).all():
            raise InputError(f"No feature of {cohort.origin} varies among the training rows.")
        self = replace(self, bounds=bounds, offset=offset, fill=fill, centre=fill, scale=scale)

        scores, design = self.scores(samples), self._regressors(some)
        # The controls define what is usual, and a typo among them would hide a whole feature.
        scores[far & controls[:, None]] = 0
        design = np.where(abs(design) < _CLIP, design, 0)
        effects = _ridge(design[controls], scores[controls])
        scores -= design @ effects
        axes = np.zeros(0)
        if reduce and len(kept) > _MOST_PLAIN:
            count = min(_COMPONENTS, len(scores) - 1)
            axes = randomized_svd(scores - scores.mean(0), count, random_state=0)[2].T
            scores = scores @ axes
        if (left := _offsets_left(some, scores)).size:
            clear = np.eye(len(left)) - left @ left.T
            axes, scores = axes @ clear if axes.size else clear, scores @ clear
        origin = scores[controls].mean(0)
        white = whitener(scores[controls]) if reduce else np.zeros(0)
        return replace(self, effects=effects, axes=axes, origin=origin, whitener=white)

    def in_units(self, samples: Any) -> Floats:
        """The kept features `(M, K)` in the user's units. Counts are those of an equal library."""
        values = dense(samples[:, self.kept])
        return values * (self.library / _totals(samples))[:, None] if self.library else values

    def measured(self, samples: Any) -> Floats:
        """The same, with NaN for each code for no value."""
        return without_codes(self.in_units(samples), self.bounds)

    def __call__(self, cohort: Cohort) -> Floats:
        """Logged, scaled, adjusted and reduced, but not yet whitened: `(M, P)`."""
        blocks = self.adjusted(cohort)
        return np.concatenate([part @ self.axes if self.axes.size else part for part in blocks])

    def adjusted(self, cohort: Cohort) -> Iterator[Floats]:
        """The `scores` less the effects of `--adjust`, a block of rows at a time."""
        design = np.nan_to_num(self._regressors(cohort)).clip(-_CLIP, _CLIP)
        for rows in _blocks(len(cohort), len(self.kept)):
            yield self.scores(cohort.samples[rows]) - design[rows] @ self.effects

    def repairs(self, cohort: Cohort) -> dict[str, NDArray[np.intp]]:
        """How many values of each row are `clipped`, and how many `filled` in: each `(M,)`."""
        clipped, filled = np.zeros((2, len(cohort)), np.intp)
        for rows in _blocks(len(cohort), len(self.kept)):
            values = self.measured(cohort.samples[rows])
            unloggable = (values < 0) & np.isfinite(self.offset)
            clipped[rows] = (unloggable | (abs(self._unclipped(values)) > _CLIP)).sum(1)
            filled[rows] = np.isnan(values).sum(1)
        for columns in self._covariates(cohort):
            clipped += (abs(columns) > _CLIP).any(1)
            filled += np.isnan(columns).any(1)
        return {"clipped": clipped, "filled": filled}

    def doubts(self, cohort: Cohort) -> Iterator[str]:
        """Name the cells that are taken for codes or look like typos, and unknown categories."""
        for name, known in self.design.items():
            adjuster = cohort.adjusters[name]
            if adjuster.categorical and (new := set(adjuster.values[adjuster.known]) - set(known)):
                yield (
                    f"--adjust: no training control has {name} {listed(sorted(new), 9)}, so its "
                    "effect is unknown and stays in. Those rows are flagged as filled."
                )
        stored = _stored(some := cohort.samples[:200])
        if self.library and np.nanmax(stored, initial=0) < _GREATEST_LOG and (stored % 1 > 0).any():
            yield (
                "The run expects counts, and these look logged already, so their codes are wrong. "
                "Give the counts, which an .h5ad may keep in a --layer."
            )
        elif len(self.kept) >= _FEWEST_COUNTED and (abs(self.scores(some)) >= _CLIP).mean() > 0.03:
            yield "Many values are far beyond the training rows. Are they in the same units?"
        if sparse.issparse(cohort.samples) or self.library:
            return
        values, measured = self.in_units(cohort.samples), self.measured(cohort.samples)
        kinds = {
            "is taken for a code for no value. {} such cell(s) count as missing.": (
                np.isnan(measured) & ~np.isnan(values)
            ),
            "is far beyond the training rows: a typo, or not in the same units? {} such cell(s) "
            "are clipped, and flagged.": (abs(self._unclipped(measured)) > _LIKE_A_TYPO),
        }
        for text, cells in kinds.items():
            for column in np.flatnonzero(cells.any(0))[:5]:
                row, count = int(cells[:, column].argmax()), cells[:, column].sum()
                yield (
                    f"{cohort.features[self.kept[column]]} is {values[row, column]:g} in "
                    f"{cohort.row_name(row)}, which {text.format(count)}"
                )

    def describe(self, features: list[str]) -> str:
        """What is done, in words."""
        logged = [features[i] for i in self.kept[np.isfinite(self.offset)]]
        steps = []
        if self.library:
            steps.append(f"read as counts, scaled to a total of {self.library:,.0f} and logged")
        else:
            steps.append(f"logged where skewed ({listed(logged, 12)})" if logged else "not logged")
        if len(self.kept) < len(features):
            steps.append(f"cut to the {len(self.kept)} that vary most")
        steps.append("scaled by their spread without the extremes")
        if self.design:
            steps.append(f"adjusted for {listed(self.design)}")
        if len(self.origin) < len(self.kept):
            steps.append(f"reduced to {self.axes.shape[1]} principal components")
        return f"The features were {'; '.join(steps)}. --transform sets this."

    def arrays(self) -> dict[str, NDArray[Any]]:
        """All but `design`."""
        return {name: value for name, value in vars(self).items() if name != "design"}

    def scores(self, samples: Any) -> Floats:
        """The kept features `(M, K)`, logged, imputed and scaled."""
        return self._unclipped(self.measured(samples)).clip(-_CLIP, _CLIP)

    def _unclipped(self, measured: Floats) -> Floats:
        values = _logged(measured.copy(), self.offset)
        return np.asarray(
            (np.where(np.isnan(values), self.fill, values) - self.centre) / self.scale
        )

    def _regressors(self, cohort: Cohort) -> Floats:
        """`(M, D)`, with NaN for what is unknown."""
        return np.hstack([np.zeros((len(cohort), 0)), *self._covariates(cohort)])

    def _covariates(self, cohort: Cohort) -> Iterator[Floats]:
        for name, known in self.design.items():
            values = cohort.adjusters[name].values[:, None]
            if cohort.adjusters[name].categorical:
                flags = values == np.array(known)
                yield np.where(flags.any(1, keepdims=True), flags, np.nan)
            else:
                bounds = known[0] + _ADJUSTER_RANGE * known[1] * np.array([-1, 1])
                yield (without_codes(values, bounds) - known[0]) / known[1]


def _blocks(count: int, width: int) -> Iterator[slice]:
    step = max(_BLOCK_CELLS // width, 1)
    return (slice(start, start + step) for start in range(0, count, step))


def _stored(samples: Any) -> Floats:
    return np.asarray(samples.data if sparse.issparse(samples) else samples)


def _totals(samples: Any) -> Floats:
    totals = samples.sum(1, np.float64) if sparse.issparse(samples) else np.nansum(samples, 1)
    return np.asarray(totals).clip(1e-9)


def _are_counts(samples: Any) -> bool:
    """Whole numbers from 0 in many columns, and more uneven than the answers to a questionnaire."""
    stored = _stored(samples)
    if samples.shape[1] < _FEWEST_COUNTED or not ((stored >= 0) & (stored % 1 == 0)).all():
        return False
    means = np.asarray(samples.mean(0))
    uneven = means.max() > 10 * np.median(means) or (samples != 0).mean() < 0.5
    return bool(uneven and stored.max(initial=0) > (2 if sparse.issparse(samples) else 10))


def _are_logs(samples: Any) -> bool:
    """Many columns in the range of logged expression: with zeros as cells have, or far from 0."""
    stored = _stored(samples)
    if samples.shape[1] < _FEWEST_COUNTED or np.nanmax(stored, initial=0) > _GREATEST_LOG:
        return False
    return bool((samples != 0).mean() < 0.95 or np.nanmedian(stored) > 4)


def _most_variable(samples: Any, library: float) -> NDArray[np.intp]:
    """Up to 2,000 columns, by their variance after logs, if they are not negative."""
    count, width = samples.shape
    if width <= _MOST_FEATURES:
        return np.arange(width)
    sums, positive = np.zeros((2, width)), np.nanmin(_stored(samples), initial=0) >= 0
    for rows in _blocks(count, width):
        block = np.nan_to_num(dense(samples[rows]))
        block *= library / _totals(block)[:, None] if library else 1
        block = np.log1p(block) if positive else block
        sums += block.sum(0), np.square(block).sum(0)
    return np.sort(np.argsort(sums[0] ** 2 / count - sums[1], kind="stable")[:_MOST_FEATURES])


def _winsorised(values: Floats) -> Floats:
    quantile = np.nanquantile if np.isnan(values).any() else np.quantile
    return np.asarray(values.clip(*quantile(values, [_TAIL, 1 - _TAIL], 0)))


def _offset(column: Floats, transform: str) -> float:
    """What is added before the log; NaN for a column that is left as it is."""
    known = column[np.isfinite(column)]
    if transform not in ("auto", "log") or known.min() < 0 or len(np.unique(known)) < 3:
        return np.nan
    if transform == "auto":
        centred = known - known.mean()
        if (centred**3).mean() <= _SKEWED * (centred**2).mean() ** 1.5:
            return np.nan
    return float(np.quantile(known[known > 0], 0.05))


def _logged(values: Floats, offset: Floats) -> Floats:
    logged = np.isfinite(offset)
    values[:, logged] = np.log(values[:, logged].clip(0) + offset[logged])
    return values


def _design(cohort: Cohort, controls: NDArray[np.bool_]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = {}
    for name, adjuster in cohort.adjusters.items():
        known = adjuster.values[adjuster.known & controls]
        known = known if adjuster.categorical else known[~outliers(known)]
        if len(np.unique(known)) < 2:
            raise InputError(f"--adjust: {name} does not vary among the training controls.")
        found[name] = (
            np.unique(known).tolist()
            if adjuster.categorical
            else [float(known.mean()), float(known.std())]
        )
    return found


def _ridge(design: Floats, scores: Floats) -> Floats:
    centred = design - design.mean(0)
    gram = centred.T @ centred + _RIDGE * np.eye(design.shape[1])
    return np.asarray(np.linalg.solve(gram, centred.T @ scores))


def _offsets_left(cohort: Cohort, scores: Floats) -> Floats:
    """The directions `(P, ·)` in which targets of many sites or batches still differ.

    Each site's effect rests on a few controls, and its error stays in its targets as an offset,
    which would pass for a subtype. Up to a third of the dimensions is given up to lose those.
    """
    offsets = [np.zeros((0, scores.shape[1]))]
    for adjuster in cohort.adjusters.values():
        rows = adjuster.known & cohort.is_target
        if adjuster.categorical and len(set(adjuster.values[rows])) >= _MANY_LEVELS:
            offsets.append(
                subject_means(scores[rows] - scores[rows].mean(0), adjuster.values[rows])
            )
    stacked = np.concatenate(offsets)
    count = min(len(stacked), scores.shape[1] // 3)
    return np.asarray(np.linalg.svd(stacked, full_matrices=False).Vh[:count].T if count else [])
