"""What a packed run gives away, and what it cannot know."""

import numpy as np
import pytest
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score

from unbraid import sepclr
from unbraid.sepclr.evaluation._exposure import membership_auc
from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import read_rows


@pytest.fixture(scope="module")
def noise(tmp_path_factory):
    """A run on 200 + 200 subjects with 20 features of noise, and its packed copy."""
    folder = tmp_path_factory.mktemp("noise")
    data = np.random.default_rng(0).normal(size=(400, 20)), np.arange(400) % 2
    model = sepclr.train(data, folder / "run", steps=20, score=False)
    return data, model, sepclr.pack(folder / "run", folder / "packed", public_data=True)


def test_a_run_is_refused_if_a_public_sample_tells_its_members(noise, tmp_path):
    (values, labels), model, packed = noise
    with pytest.raises(InputError, match=r"public sample.*AUC of about 0\.8"):
        sepclr.pack(model.run.path, tmp_path)

    # The attack, on the packed files alone: does a row fit the run's covariance or the public's?
    kept = load_file(packed / "preprocessing.safetensors")
    random = np.random.default_rng(1)
    trained = np.array([row["part"] == "train" for row in read_rows(model.run.path / "split.csv")])
    members, strangers = values[trained & (labels == 0)], random.normal(size=(2000, 20))
    rows = np.vstack([members, strangers])
    scaled = (rows - kept["centre"]) / kept["scale"] - kept["origin"]
    pull = np.square(rows).sum(1) - np.square(scaled @ kept["whitener"]).sum(1)
    auc = roc_auc_score(np.arange(len(rows)) < len(members), pull)
    assert auc == pytest.approx(membership_auc(20 * 23 / 2, len(members)), abs=0.06)


def test_a_packed_run_gives_no_verdict_on_rows_that_may_be_its_own(noise, tmp_path):
    data, _, packed = noise
    with pytest.warns(InputWarning, match="--new-subjects"):
        result = sepclr.evaluate(packed, data, tmp_path)
    assert not result.finding.significant
    assert np.isnan(result.scores["model"]["group_auc"])
    assert result.verdict().startswith("No verdict")
    assert result.verdict() in (tmp_path / "report.html").read_text()
    fresh = np.random.default_rng(1).normal(size=(400, 20)) + data[1][:, None], data[1]
    assert sepclr.evaluate(packed, fresh, new_subjects=True).finding.significant
