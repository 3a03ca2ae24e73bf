import csv

import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import TensorDataset

from unbraid import sepclr
from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.batches import TrainingSet, group_batches
from unbraid.sepclr.data.preprocessing import Preprocessing
from unbraid.sepclr.data.reading import read_cohort
from unbraid.sepclr.data.split import training_rows
from unbraid.sepclr.experiments._digits import digits_on_cifar
from unbraid.sepclr.recipes.inputs import Inputs
from unbraid.shared import InputError, InputWarning


@pytest.mark.filterwarnings("ignore:.*in the column group")
@pytest.mark.cases("table")
def test_each_awkward_table_is_the_same_cohort(inputs, name, case):
    columns = Columns(covariates=("site", "age"))
    if "error" in case:
        expected = (
            pytest.warns(InputWarning)
            if case.get("warning_is_enough")
            else pytest.raises(InputError)
        )
        with expected as caught:
            read_cohort(inputs / name, columns)
        said = str(caught[0].message if case.get("warning_is_enough") else caught.value)
        assert all(word in said for word in (name.partition("/")[2], *case["mentions"]))
        return
    cohort = read_cohort(inputs / name, columns)
    assert cohort.features == [f"f{i}" for i in range(1, 9)]
    assert (cohort.is_target.sum(), len(set(cohort.subjects)), cohort.ids[-1]) == (30, 30, "0060")
    assert len(set(cohort.attributes["site"].values)) == 3
    assert not cohort.attributes["age"].categorical


def test_every_layout_of_images_gives_the_same_cohort(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(6, 8, 8, 3), dtype=np.uint8)
    labels, names = np.array([0, 0, 0, 1, 1, 1]), ["controls", "cases"]
    lines = ["file,dx"]
    for i, image in enumerate(images):
        (tmp_path / "all" / names[labels[i]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(tmp_path / "all" / names[labels[i]] / f"{i}.png")
        lines.append(f"all\\{names[labels[i]]}\\{i}.png,{names[labels[i]]}")
    (tmp_path / "t.csv").write_text("\n".join(lines))
    np.savez(tmp_path / "a.npz", images=images, labels=labels, class_names=names)
    tensors = torch.from_numpy(images).permute(0, 3, 1, 2)
    forms = [
        (tmp_path / "all", {}),
        ([tmp_path / "all" / name for name in names], {}),
        (tmp_path / "t.csv", {"path": "file", "group": "DX"}),
        (tmp_path / "a.npz", {}),
        (tmp_path / "a.npz", {"background": "controls"}),
        ((images, labels), {}),
        (TensorDataset(tensors, torch.from_numpy(labels)), {}),
    ]
    for data, columns in forms:
        cohort = read_cohort(data, Columns(**columns))
        order = np.argsort(cohort.is_target, kind="stable")
        assert cohort.is_target[order].tolist() == labels.astype(bool).tolist()
        assert torch.equal(torch.stack([cohort.samples.pixels(int(i)) for i in order]), tensors)


def test_a_skipped_file_takes_its_row_with_it(tmp_path):
    for i in range(4):
        nibabel.save(
            nibabel.Nifti1Image(np.full((4, 5, 6), i, np.int16), np.eye(4)),
            tmp_path / f"{i}.nii.gz",
        )
    (tmp_path / "1.nii.gz").write_bytes(b"cut")
    (tmp_path / "t.csv").write_text(
        "path,group,age\n" + "".join(f"{i}.nii.gz,{i // 2},{i}.5\n" for i in range(4))
    )
    with pytest.warns(InputWarning, match=r"1\.nii\.gz"):
        cohort = read_cohort(tmp_path / "t.csv", Columns(covariates="age"), skip_bad=True)
    assert cohort.kind == "volumes"
    assert cohort.attributes["age"].values.tolist() == [0.5, 2.5, 3.5]
    assert [cohort.samples.pixels(i).mean() for i in range(3)] == [0, 2, 3]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"group": "dx"}, "no column dx. It has f0.*group, kind, site"),
        ({"probe": "grade"}, "--probe.*no column grade"),
        ({"background": "well"}, r"no group well. Its groups are control \(20\), patient \(20\)"),
        ({"group": "kind"}, "--background: say which"),
        ({"background": ("control", "patient")}, "no group besides"),
        ({"features": ("f1", "z*")}, "--features.*no column z"),
        ({"subject_pattern": "mouse"}, "matches nothing in S0-0"),
    ],
)
def test_unknown_names_get_a_list_of_what_is_there(cohort_table, columns, message):
    with pytest.raises(InputError, match=message):
        read_cohort(cohort_table(40), Columns(**columns))


def test_a_misspelt_control_is_one(cohort_table):
    table = cohort_table(40)
    table.loc[0, "group"] = "control."
    with pytest.warns(InputWarning, match="control. is read as control"):
        assert not read_cohort(table, Columns()).is_target[0]


def test_repeats_never_straddle_a_split_unannounced(cohort_table):
    table = cohort_table(40, repeats=2)
    assert (
        len(set(read_cohort(table.rename(columns={"subject": "patient_id"}), Columns()).subjects))
        == 40
    )
    with pytest.warns(InputWarning, match="Rows with one animal"):
        read_cohort(table.rename(columns={"subject": "animal"}), Columns())
    copies = cohort_table(40).drop(columns=["id", "subject"]).iloc[np.arange(80) // 2]
    with pytest.warns(InputWarning, match="40 subject.*repeat another's data"):
        training = training_rows(read_cohort(copies, Columns()), 0.25, 0)
    assert np.array_equal(training[::2], training[1::2])


def test_ids_and_counters_are_no_features_and_site_numbers_are_categories(cohort_table):
    table = cohort_table(40).assign(
        No=range(40), scan_id=np.arange(40) ** 2, site=np.arange(40) % 16
    )
    cohort = read_cohort(table, Columns(covariates="site"))
    assert cohort.features == [f"f{i}" for i in range(30)]
    assert cohort.attributes["site"].categorical


def test_a_class_called_control_is_the_background_whatever_its_label():
    arrays = {"features": np.eye(4), "labels": [0, 0, 1, 1], "class_names": ["cancer", "control"]}
    assert read_cohort(arrays, Columns()).is_target.tolist() == [True, True, False, False]


def test_a_group_that_is_too_small(cohort_table, tmp_path):
    table = cohort_table(40)
    table.loc[6:, "group"] = "control"
    with pytest.raises(InputError, match=r"target group.*too small.*control \(37\), patient \(3\)"):
        sepclr.train(table, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_mice_are_split_by_mouse_and_every_class_is_on_both_sides(material):
    columns = Columns(
        group="class", background="c-CS-s", subject="MouseID", subject_pattern="[^_]+"
    )
    cohort = read_cohort(material / "data/mice_protein/Data_Cortex_Nuclear.csv", columns)
    assert (len(set(cohort.subjects)), len(cohort.features), np.isnan(cohort.samples).sum()) == (
        72,
        77,
        1396,
    )
    for seed in range(5):
        training = training_rows(cohort, 0.25, seed)
        assert not set(cohort.subjects[training]) & set(cohort.subjects[~training])
        assert len(set(cohort.groups[~training])) == 8
        assert training.mean() == pytest.approx(0.75, abs=0.02)


def test_held_out_rows_have_no_say_in_training(cohort_table, tmp_path):
    table = cohort_table(40, repeats=2)
    table.loc[::7, "f1"] = np.nan
    first = sepclr.train(table, tmp_path / "a", steps=5, score=False)
    saved = list(csv.DictReader((tmp_path / "a/split.csv").read_text().splitlines()))
    assert [row["id"] for row in saved] == table["id"].tolist()
    training = np.array([row["part"] == "train" for row in saved])
    assert np.array_equal(training[::2], training[1::2])
    known = table.loc[training, "f1"]
    learned = first.run.record["preprocessing"]
    assert learned["fill"][1] == pytest.approx(known.median())
    assert learned["scale"][1] == pytest.approx(known.std(ddof=0))

    table.loc[~training, ["f1", "f2"]] += 5
    second = sepclr.train(table, tmp_path / "b", steps=5, score=False)
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), atol=0, rtol=0)


def test_every_batch_holds_both_groups_however_unequal(cohort_table):
    table = cohort_table(1000)
    table["group"] = table["f0"] = (table.index >= 5).astype(int)
    cohort, config, rows = (
        read_cohort(table, Columns(features="f0")),
        sepclr.PRESETS["table"],
        np.ones(1000, bool),
    )
    samples = Inputs(config, Preprocessing.fit(cohort, rows, "auto"), torch.device("cpu"))(cohort)
    none = torch.zeros(1000, 0)
    data = TrainingSet("table", lambda: samples, cohort.is_target, rows, none, [])
    batches = group_batches(data, rows, config)
    for batch, _ in map(batches, range(40)):
        assert batch.background == 5
        assert (batch.inputs[:, 0] >= 0).tolist() == [False] * 5 + [True] * 64


def test_test_photos_and_digits_are_never_trained_on(material):
    arrays = digits_on_cifar(material / "data")
    train, test = (arrays["images"].pairs[arrays["part"] == part] for part in ("train", "test"))
    assert not set(train[:, 0]) & set(test[:, 0])
    assert set(train[:, 1]) & set(test[:, 1]) == {-1}
    assert arrays["images"][0].max() <= 0.5 < arrays["images"][1].max()


def test_outcomes_are_no_features_and_explain_nothing_away(cohort_table):
    table = cohort_table(40).assign(years=np.arange(40) % 5, died=np.arange(40) % 3 == 0, pain=1.5)
    cohort = read_cohort(table, Columns(outcome=("years:died", "Pain", "kind")))
    kinds = {name: outcome.categorical for name, outcome in cohort.outcomes.items()}
    assert kinds == {"years": False, "died": True, "pain": False, "kind": True}
    assert not kinds.keys() & {*cohort.features, *cohort.others}
    with pytest.raises(InputError, match=r"--outcome.*no column relapse"):
        read_cohort(table, Columns(outcome="years:relapse"))
    assert not read_cohort(table, Columns(outcome="relapse"), labelled=None).outcomes


@pytest.mark.parametrize(
    ("heading", "names"),
    [
        ("Patient Number", [f"P-{n}" for n in range(40, 0, -1)]),
        ("patient_id", [str(n) for n in range(140, 100, -1)]),
        ("who", [f"case {n}" for n in range(40)]),
    ],
)
def test_results_take_the_names_that_the_table_has(heading, names):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3))).add_prefix("f")
    table["group"] = ["control", "case"] * 20
    numbered = read_cohort(table, Columns())
    table.insert(0, heading, names)
    named = read_cohort(table, Columns())
    assert named.ids.tolist() == names
    assert numbered.ids.tolist() == [str(n) for n in range(40)]
    assert named.has_subjects == (heading == "patient_id")
