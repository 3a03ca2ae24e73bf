import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import StandardScaler

from unbraid.shared.metrics import dci, linear_probe, mig


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_the_score_is_balanced_accuracy(random):
    y = random.choice(3, 600, p=[0.8, 0.1, 0.1])
    x = np.eye(3)[y] + random.normal(size=(600, 3))
    scaled = StandardScaler().fit(x[:400]).transform(x)
    guess = (
        LogisticRegression(class_weight="balanced").fit(scaled[:400], y[:400]).predict(scaled[400:])
    )
    probe = linear_probe(x[:400], y[:400], x[400:], y[400:])
    assert probe.score == pytest.approx(balanced_accuracy_score(y[400:], guess))
    assert probe.chance == 1 / 3
    assert probe.chance < probe.low < probe.score < probe.high


def test_numbers_get_the_share_of_variance_explained(random):
    x = random.normal(size=(4000, 2))
    y = x[:, 0] + random.normal(size=4000)
    probe = linear_probe(x[:2000], y[:2000], x[2000:], y[2000:], categorical=False)
    assert probe.low < 0.5 < probe.high < probe.low + 0.1


def test_resamples_in_blocks_give_the_same_interval(random, monkeypatch):
    x = random.normal(size=(200, 2))
    parts = x[:100], x[:100].sum(1) ** 3, x[100:], x[100:].sum(1) ** 3
    whole = linear_probe(*parts, categorical=False)
    monkeypatch.setattr("unbraid.shared.metrics._probes._MOST_WEIGHTS", 7 * 100)
    assert linear_probe(*parts, categorical=False) == pytest.approx(whole)


def test_intervals_cover_chance_although_subjects_repeat(random):
    covered = []
    for _ in range(40):
        x, y = np.repeat(random.normal(size=(40, 2)), 10, 0), np.repeat(np.arange(40) % 2, 10)
        probe = linear_probe(x[:280], y[:280], x[280:], y[280:], subjects=np.repeat(range(12), 10))
        covered.append(probe.low <= 0.5 <= probe.high)
    assert np.mean(covered) >= 0.9


def test_an_attribute_that_does_not_vary_has_no_score(random):
    x = random.normal(size=(4, 2))
    assert linear_probe(x, [0, 1, 0, 1], x, [0, 0, 2, 2]) is None


def test_mig_and_dci_tell_clean_codes_from_mixed_copied_and_empty_ones(random):
    factors = random.random((4000, 2))
    clean = np.c_[np.exp(factors[:, 1]), -factors[:, 0], random.random(4000)]
    mixed, noise = factors @ [[1, 1], [1, -1]], random.random((4000, 3))
    assert mig(clean, factors) == pytest.approx(1, abs=0.02)
    for codes in (mixed, np.c_[clean, clean], noise):
        assert mig(codes, factors) == pytest.approx(0, abs=0.03)
    assert min(dci(clean, factors)) > 0.95
    assert dci(mixed, factors).disentanglement < 0.05
    assert dci(noise, factors).informativeness == pytest.approx(0.1, abs=0.03)


def test_mig_of_a_code_that_knows_one_bit_of_two():
    factor = np.arange(400) % 4
    assert mig(np.c_[factor // 2, np.zeros(400)], factor[:, None]) == pytest.approx([0.5])
