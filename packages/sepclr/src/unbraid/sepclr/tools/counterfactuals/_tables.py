"""The decoder for tables: a linear map from s to the features, on the scale that the model uses."""

from dataclasses import replace

import numpy as np
import torch
from sklearn.linear_model import Ridge
from torch import Tensor, nn

from unbraid.sepclr.data.cohort import Cohort, dense
from unbraid.sepclr.data.scaling import Scaling
from unbraid.sepclr.geometry import Floats


class TableDecoder(nn.Module):
    """Says how each feature changes with s. The rest of a row is left as it is.

    Args:
        scaling: The run's.
        salient: The width of s.
    """

    slopes: Tensor

    def __init__(self, scaling: Scaling, salient: int) -> None:
        super().__init__()
        self.scaling = scaling
        self.kept = scaling.kept
        self.register_buffer("slopes", torch.zeros(salient, len(self.kept), dtype=torch.float64))

    def fit(self, cohort: Cohort, salient: Floats) -> None:
        """By least squares, from the rows' codes `(M, D)`."""
        scores = self.scaling.scores(cohort.samples)
        ridge = Ridge(1e-4 * len(salient) * salient.var(0).mean()).fit(salient, scores)
        self.slopes.copy_(torch.from_numpy(ridge.coef_.reshape(len(self.kept), -1).T.copy()))

    def moved(self, cohort: Cohort, change: Floats) -> tuple[Floats, Cohort]:
        """The features `(M, K)` in the user's units once s is `change` further; and that cohort."""
        scaling = self.scaling
        scores = scaling.scores(cohort.samples) + change @ self.slopes.cpu().numpy()
        values = scores * np.nan_to_num(scaling.scale, posinf=0) + scaling.centre
        logged = np.isfinite(scaling.offset)
        values[:, logged] = (np.exp(values[:, logged]) - scaling.offset[logged]).clip(0)
        samples = dense(cohort.samples).copy()
        if scaling.library:
            samples *= scaling.row_factors(samples)[:, None]
        samples[:, self.kept] = values
        return values, replace(cohort, samples=samples)
