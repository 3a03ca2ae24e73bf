"""SepVAE."""

import numpy as np
import pandas as pd
import torch
from torch.distributions import Normal, kl_divergence

from unbraid import sepclr
from unbraid.sepclr.recipes.rivals.sepvae import _kl


def cohort():
    """Two subtypes, that raise f0 or a skewed f1. Twelve more columns are nobody's concern."""
    random = np.random.default_rng(0)
    values = random.normal(size=(400, 14))
    values[200:300, 0] += 6
    values[300:, 1] += 6
    values[:, 0], values[:, 1] = 100 + 10 * values[:, 0], np.exp(values[:, 1] / 2)
    table = pd.DataFrame(values).add_prefix("f")
    groups = np.repeat(["control", "ill"], 200)
    return table.assign(id=[f"p{n}" for n in range(400)], group=groups)


def test_sepvae_has_the_gaussians_divergence():
    mean, log_var = torch.randn(2, 5, 3)
    expected = kl_divergence(Normal(mean, (log_var / 2).exp()), Normal(0, 1))
    torch.testing.assert_close(_kl(mean, log_var)[:, 0], expected.sum(1))


def test_sepvae_learns_to_tell_targets_by_s(tmp_path):
    model = sepclr.train(cohort(), tmp_path, objective="sepvae", steps=150, widths=(32,))
    scores = model.evaluation.scores
    assert scores["model"]["group_auc"] > max(0.9, scores["untrained"]["group_auc"])
