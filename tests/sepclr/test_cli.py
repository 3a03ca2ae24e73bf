"""The verbs on one small table, as a user types them."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from unbraid import sepclr
from unbraid.sepclr.cli import main
from unbraid.sepclr.linear import RIVALS
from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import read_table

FLAGS = ["--steps", "4", "--probe", "kind", "--covariates", "site"]


def run(*words):
    return main([str(word) for word in words])


@pytest.fixture(scope="module")
def trained(tmp_path_factory, cohort_table):
    folder, table = tmp_path_factory.mktemp("sepclr"), cohort_table(60, subtype=5, repeats=2)
    table.loc[0, "id"], table.loc[3, "f2"] = "=1+1", np.nan
    table.rename(columns={"f0": "<b>f0</b>"}).replace("Oslo", "$\\x$").to_csv(
        folder / "t.csv", index=False
    )
    assert run("train", folder / "t.csv", "--out", folder / "run", *FLAGS) == 0
    return folder / "run"


def test_eval_repeats_the_scores_of_training_beside_the_baselines(trained, tmp_path, capsys):
    assert run("eval", trained, trained.parent / "t.csv", "--out", tmp_path) == 0
    scores = json.loads((tmp_path / "metrics.json").read_text())
    assert scores == json.loads((trained / "metrics.json").read_text())
    assert list(scores) == ["model", "initialised", "untrained", *RIVALS, "chance"]
    model = scores["model"]
    gaps = [1 - model["kind_from_salient"], abs(model["kind_from_common"] - 1 / 3)]
    gaps += [1 - model["site_from_common"], abs(model["site_from_salient"] - 1 / 2)]
    assert model["delta"] == pytest.approx(100 * sum(gaps))
    assert f"{model['delta']:.1f}" in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text()
    assert "1 missing value(s)" in page
    assert "<b>" not in page


def test_eval_never_scores_a_subject_that_was_trained_on(trained, cohort_table):
    table, split = read_table(trained.parent / "t.csv"), pd.read_csv(trained / "split.csv")
    revisit = table.sample(frac=1, random_state=0).assign(f5=lambda t: t["f5"] + 0.1)
    held_out = (split["part"] == "held_out").sum()
    with pytest.warns(InputWarning, match="--new-subjects"):
        assert f"scored on {held_out} rows" in sepclr.evaluate(trained, revisit).method
    assert "rows of this data" in sepclr.evaluate(trained, revisit, new_subjects=True).method
    other = cohort_table(80, seed=1).rename(columns={"f0": "<b>f0</b>"})
    assert "40 rows of this data, and are scored on 40" in sepclr.evaluate(trained, other).method
    with pytest.raises(InputError, match="nothing to score"):
        sepclr.evaluate(trained, table[split["part"] == "train"])


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_embed_keeps_ids_and_depends_on_the_row_alone(trained, tmp_path, suffix):
    table, out = read_table(trained.parent / "t.csv"), tmp_path / f"codes.{suffix}"
    few = table.drop(columns=["group", "site", "kind"]).iloc[[100, 0, 3], ::-1]
    few.to_csv(tmp_path / "few.csv", index=False)
    for _ in range(2):
        assert run("embed", trained, tmp_path / "few.csv", "--out", out) == 0
    written, whole = read_table(out), sepclr.load(trained).embed(table)
    assert written["id"].tolist() == ["00100", "=1+1" if suffix == "xlsx" else "'=1+1", "00003"]
    assert list(written)[1::16] == ["common_0", "salient_0"]
    codes = written.iloc[:, 1:].astype("float32")
    np.testing.assert_allclose(codes, whole.iloc[[100, 0, 3], 1:], rtol=0, atol=1e-8)
    assert run("embed", trained, tmp_path / "few.csv", "--out", tmp_path / "few.csv") == 2


def test_other_units_are_pointed_out(trained):
    table = read_table(trained.parent / "t.csv")
    with pytest.warns(InputWarning, match="f4.*same units"):
        sepclr.load(trained).embed(table.assign(f4=table["f4"] * 18 + 100))


def test_resuming_is_exact_and_a_finished_run_is_left_alone(trained, tmp_path):
    command = ["train", trained.parent / "t.csv", "--out", tmp_path, *FLAGS]
    assert run(*command, "--max-minutes", "1e-9") == run(*command) == 0
    torch.testing.assert_close(
        *(load_file(f / "model.safetensors") for f in (tmp_path, trained)), atol=0, rtol=0
    )
    before = {file: file.stat().st_mtime_ns for file in tmp_path.glob("[!.]*")}
    assert (run(*command), run(*command, "--tau", "1")) == (0, 2)
    assert {file: file.stat().st_mtime_ns for file in tmp_path.glob("[!.]*")} == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--group", "dx"], "It has"),
        (["--background", "well"], "patient (60)"),
        (["--encoder", "conv"], "cannot read table data"),
        (["--hold-out", "1"], "--hold-out"),
        (["--subject-pattern", "("], "--subject-pattern"),
    ],
)
def test_mistakes_end_before_training(trained, tmp_path, capsys, flags, message):
    assert run("train", trained.parent / "t.csv", "--out", tmp_path / "run", *flags) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_flags_that_would_do_nothing_are_refused(trained, tmp_path):
    with pytest.raises(InputError, match="trained without one"):
        sepclr.load(trained, backbone="elsewhere")
    cohort = torch.rand(24, 3, 8, 8), torch.arange(24) % 2
    with pytest.raises(InputError, match="--backbone needs --encoder patches or frozen"):
        sepclr.train(cohort, tmp_path / "run", encoder="conv", backbone="elsewhere")
    with pytest.raises(InputError, match="--encoder plain halves the image"):
        sepclr.train(cohort, tmp_path / "run", encoder="plain", image_size=4)
    with pytest.raises(InputError, match="--independence differs between the runs"):
        sepclr.experiments.reproduce(
            "digits-on-cifar", tmp_path, data=tmp_path, study="independence", independence="mmd"
        )
