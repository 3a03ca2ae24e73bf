"""The axes along which patients differ from each other by degree."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.scaling import Scaling
from unbraid.sepclr.geometry import Floats, Mask

COLUMNS = ("axis", "share", "spread", "feature", "correlation")

_MOST_AXES = 3
_LEAST_SPREAD = 1.5  # times the controls' standard deviation, at the least
_MOST_ROWS = 2000  # for the correlations


@dataclass(frozen=True)
class Axes:
    """Principal components of the patients' codes, on which they vary more than controls do.

    Attributes:
        weights: From a code to its scores, in standard deviations of the controls, `(D, A)`.
            The controls have 0 on each, and the average patient has more.
        shares: Each axis' share of the variance among the patients, `(A,)`.
        spreads: The patients' standard deviation on each, over the controls', `(A,)`.
    """

    weights: Floats
    shares: Floats
    spreads: Floats

    @classmethod
    def fit(cls, patients: Floats, controls: Floats) -> "Axes":
        """Find them in the codes `(N, D)` of each side."""
        count, dims = patients.shape
        variances, components = np.linalg.eigh(np.atleast_2d(np.cov(patients.T)))
        variances = variances[::-1].clip(0)
        components = components[:, ::-1]
        components = components * np.where(patients.mean(0) @ components < 0, -1, 1)
        control_spreads = (controls @ components).std(0).clip(1e-12)
        spreads = np.sqrt(variances) / control_spreads
        by_chance = 1 + np.sqrt(dims / count)  # the widest component of pure noise has this spread
        kept = np.flatnonzero(spreads > _LEAST_SPREAD * by_chance)[:_MOST_AXES]
        shares = variances / max(variances.sum(), 1e-12)
        return cls(components[:, kept] / control_spreads[kept], shares[kept], spreads[kept])

    @classmethod
    def none(cls, dims: int) -> "Axes":
        """No axis, in a space of that many dimensions."""
        return cls(np.zeros((dims, 0)), np.zeros(0), np.zeros(0))

    def features(
        self, cohort: Cohort, codes: Floats, patients: Mask, scaling: Scaling
    ) -> pd.DataFrame:
        """Spearman's correlation of each feature with each axis, with the strongest first."""
        rows = np.flatnonzero(patients)[:_MOST_ROWS]
        names = np.array(cohort.features)[scaling.kept]
        ranks = pd.DataFrame(scaling.measured(cohort.samples[rows])).rank()
        parts = []
        for axis, scores in enumerate((codes[rows] @ self.weights).T):
            with warnings.catch_warnings(action="ignore"):  # of a feature that does not vary
                correlation = ranks.corrwith(pd.Series(scores).rank())
            values = (axis, self.shares[axis], self.spreads[axis], names, correlation)
            part = pd.DataFrame(dict(zip(COLUMNS, values, strict=True))).dropna()
            parts.append(part.sort_values("correlation", key=np.abs, ascending=False))
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=COLUMNS)
