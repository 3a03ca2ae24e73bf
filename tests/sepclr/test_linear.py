"""The linear rivals."""

import numpy as np
import pytest

from unbraid import sepclr
from unbraid.sepclr.linear import contrastive_axes, generalised_axes


def test_contrastive_pca_finds_the_direction_that_only_targets_vary_along():
    random = np.random.default_rng(0)
    background, target = random.normal(size=(2, 5000, 3)) * [[[5, 1, 1]], [[5, 1, 3]]]
    assert abs(contrastive_axes(target, background, 0, 1)[0, 0]) > 0.99
    assert abs(contrastive_axes(target, background, 1, 1)[2, 0]) > 0.99


def test_generalised_contrastive_pca_goes_by_the_ratio_of_variances():
    random = np.random.default_rng(0)
    background, target = random.normal(size=(2, 5000, 3)) * [[[10, 1, 0.1]], [[12, 1, 0.3]]]
    assert abs(generalised_axes(target, background, 1)[2, 0]) > 0.99


@pytest.mark.parametrize("method", ["pca", "cpca", "gcpca", "linear"])
def test_a_rival_is_a_run_that_scores_as_its_row(cohort_table, tmp_path, method):
    table = cohort_table(80, subtype=3)
    sepclr.train(table, tmp_path, method=method, score=False)
    scores = sepclr.evaluate(tmp_path, table).scores
    assert scores["model"]["group_auc"] == pytest.approx(scores[method]["group_auc"])
    assert sepclr.load(tmp_path).embed(table).shape == (80, 25)
