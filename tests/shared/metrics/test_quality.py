import urllib.error

import numpy as np
import pytest
import scipy.linalg
import torch

from unbraid.shared import InputError
from unbraid.shared.metrics import feature_distances, inception


def test_distances_follow_their_definitions():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(40, 5)), random.normal(0.5, 2, size=(40, 5))
    first, second = np.cov(a.T), np.cov(b.T)
    spread = np.trace(first + second - 2 * scipy.linalg.sqrtm(first @ second).real)
    others = ~np.eye(40, dtype=bool)
    within = sum(((x @ x.T / 5 + 1) ** 3)[others].mean() for x in (a, b))
    expected = (
        ((a.mean(0) - b.mean(0)) ** 2).sum() + spread,
        within - 2 * ((a @ b.T / 5 + 1) ** 3).mean(),
    )
    assert feature_distances(torch.tensor(a), torch.tensor(b)) == pytest.approx(expected, rel=1e-5)


def test_inception_without_its_weights_is_refused(monkeypatch, tmp_path):
    def offline(*_, **__):
        raise urllib.error.URLError("no network")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    with pytest.raises(InputError, match="cannot be fetched"):
        inception(torch.device("cpu"))


def test_inception_embeds_pictures_with_the_weights_that_were_fetched(monkeypatch, tmp_path):
    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

    with monkeypatch.context() as patch:  # a network with random weights stands in
        patch.setattr(FeatureExtractorInceptionV3, "load_state_dict", lambda *_: None)
        patch.setattr(torch, "load", lambda *_, **__: {})
        network = FeatureExtractorInceptionV3("stand-in", ["2048"], "unread").eval()
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(
        torch.hub,
        "download_url_to_file",
        lambda _, file, *__, **___: torch.save(network.state_dict(), file),
    )
    pixels = torch.randint(256, (1, 3, 20, 20), dtype=torch.uint8)
    torch.testing.assert_close(inception(torch.device("cpu"))(pixels / 255), network(pixels)[0])
