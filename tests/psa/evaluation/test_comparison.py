import csv
import json
import shutil

import numpy as np
import pytest

from unbraid import psa
from unbraid.psa.cli import main
from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import Scenes

QUICK = {"steps": 2, "batch_size": 4, "decoder_width": 16, "slot_width": 4, "image_size": 16}


def run(*words):
    return main([str(word) for word in words])


def test_compare_gives_a_row_per_pair_and_per_run_against_the_factors(seeds, tmp_path):
    assert run("compare", seeds, "--data", seeds.parent / "scenes.npz", "--out", tmp_path) == 0
    rows = list(csv.DictReader((tmp_path / "comparison.csv").read_text().splitlines()))
    assert [(row["first"], row["second"]) for row in rows] == [
        ("seed-0", "seed-1"),
        ("true factors", "seed-0"),
        ("true factors", "seed-1"),
    ]
    scores = json.loads((tmp_path / "metrics.json").read_text())
    expected = np.std([float(row["smcc"]) for row in rows[1:]], ddof=1)
    assert scores["true_factors"]["smcc_std"] == pytest.approx(expected, abs=1e-3)
    assert scores["seed-0"]["contrast"] > 0
    with pytest.raises(InputError, match="two or more runs"):
        psa.compare([seeds / "seed-0"], Scenes(24).in_memory())


def with_seed(folder, seed):
    """Make a run claim another seed."""
    record = json.loads((folder / "config.json").read_text())
    record["seed"] = record["settings"]["seed"] = seed
    (folder / "config.json").write_text(json.dumps(record))
    return folder


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ("copied", "same weights"),
        ("copied under another seed", "same weights"),
        ("trained again for longer", "from seed 0"),
        ("trained further under another seed", "same first weights"),
    ],
)
def test_runs_that_are_not_independent_get_no_score(seeds, tmp_path, how, reason):
    other = tmp_path / "other"
    if how == "trained again for longer":
        psa.train(seeds.parent / "scenes.npz", other, **QUICK | {"steps": 3})
    else:
        shutil.copytree(seeds / "seed-0", other)
    if "another seed" in how:
        with_seed(other, 5)
    if "further" in how:
        psa.train(seeds.parent / "scenes.npz", other, seed=5, **QUICK | {"steps": 3})
    with pytest.raises(InputError, match=f"not independent.*{reason}"):
        psa.compare([seeds / "seed-0", other], Scenes(24).in_memory())


def test_a_dependent_pair_is_left_empty_and_out_of_the_mean(seeds, tmp_path):
    runs = shutil.copytree(seeds, tmp_path / "runs")
    shutil.copytree(runs / "seed-0", runs / "twin")
    with pytest.warns(InputWarning) as caught:
        result = psa.compare([runs], Scenes(24).in_memory(), tmp_path / "out")
    assert any("seed-0 and twin are not independent" in str(one.message) for one in caught)
    assert (
        list(result.pairs)
        == list(result.initial_pairs)
        == [("seed-0", "seed-1"), ("seed-1", "twin")]
    )
    assert result.scores["between_runs"]["smcc"] < 0.9999
    *_, row = csv.DictReader((tmp_path / "out/comparison.csv").read_text().splitlines())
    assert (row["first"], row["second"], row["smcc"]) == ("seed-0", "twin", "")
    assert "same weights" in row["reason"]
    assert "seed-0 and twin are not independent" in (tmp_path / "out/report.html").read_text()
