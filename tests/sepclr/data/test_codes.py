"""Codes for no value are found by how a table uses them, and measurements are left alone."""

import numpy as np
import pytest

from unbraid.sepclr.data.codes import find_codes, mask_codes


def tables(random):
    shape = (80, 60)
    levels = np.exp(random.normal(0, 2, 60))
    reads = random.poisson(5 * levels * random.gamma(5, 0.2, shape))
    return {
        "answers": random.integers(1, 6, (80, 8)),
        "yes or no": random.integers(1, 3, (80, 8)),
        "scores": random.integers(0, 41, (80, 8)),
        "weights": random.normal(70, 10, (80, 3)).round(1),
        "changes": random.integers(-3, 4, (80, 8)),
        "intensities": (1e7 * levels * random.lognormal(0, 0.5, shape)).round(),
        "intensities in millions": 10 * levels * random.lognormal(0, 0.5, shape),
        "logged intensities": random.normal(24, 1, shape) + np.log(levels),
        "counts": reads,
        "low counts": random.poisson(random.gamma(0.5, 2, (80, 2000))),
        "counts per million": 1e6 * reads / reads.sum(1, keepdims=True),
        "logged counts": np.log1p(reads / random.uniform(0.8, 1.2, (80, 1))),
        "percentages": random.binomial(100, 0.95, (80, 8)),
        "enzymes": random.lognormal(3, 0.6, (80, 300)).round(),
        "doses": random.choice([0, 1, 2, 4, 8], (80, 8)),
        "pack years": random.gamma(2, 10, (80, 8)).round(1) * (random.random((80, 8)) < 0.7),
        "two groups": np.r_[random.integers(1, 4, (40, 8)), random.integers(8, 10, (40, 8))],
    }


TABLES = {name: values.astype(float) for name, values in tables(np.random.default_rng(0)).items()}


@pytest.mark.parametrize("name", TABLES)
def test_measurements_hold_no_codes(name):
    assert find_codes(TABLES[name])[0].tolist() == []


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        *[("answers", codes) for codes in ([99], [77, 88, 99], [9], [7, 9], [-1], [-9, -8, -7])],
        ("yes or no", [7, 9]),
        ("scores", [88, 99]),
        ("scores", [-1]),
        ("weights", [777, 999.9]),
        ("weights", [0]),
        ("changes", [-9]),
        ("counts", [-1]),
        *[(name, [0]) for name in TABLES if "intensities" in name],
    ],
)
def test_codes_are_masked_and_nothing_else(name, codes):
    random = np.random.default_rng(1)
    values = TABLES[name]
    gaps = random.random(values.shape) < 0.1
    coded = np.where(gaps, random.choice(codes, values.shape), values)
    assert np.array_equal(np.isnan(mask_codes(coded, *find_codes(coded))), gaps)
    assert find_codes(coded, measured=codes)[0].tolist() == []


def test_a_code_is_an_answer_in_a_column_that_reaches_it():
    values = np.c_[TABLES["answers"], np.arange(25, 105)]
    values[:5, 0] = 99
    assert np.isnan(mask_codes(values, *find_codes(values))).sum(0).tolist() == [5] + [0] * 8
