"""Ordered words keep their order when it is given, and otherwise are categories."""

import numpy as np
import pandas as pd
import pytest

from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.reading import read_cohort
from unbraid.shared import InputError, InputWarning

WORDS = ["Seldom", "Sometimes", "Usually", "Most-Often"]
RANKS = np.random.default_rng(0).choice(4, (200, 4), p=[0.5, 0.3, 0.17, 0.03])


@pytest.fixture
def answers(labelled):
    return labelled(np.take(WORDS, RANKS), "q")


@pytest.mark.parametrize(
    "order",
    [
        ["seldom,sometimes,usually,most often"],
        ["no,yes", "seldom < sometimes < usually < most often"],
        ["seldom", "sometimes", "usually", "most often"],
    ],
)
def test_words_become_their_ranks(answers, order):
    cohort = read_cohort(answers, Columns(order=order))
    np.testing.assert_array_equal(cohort.samples, RANKS)
    one = read_cohort(answers[:1], Columns(features="q*"), labelled=False, schema=cohort.schema)
    np.testing.assert_array_equal(one.samples, RANKS[:1])


def test_an_ordered_type_and_numbered_words_give_their_order(answers):
    answers["q0"] = pd.Categorical(answers["q0"], WORDS, ordered=True)
    answers["q1"] = np.take(["1 From 10", "2 From 10", "9 From 10", "10 From 10"], RANKS[:, 1])
    np.testing.assert_array_equal(read_cohort(answers, Columns()).samples[:, :2], RANKS[:, :2])


def test_an_ordered_covariate_is_a_number(answers):
    cohort = read_cohort(answers, Columns(order=WORDS, covariates="q0"))
    assert cohort.attributes["q0"].values.tolist() == RANKS[:, 0].tolist()


def test_a_word_without_a_place_is_named(answers):
    with pytest.raises(InputError, match="--order: q0 also holds Most-Often"):
        read_cohort(answers, Columns(order=WORDS[:3]))
    schema = read_cohort(answers, Columns(order=WORDS)).schema
    with pytest.warns(InputWarning, match="q0 holds Always"):
        new = read_cohort(answers.assign(q0="Always"), Columns(features="q*"), schema=schema)
    assert np.isnan(new.samples[:, 0]).all()


def test_without_an_order_they_are_categories_and_nothing_is_doubted(answers, prepare):
    found = prepare(answers.assign(weight=np.random.default_rng(1).normal(70, 9, 200)))
    assert found.cohort.features[:3] == ["weight", "q0=Most-Often", "q0=Seldom"]
    assert len(found.cohort.features) == 17
    assert not found.said


def test_a_real_questionnaire_in_words_is_its_coded_twin(material, prepare):
    folder = material / "data/more_cohorts/mood"
    flags = {"group": "Expert Diagnose", "background": "Normal"}
    found = prepare(folder / "mood.csv", order=WORDS, **flags)
    twin = prepare(folder / "mood_coded.csv", **flags)
    pd.testing.assert_frame_equal(
        found.scores.rename(columns=lambda n: n.removesuffix("=YES")), twin.scores
    )
