"""What is learned from a table's training rows, and how it is applied."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from unbraid.sepclr.data.codes import code_bounds, find_codes, mask_codes, without_codes
from unbraid.sepclr.data.cohort import Cohort, Flags, Floats, Matrix, dense
from unbraid.sepclr.data.scaling import _adjustment, _assays
from unbraid.sepclr.data.scaling._adjustment import Design
from unbraid.sepclr.data.suspects import outliers
from unbraid.sepclr.linear import whitener
from unbraid.shared.errors import InputError

CLIP = 10.0
"""Scores are cut to this many spreads, so that one mistyped cell cannot swamp a cohort."""

_FITTED_ROWS = 5_000  # of each side
_MOST_PLAIN = 128  # features; more are reduced to principal components
_COMPONENTS = 64
_SKEWED = 1.0  # the skew above which a column is logged
_TAIL = 0.01  # the share at each end of a column that has no say in its spread or its range
_OFFSET_QUANTILE = 0.05  # of a column's positive values, which is added before its log
_FEWEST_VALUES = 10  # different ones, for a column to have a unit
_STEPS_PER_OCTAVE = 4  # to which a range is rounded, so that it holds nobody's own value


def _empty() -> Floats:
    return np.zeros(0)


@dataclass(frozen=True, kw_only=True)
class Scaling:
    """What was learned from the training rows, for the K of F features that are kept.

    Attributes:
        codes: Numbers that the training rows use for no value, `(C,)`.
        coded: The features in which each means that, `(C, F)`.
        library: The total that each row of counts is brought to, or 0.
        shares: Each feature's usual share of that total, or NaN if it is no count, `(F,)`. If
            this is empty, all are counts and a missing one adds nothing.
        kept: The features' places, `(K,)`.
        bounds: Outside these, a code such as -999 counts as missing, `(2, K)`.
        offset: A feature x becomes log(x + offset), unless this is NaN.
        fill: Stands in for a missing value.
        centre: Is subtracted.
        scale: Divides. It is infinite for a feature that never varied.
        magnitudes: The range of each feature's absolute values other than 0, `(2, K)`. It is NaN
            for one without a unit, and may be empty.
        coverage: The share of the features that the median row has.
        design: For each column of `--adjust`, its categories, or its mean and spread.
        effects: Of those columns, `(D, K)`.
        axes: The principal components, less any offsets of sites, `(K, P)`; or empty.
        origin: The controls' mean, `(P,)`.
        whitener: By the controls' covariance, `(P, P)`; or empty.
    """

    codes: Floats = field(default_factory=_empty)
    coded: Flags = field(default_factory=lambda: np.zeros(0, bool))
    library: Floats = field(default_factory=lambda: np.zeros(()))
    shares: Floats = field(default_factory=_empty)
    kept: NDArray[np.intp]
    bounds: Floats = field(default_factory=_empty)
    offset: Floats = field(default_factory=_empty)
    fill: Floats = field(default_factory=_empty)
    centre: Floats = field(default_factory=_empty)
    scale: Floats = field(default_factory=_empty)
    magnitudes: Floats = field(default_factory=_empty)
    coverage: Floats = field(default_factory=lambda: np.ones(()))
    design: Design = field(default_factory=dict)
    effects: Floats = field(default_factory=_empty)
    axes: Floats = field(default_factory=_empty)
    origin: Floats = field(default_factory=_empty)
    whitener: Floats = field(default_factory=_empty)

    @classmethod
    def fit(cls, cohort: Cohort, training: Flags, transform: str, reduce: bool = True) -> "Scaling":
        """Look at up to 5,000 training rows of each side.

        Args:
            cohort: A table.
            training: Its rows to learn from, `(M,)`.
            transform: `auto`, `counts`, `log` or `none`.
            reduce: Without this, every feature keeps its own column, as a user's encoder expects.

        Returns:
            The scaling.
        """
        some = cohort.subset(_fitted_rows(cohort, training))
        scaling, transform = cls._fit_assay(some, transform, reduce)
        scaling, far = scaling._fit_columns(some, transform)
        return scaling._fit_space(some, far, reduce)

    def __call__(self, cohort: Cohort) -> Floats:
        """Logged, scaled, adjusted and reduced, but not yet whitened: `(M, P)`."""
        blocks = self.adjusted(cohort)
        return np.concatenate([part @ self.axes if self.axes.size else part for part in blocks])

    def adjusted(self, cohort: Cohort) -> Iterator[Floats]:
        """The `scores` less the effects of `--adjust`, a block of rows at a time."""
        regressors = np.nan_to_num(_adjustment.regressors(cohort, self.design)).clip(-CLIP, CLIP)
        for rows in self.blocks(cohort):
            yield self.scores(cohort.samples[rows]) - regressors[rows] @ self.effects

    def blocks(self, cohort: Cohort) -> Iterator[slice]:
        """Slices of its rows, each of which fits in memory."""
        return _assays.row_blocks(len(cohort), len(self.kept))

    def measured(self, samples: Matrix) -> Floats:
        """The kept features `(M, K)` in the user's units, with NaN for each code for no value.

        Returns:
            The values. Counts are those of an equal library.
        """
        samples = self._without_own_codes(samples)
        values = dense(samples[:, self.kept])
        if self.library:
            is_count = self._is_count()
            values = np.where(is_count, values * self.row_factors(samples)[:, None], values)
            if self.shares.size:
                values[is_count & (values < 0)] = np.nan
        return without_codes(values, self.bounds) if self.bounds.size else values

    def row_factors(self, samples: Matrix) -> Floats:
        """What brings each row of counts to the same `library`, `(M,)`."""
        return np.asarray(self.library / _assays.row_totals(samples, self.shares).clip(1e-9))

    def scores(self, samples: Matrix) -> Floats:
        """The kept features `(M, K)`, logged, imputed, scaled and clipped."""
        return self.standardised(self.measured(samples)).clip(-CLIP, CLIP)

    def standardised(self, measured: Floats) -> Floats:
        """The scores of `measured` values, before they are clipped."""
        values = _logged(measured, self.offset)
        imputed = np.where(np.isnan(values), self.fill, values)
        return np.asarray((imputed - self.centre) / self.scale)

    def repairs(self, cohort: Cohort) -> dict[str, NDArray[np.intp]]:
        """How many values of each row are `clipped`, and how many `filled` in: each `(M,)`."""
        clipped = np.zeros(len(cohort), np.intp)
        filled = np.zeros(len(cohort), np.intp)
        for rows in self.blocks(cohort):
            values = self.measured(cohort.samples[rows])
            unloggable = (values < 0) & np.isfinite(self.offset)
            clipped[rows] = (unloggable | (abs(self.standardised(values)) > CLIP)).sum(1)
            filled[rows] = np.isnan(values).sum(1)
        for columns in _adjustment.covariates(cohort, self.design):
            clipped[(abs(columns) > CLIP).any(1)] += 1
            filled[np.isnan(columns).any(1)] += 1
        return {"clipped": clipped, "filled": filled}

    def arrays(self) -> dict[str, NDArray[np.generic]]:
        """All but `design`."""
        return {name: value for name, value in vars(self).items() if name != "design"}

    def _without_own_codes(self, samples: Matrix) -> Matrix:
        return mask_codes(dense(samples), self.codes, self.coded) if self.codes.size else samples

    def _is_count(self) -> Flags:
        """Which of the kept features are counts, `(K,)`."""
        if self.shares.size:
            return np.isfinite(self.shares[self.kept])
        return np.full(len(self.kept), bool(self.library))

    @classmethod
    def _fit_assay(cls, cohort: Cohort, transform: str, reduce: bool) -> tuple["Scaling", str]:
        """The codes, any library and the features to keep; and what is left of the `transform`."""
        scaling = cls(kept=np.arange(len(cohort.features)))
        if isinstance(cohort.samples, np.ndarray):
            codes, coded = find_codes(cohort.samples, cohort.settings.measured)
            scaling = replace(scaling, codes=codes, coded=coded)
        samples = scaling._without_own_codes(cohort.samples)

        row_factors = None
        if transform in {"auto", "counts"}:
            countable = _assays.countable_columns(samples, cohort.features)
            if transform == "counts":
                if np.mean(_assays.stored_values(samples) < 0) > _assays.FEW:
                    raise InputError(f"--transform counts: {cohort.origin} has negative values.")
                countable[:] = True
            if transform == "counts" or _assays.are_counts(samples, countable):
                shares = _assays.expected_shares(samples, countable)
                library = np.array(np.median(_assays.row_totals(samples, shares)))
                scaling = replace(scaling, library=library, shares=shares)
                row_factors = scaling.row_factors(samples)
        is_logged = not scaling.library and _assays.are_logs(samples)
        if reduce:
            kept = _assays.most_variable(samples, cohort.features, row_factors, is_logged)
            scaling = replace(scaling, kept=kept)
        return scaling, "none" if is_logged and transform == "auto" else transform

    def _fit_columns(self, cohort: Cohort, transform: str) -> tuple["Scaling", Flags]:
        """Each feature's logarithm, centre and spread; and which cells `(M, K)` are outliers."""
        values = self.measured(cohort.samples).copy()
        others = np.flatnonzero(~self._is_count())
        bounds = np.array([[-np.inf], [np.inf]]).repeat(len(self.kept), 1)
        for column in others:
            if not np.isin(values[:, column], cohort.settings.measured).any():
                bounds[:, column] = code_bounds(values[:, column])
        values = without_codes(values, bounds)
        coverage = np.array(np.median(np.isfinite(values).mean(1)))

        far = np.zeros(values.shape, bool)
        offset = np.ones(len(self.kept))
        magnitudes = np.full((2, len(self.kept)), np.nan)
        for column in others:
            far[:, column] = outliers(values[:, column])
            known = values[np.isfinite(values[:, column]) & ~far[:, column], column]
            offset[column] = _offset(known, transform)
            magnitudes[:, column] = _magnitudes(known)
        values[far] = np.nan
        values[:, np.isnan(values).all(0)] = 0
        values = _logged(values, offset)

        ordered = np.sort(values, 0)
        low, median, high = (_quantile(ordered, level) for level in (_TAIL, 0.5, 1 - _TAIL))
        scale = np.nanstd(values.clip(low, high), 0)
        scale = np.where(high > low, scale, np.nanstd(values, 0))
        scale[np.nanmin(values, 0) == np.nanmax(values, 0)] = np.inf
        if np.isinf(scale).all():
            raise InputError(f"No feature of {cohort.origin} varies among the training rows.")
        fitted = replace(
            self,
            bounds=bounds,
            offset=offset,
            fill=median,
            centre=median,
            scale=scale,
            magnitudes=magnitudes,
            coverage=coverage,
        )
        return fitted, far

    def _fit_space(self, cohort: Cohort, far: Flags, reduce: bool) -> "Scaling":
        """The effects of `--adjust`, the principal components and the whitening."""
        controls = ~cohort.is_target
        scores = self.scores(cohort.samples)
        # The controls define what is usual, and a typo among them would hide a whole feature.
        scores[far & controls[:, None]] = 0
        design = _adjustment.fit_design(cohort, controls)
        regressors = _adjustment.regressors(cohort, design)
        regressors = np.where(abs(regressors) < CLIP, regressors, 0)
        effects = _adjustment.fit_effects(regressors[controls], scores[controls])
        scores -= regressors @ effects

        axes = _empty()
        if reduce and len(self.kept) > _MOST_PLAIN:
            axes = _principal_axes(scores, min(_COMPONENTS, len(scores) - 1))
            scores = scores @ axes
        sites = _adjustment.site_directions(cohort, scores)
        if sites.size:
            without_sites = np.eye(len(sites)) - sites @ sites.T
            axes = axes @ without_sites if axes.size else without_sites
            scores = scores @ without_sites
        return replace(
            self,
            design=design,
            effects=effects,
            axes=axes,
            origin=scores[controls].mean(0),
            whitener=whitener(scores[controls]) if reduce else _empty(),
        )


def _fitted_rows(cohort: Cohort, training: Flags) -> NDArray[np.intp]:
    """A sample of the training rows that have any value. It goes by their ids, not their order."""
    if isinstance(cohort.samples, np.ndarray):
        has_values = (abs(cohort.samples) > 0).any(1)
        is_wide = len(cohort.features) >= _assays.FEWEST_ASSAYED  # only then are all zeros no row
        usable = training & (has_values if is_wide else ~np.isnan(cohort.samples).all(1))
    else:
        usable = training & (np.diff(cohort.samples.indptr) > 0)
    random = np.random.default_rng(0)
    by_id = np.argsort(cohort.ids, kind="stable")
    chosen = []
    for name, side in (("target", cohort.is_target), ("background", ~cohort.is_target)):
        rows = by_id[(usable & side)[by_id]]
        if len(rows) < min(2, (training & side).sum()):
            raise InputError(f"The training rows of the {name} group of {cohort.origin} are empty.")
        chosen.append(random.permutation(rows)[:_FITTED_ROWS])
    return np.sort(np.concatenate(chosen))


def _quantile(ordered: Floats, level: float) -> Floats:
    """That of each sorted column, with its NaN last. `np.nanquantile` would loop over them."""
    place = level * (np.isfinite(ordered).sum(0) - 1)
    columns = np.arange(ordered.shape[1])
    below = ordered[np.floor(place).astype(int), columns]
    above = ordered[np.ceil(place).astype(int), columns]
    return np.asarray(below + (above - below) * (place % 1))


def _offset(known: Floats, transform: str) -> float:
    """What is added before the log; NaN for a column that is left as it is."""
    if transform not in {"auto", "log"} or len(np.unique(known)) < 3:
        return np.nan
    if np.mean(known < 0) > _assays.FEW:
        return np.nan
    if transform == "auto":
        centred = known - known.mean()
        if (centred**3).mean() <= _SKEWED * (centred**2).mean() ** 1.5:
            return np.nan
    positive = known[known > 0]
    return float(np.quantile(positive, _OFFSET_QUANTILE)) if len(positive) else np.nan


def _magnitudes(known: Floats) -> Floats:
    """The range `(2,)` of a column's absolute values other than 0, rounded outwards."""
    sizes = abs(known[known != 0])
    if len(np.unique(sizes)) < _FEWEST_VALUES:
        return np.full(2, np.nan)
    low, high = _STEPS_PER_OCTAVE * np.log2(np.quantile(sizes, [_TAIL, 1 - _TAIL]))
    return np.asarray(2 ** (np.array([np.floor(low), np.ceil(high)]) / _STEPS_PER_OCTAVE))


def _logged(values: Floats, offset: Floats) -> Floats:
    is_logged = np.isfinite(offset)
    values = values.copy()
    values[:, is_logged] = np.log(values[:, is_logged].clip(0) + offset[is_logged])
    return values


def _principal_axes(scores: Floats, count: int) -> Floats:
    """The top components `(K, count)`. They are exact, so no order of rows or columns matters."""
    from scipy.linalg import eigh

    centred = scores - scores.mean(0)
    has_few_rows = len(centred) < centred.shape[1]
    gram = centred @ centred.T if has_few_rows else centred.T @ centred
    vectors = eigh(gram, subset_by_index=[len(gram) - count, len(gram) - 1])[1][:, ::-1]
    axes = np.linalg.qr(centred.T @ vectors).Q if has_few_rows else vectors
    largest = axes[abs(axes).argmax(0), np.arange(count)]
    return np.asarray(axes * np.sign(largest))
