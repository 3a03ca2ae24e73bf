from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.preprocessing import Preprocessing
from unbraid.sepclr.data.reading import read_cohort
from unbraid.sepclr.data.split import training_rows
from unbraid.shared.errors import caught_warnings


class Prepared(NamedTuple):
    cohort: Cohort
    training: np.ndarray
    preprocessing: Preprocessing
    said: str
    """Every warning and note."""

    @property
    def scores(self):
        """What the model gets before any components, by id and feature."""
        scaling = self.preprocessing.scaling
        names = np.array(self.cohort.features)[scaling.kept]
        table = pd.DataFrame(scaling.scores(self.cohort.samples), self.cohort.ids, names)
        return table.sort_index().sort_index(axis=1)

    @property
    def whitened(self):
        scaling = self.preprocessing.scaling
        return (scaling(self.cohort) - scaling.origin) @ scaling.whitener

    @property
    def distances(self):
        """Of each row from the controls' mean, by id."""
        return pd.Series(np.linalg.norm(self.whitened, axis=1), self.cohort.ids).sort_index()

    @property
    def auc(self):
        """Among the held-out rows, along the training targets' mean."""
        rows = self.whitened
        is_target = self.cohort.is_target
        direction = rows[self.training & is_target].mean(0)
        return roc_auc_score(is_target[~self.training], rows[~self.training] @ direction)


@pytest.fixture(scope="session")
def prepare():
    """Reads a table and fits its preprocessing, as `train` does before it builds a model."""

    def run(data, hold_out=0.5, **settings):
        with caught_warnings() as notes:
            cohort = read_cohort(data, Columns(**settings))
        training = training_rows(cohort, hold_out, 0)
        preprocessing = Preprocessing.fit(cohort, training, "auto")
        said = " ".join([*notes, *cohort.notes, *preprocessing.doubts(cohort)])
        return Prepared(cohort, training, preprocessing, said)

    return run


@pytest.fixture(scope="session")
def labelled():
    """Gives values ids and groups. The odd rows are the patients."""

    def make(values, prefix="g"):
        table = pd.DataFrame(values).add_prefix(prefix)
        ids = pd.DataFrame({"id": [f"s{row:03}" for row in range(len(table))]})
        return pd.concat(
            [ids.assign(group=np.where(ids.index % 2, "case", "control")), table], axis=1
        )

    return make
