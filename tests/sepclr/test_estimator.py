"""SepCLR in scikit-learn."""

import pickle

import numpy as np
import pandas as pd
from accelerate import Accelerator
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from unbraid import sepclr
from unbraid.shared.training._accelerate import own_accelerate_state


def test_the_estimator_works_in_a_pipeline(cohort_table):
    table = cohort_table(200, subtype=5)
    X, y = (
        table.filter(regex=r"f\d").copy(),
        table["kind"].where(table["group"] == "patient", "none"),
    )
    X.iloc[0, 0] = np.nan
    estimator = sepclr.SepCLR(background="none", steps=50, salient_dim=3)
    assert cross_val_score(make_pipeline(estimator, LogisticRegression()), X, y, cv=2).mean() > 0.85
    fitted = (
        clone(estimator).set_params(space="both", steps=3).set_output(transform="pandas").fit(X, y)
    )
    codes = fitted.transform(X)
    assert list(codes)[15:] == ["common_15", "salient_0", "salient_1", "salient_2"]
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fitted)).transform(X), codes)
    pd.testing.assert_frame_equal(clone(fitted).fit_transform(X, y), codes)


def test_fitting_leaves_the_callers_accelerator_as_it_was():
    X, y = np.random.default_rng(0).normal(size=(40, 5)), np.arange(40) % 2
    with own_accelerate_state():  # so that no other test gets this one
        mine = Accelerator(cpu=True, mixed_precision="bf16", gradient_accumulation_steps=4)
        sepclr.SepCLR(steps=1, settings={"precision": "fp32"}).fit(X, y)
        assert (mine.mixed_precision, mine.gradient_accumulation_steps) == ("bf16", 4)
