import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from unbraid import psa
from unbraid.psa.layers._mixture import Mixture, merge_overlapping


def test_the_aggregate_posterior_is_the_mixture_of_every_images_gaussians():
    mean = torch.randn(4, 3, 2).double()
    var = torch.rand(4, 3, 2).double() + 0.1
    weight = torch.rand(4, 3).double().softmax(1)
    x = torch.randn(5, 2).double()
    expected = sum(
        float(weight[i]) / 4 * multivariate_normal(mean[i], var[i].diag()).pdf(x)
        for i in np.ndindex(4, 3)
    )
    found = psa.aggregate_posterior(mean, var, weight).log_prob(x).exp()
    assert found.numpy() == pytest.approx(expected)


def test_merging_gives_the_moments_of_the_pooled_tokens():
    tokens = torch.cat([torch.randn(60, 3), torch.randn(20, 3) + 9]).double()
    owner = torch.tensor([0] * 10 + [2] * 35 + [3] * 15 + [1] * 20)
    parts = [torch.var_mean(tokens[owner == k], 0, correction=0) for k in range(4)]
    var, mean = (torch.stack(column)[None] for column in zip(*parts, strict=True))
    attention = torch.eye(4).double()[owner][None]
    merged = merge_overlapping(Mixture(mean, var, attention.mean(1), attention), 1.0)
    assert merged.weight[0].tolist() == pytest.approx([0, 0.25, 0.75, 0])
    torch.testing.assert_close(
        (merged.var[0, 2], merged.mean[0, 2]), torch.var_mean(tokens[:60], 0, correction=0)
    )
    assert merged.attention[0].argmax(1).tolist() == [2] * 60 + [1] * 20
