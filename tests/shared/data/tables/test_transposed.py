"""Assays' tables with features in rows give their samples, and one quantity of each."""

import numpy as np
import pandas as pd
import pytest

from unbraid.shared import InputError
from unbraid.shared.data import match_names
from unbraid.shared.data.tables import TableOptions, load_table
from unbraid.shared.errors import caught_warnings

SAMPLES = [f"S{n:02}" for n in range(1, 7)]
VALUES = np.random.default_rng(0).uniform(1e5, 1e7, (20, 6)).round(1)
PROTEINS = [f"P{n}" for n in range(20)]


def load(folder, *headings, before=None, after=None, **options):
    """A table in which the first of the patterns of `headings` holds `VALUES`."""
    blocks = [
        pd.DataFrame(
            VALUES / (1 + rank), columns=[pattern.format(s, n=n) for n, s in enumerate(SAMPLES)]
        )
        for rank, pattern in enumerate(headings)
    ]
    first = pd.DataFrame({"Protein": PROTEINS, **(before or {})})
    table = pd.concat([first, *blocks[::-1]], axis=1).assign(**after or {})
    table.to_csv(folder / "t.tsv", sep="\t", index=False)
    return load_table(folder / "t.tsv", TableOptions(transpose=True, **options))


PROGRAMS = {
    "MaxQuant": ["LFQ intensity {}", "iBAQ {}", "Intensity {}", "Razor + unique peptides {}"],
    "MaxQuant through R": ["LFQ.intensity.{}", "Intensity.{}", "MS.MS.count.{}"],
    "FragPipe": ["{} MaxLFQ Intensity", "{} Intensity", "{} Total Spectral Count"],
    "Spectronaut": ["[{n}] {}.raw.PG.Quantity", "[{n}] {}.raw.PG.Qvalue"],
    "Proteome Discoverer": ["Abundances (Normalized): {n}: {}", "Abundance: {n}: {}"],
    "DIA-NN": ["D:\\runs\\{}.raw"],
    "DIA-NN on a timsTOF": ["/data/{}.d"],
    "MZmine": ["{}.mzML Peak area"],
    "RSEM": ["{}_count", "{}_TPM", "{}_FPKM"],
    "unknown": ["20240105_plasma_{}_pos"],
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_each_sample_is_found_with_the_usual_quantity(tmp_path, program):
    before = {"Description": "", "Peptides": range(20), "Mol. weight [kDa]": 50.5}
    after = {"Lengths of all": ["700;120", "633", "5;6", "9;1"] * 5}
    with caught_warnings() as notes:
        frame = load(
            tmp_path, *PROGRAMS[program], before=before, after=after, samples=SAMPLES
        ).frame
    assert list(match_names(frame["id"], SAMPLES, people=True).values()) == [[s] for s in SAMPLES]
    np.testing.assert_array_equal(frame[PROTEINS], VALUES.T)
    assert "Mol. weight [kDa]" in " ".join(notes)


def test_another_quantity_can_be_asked_for(tmp_path):
    table = load(tmp_path, *PROGRAMS["MaxQuant"], quantity="intensity")
    assert (table.quantity, table.frame["id"].tolist()) == ("Intensity", SAMPLES)
    np.testing.assert_allclose(table.frame[PROTEINS], VALUES.T / 3)
    in_full = load(tmp_path, *PROGRAMS["MaxQuant"], samples=[f"iBAQ {s}" for s in SAMPLES])
    np.testing.assert_allclose(in_full.frame[PROTEINS], VALUES.T / 2)
    with pytest.raises(InputError, match=r"has no TMT\. Give --quantity one of .*iBAQ"):
        load(tmp_path, *PROGRAMS["MaxQuant"], quantity="TMT")


def test_unknown_quantities_are_asked_about(tmp_path):
    with pytest.raises(InputError, match="Give --quantity one of noise, height"):
        load(tmp_path, "height {}", "noise {}", samples=SAMPLES)
    frame = load(tmp_path, "height {}", "noise {}", samples=SAMPLES, quantity="height").frame
    np.testing.assert_array_equal(frame[PROTEINS], VALUES.T)


def test_samples_that_are_named_after_their_groups_are_all_read(tmp_path):
    assert len(load(tmp_path, "control_{n}", "case_{n}", "Area {n}").frame) == 18


def test_flagged_rows_are_decoys(tmp_path):
    table = load(tmp_path, "{}", after={"Only identified by site": ["+"] + [""] * 19})
    assert table.decoys == ["P0"]
    assert table.frame["id"].tolist() == SAMPLES


def test_the_metadata_of_a_gct_is_neither_features_nor_samples(tmp_path):
    rows = [["#1.3"], [20, 6, 2, 2], ["id", "pr_rank", "pr_mean", *SAMPLES]]
    rows += [
        ["group", "na", "na", *["control", "case"] * 3],
        ["dose", "na", "na", 1, 2, 3, 4, 5, -666],
    ]
    rows += [[name, 7, 2.5, *values] for name, values in zip(PROTEINS, VALUES, strict=True)]
    lines = ["\t".join(map(str, row)) + "\n" for row in rows]
    (tmp_path / "a.gct").write_text("".join(lines))
    table = load_table(tmp_path / "a.gct", TableOptions())
    assert table.frame["id"].tolist() == SAMPLES
    assert table.metadata == ["group", "dose"]
    assert table.frame["dose"].isna().tolist() == [False] * 5 + [True]
    np.testing.assert_array_equal(table.frame[PROTEINS], VALUES.T)
    (tmp_path / "a.gct").write_text("".join(lines[:-3]))
    with pytest.raises(InputError, match="should have 20 features"):
        load_table(tmp_path / "a.gct", TableOptions())


def test_blank_repeated_and_padded_names_of_features(tmp_path):
    (tmp_path / "t.csv").write_text("gene,a,b\nA\0,1,2\n,3,4\nA,5,6\n")
    frame = load_table(tmp_path / "t.csv", TableOptions(transpose=True, encoding="utf-8")).frame
    assert list(frame) == ["id", "A", "unnamed_3", "A-1"]
