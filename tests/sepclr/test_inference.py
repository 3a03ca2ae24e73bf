"""Extreme values, codes, corrected columns and odd groups give the right answer by default."""

import numpy as np
import pandas as pd
import pytest
import torch

from unbraid import sepclr
from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.reading import read_cohort
from unbraid.shared import InputError, InputWarning

pytestmark = pytest.mark.filterwarnings("ignore::unbraid.shared.InputWarning")


MARKERS = ["f0", "f1", "f2"]


BRIEF = {"steps": 2, "score": False}


def cohort(count=240, shift=6):
    random, ill = np.random.default_rng(0), np.arange(count) % 2
    table = pd.DataFrame(random.normal(50, 5, (count, 8))).add_prefix("f")
    table[MARKERS] += shift * ill[:, None]
    age = random.uniform(20, 80, count)
    return table.assign(group=np.array(["healthy", "patient"])[ill], age=age)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return sepclr.train(cohort(), tmp_path_factory.mktemp("run"), score=False, adjust="age")


def test_severity_never_falls_as_values_grow_and_repairs_are_flagged(model):
    levels = [60, 70, 90, 120, 500, 5000, 1e9]
    new = pd.DataFrame(50.0, range(len(levels) + 3), [*(f"f{n}" for n in range(8)), "age"])
    new.loc[: len(levels) - 1, MARKERS] = np.repeat(levels, 3).reshape(-1, 3)
    new.loc[7, "f0"], new.loc[8, "f1"], new.loc[9, "age"] = -999, np.nan, -999
    found = sepclr.subtypes(model, new).patients
    assert (np.diff(found["severity"][:7]) >= 0).all()
    assert found["severity"][6] > 10 * found["severity"][7:].max()
    assert found["clipped"].tolist() == [0, 0, 0, 3, 3, 3, 3, 0, 0, 0]
    assert found["filled"].tolist() == [0] * 7 + [1] * 3


def test_a_few_typos_hide_no_effect(tmp_path):
    spoilt = cohort()
    for row in range(8):  # a lost decimal point, in each column, in controls and patients alike
        spoilt.loc[7 * row, f"f{row}"] *= 100
    aucs = [
        sepclr.train(table, tmp_path / name, steps=20, exclude="age").evaluation.finding.auc
        for name, table in (("clean", cohort()), ("spoilt", spoilt))
    ]
    assert aucs[1] > aucs[0] - 0.06 > 0.7


def test_the_highest_afp_values_are_kept(material, tmp_path):
    table = pd.read_csv(material / "data/more_cohorts/cancerseek/cancerseek.csv")
    name, options = "AFP (pg/ml)", {"group": "tumour", "background": "Normal", "score": False}
    model = sepclr.train(table, tmp_path, steps=1, **options)
    rows, scaling = model.read(table, labelled=False), model.inputs.preprocessing.scaling
    scores = scaling.scores(rows.samples)[:, rows.features.index(name)]
    assert (np.diff(scores[np.argsort(table[name].to_numpy())]) >= 0).all()


@pytest.mark.parametrize(
    "settings",
    [{"attributes": "age"}, {"objective": "simclr"}, {"encoder": torch.nn.Linear(9, 4)}],
    ids=["attributes", "objective", "encoder"],
)
def test_every_kind_of_run_knows_a_code_for_no_value(tmp_path, settings):
    table = cohort()
    table.loc[:5, "f5"] = -999
    model = sepclr.train(table, tmp_path, steps=1, score=False, **settings)
    values = model.inputs(model.read(table)).batch(range(len(table)))[:, 5]
    assert values[:6].abs().max() == 0
    assert float(values[6:].std()) == pytest.approx(1, abs=0.15)


def test_a_users_encoder_gets_every_column_of_a_wide_table(tmp_path):
    wide = np.random.default_rng(0).normal(size=(40, 200)), np.arange(40) % 2
    model = sepclr.train(wide, tmp_path, steps=1, score=False, encoder=torch.nn.Linear(200, 4))
    assert model.inputs.shape == (200,)


def test_a_corrected_covariate_is_other_data(model):
    table = cohort()
    table.loc[0, "age"] += 10
    with pytest.raises(InputError, match="the column age of --adjust changed"):
        sepclr.train(table, model.run.path, score=False, adjust="age")
    with pytest.raises(InputError, match="the names of the features changed"):
        sepclr.train(cohort().rename(columns={"f0": "g0"}), model.run.path, adjust="age")
    with pytest.raises(InputError, match="other settings: --adjust"):
        sepclr.train(cohort(), model.run.path, score=False)


def test_a_corrected_column_to_probe_renews_the_report(tmp_path):
    table = cohort()
    for age in (table["age"], table["f0"]):
        model = sepclr.train(table.assign(age=age), tmp_path, steps=1, covariates="age")
    assert "age can be read from the salient space" in (model.run.path / "report.html").read_text()


@pytest.mark.parametrize("name", ["healthy.", "Healthy ", "HEALTHY;", "healthys", "ｈｅａｌｔｈｙ"])
@pytest.mark.parametrize("background", [(), "healthy"])
def test_a_near_miss_is_a_control(name, background):
    table = cohort(40)
    table.loc[0, "group"] = name
    assert (
        read_cohort(table, Columns(background=background)).is_target.tolist() == [False, True] * 20
    )


@pytest.mark.parametrize("name", ["helthy", "healhty", "healthyy"])
def test_a_typo_is_refused_until_it_is_named(name):
    table = cohort(40)
    table.loc[0, "group"] = name
    with pytest.raises(InputError, match=f"{name}, which is much like"):
        read_cohort(table, Columns())
    assert not read_cohort(table, Columns(background=["healthy", name])).is_target[0]
    assert read_cohort(table, Columns(target=["patient", name])).is_target[0]


@pytest.mark.parametrize("name", ["unhealthy", "healthy 2", "not healthy"])
def test_another_diagnosis_is_a_patient(name):
    table = cohort(40)
    table.loc[0, "group"] = name
    assert read_cohort(table, Columns()).is_target[0]


@pytest.mark.parametrize("name", ["NA", "unknown", "NULL"])
def test_an_unknown_group_is_neither(model, name):
    table = cohort(40)
    table.loc[:1, "group"] = name
    with pytest.warns(InputWarning, match=f"2 row.*{name} are left out"):
        assert len(read_cohort(table, Columns())) == 38
    assert len(sepclr.subtypes(model, table).patients) == 19 + 2  # both are answered
    assert len(sepclr.subtypes(model, table.assign(group=name)).patients) == 40


def test_new_rows_of_any_group_get_an_answer(tmp_path):
    table = cohort()
    table.loc[[1, 3], "group"] = "other"
    model = sepclr.train(table, tmp_path, steps=1, score=False, target="patient")
    table.loc[[5, 7], "group"] = ["suspected", "Patient"]
    with pytest.warns(InputWarning, match="2 row.*other are left out"):
        found = sepclr.subtypes(model, table).patients
    assert found["id"].tolist() == [str(row) for row in range(5, 240, 2)]


def two_groups(*more, control="healthy", patient="patient"):
    groups = [control] * 60 + [patient] * 60 + list(more)
    values = np.random.default_rng(0).normal(50, 5, (len(groups), 4))
    values[60:, :3] += 15
    return pd.DataFrame(values).add_prefix("m").assign(group=groups)


def test_a_large_group_one_letter_from_the_controls_is_applied_as_it_was_trained(tmp_path):
    table = two_groups(control="asymptomatic", patient="symptomatic")
    model = sepclr.train(table, tmp_path, background="asymptomatic", steps=2)
    asked = table.assign(group=table["group"].mask(table.index >= 118, "unknown"))
    assert len(sepclr.subtypes(model, asked).patients) == 60


@pytest.mark.filterwarnings("ignore::unbraid.shared.InputWarning")
@pytest.mark.parametrize("name", ["healthy?", "(healthy)", "healthy2", "control", "-999", "N.A"])
def test_a_stray_group_is_never_a_patient(name, tmp_path):
    try:
        model = sepclr.train(two_groups(name), tmp_path, background="healthy", steps=1, score=False)
    except InputError as error:
        assert "much like the controls'" in str(error)  # noqa: PT017
    else:
        assert model.read(two_groups(name)).is_target.sum() == 60


@pytest.mark.filterwarnings("ignore::unbraid.shared.InputWarning")
def test_an_infinite_value_is_extreme(tmp_path):
    table = two_groups()
    model = sepclr.train(table, tmp_path, steps=2)
    table.iloc[118, :3], table.iloc[119, :3] = 5000, np.inf
    far, infinite = sepclr.subtypes(model, table).patients.iloc[-2:].itertuples()
    assert (infinite.clipped, infinite.filled) == (3, 0)
    assert infinite.severity == pytest.approx(far.severity, rel=0.1)


def test_embed_notices_other_units_and_lost_ids(inputs, tmp_path):
    model = sepclr.train(inputs / "cohorts/base.csv", tmp_path, **BRIEF)
    with pytest.warns(InputWarning) as caught:
        model.embed(inputs / "cohorts/e_div18.csv")
    assert any("f0 is about" in str(warning.message) for warning in caught)
    with pytest.warns(InputWarning, match="has no column id"):
        model.embed(inputs / "cohorts/e_idrenamed.csv")


def test_embed_notices_grey_against_colour(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(16, 8, 8, 3), dtype=np.uint8)
    model = sepclr.train(
        (images, np.arange(16) % 2), tmp_path, method="pca", image_size=8, score=False
    )
    with pytest.warns(InputWarning, match="in colour, and these are grey"):
        model.embed(images[..., :1])
