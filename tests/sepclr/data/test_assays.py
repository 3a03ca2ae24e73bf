"""Assay tables as their programs export them give the same cohort as a clean twin."""

import numpy as np
import pandas as pd
import pytest

from unbraid import sepclr
from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.reading import read_cohort
from unbraid.shared import InputError, InputWarning

pytestmark = pytest.mark.filterwarnings("ignore::unbraid.shared.InputWarning")


@pytest.fixture(scope="module")
def files(inputs):
    return inputs / "labelling/cohorts"


@pytest.fixture(scope="module")
def turned(files, prepare):
    def read(name, samples="samples.csv", **settings):
        return prepare(files / name, transpose=True, phenotypes=str(files / samples), **settings)

    return read


def test_olinks_long_table_is_its_wide_twin(files, prepare):
    found = prepare(files / "long_npx.csv", phenotypes=str(files / "samples.csv"))
    assert found.scores.shape == (48, 12)
    pd.testing.assert_frame_equal(found.scores, prepare(files / "twin_wide.csv").scores)
    assert all(name in found.said for name in pd.read_csv(files / "long_npx.csv", sep=";"))


def test_a_run_reads_one_new_sample_of_a_long_table(files, tmp_path):
    options = {"phenotypes": str(files / "samples.csv"), "steps": 1, "score": False}
    model = sepclr.train(files / "long_npx.csv", tmp_path, **options)
    wide = model.embed(files / "twin_wide.csv", id="id")
    one = model.embed(pd.read_csv(files / "long_npx.csv", sep=";")[:12])
    pd.testing.assert_frame_equal(one, wide[:1])


@pytest.mark.parametrize("samples", ["samples.csv", "samples_lfq.csv"])
def test_maxquants_protein_groups(turned, samples):
    found = turned("proteinGroups.txt", samples)
    assert found.cohort.samples.shape == (48, 54)
    np.testing.assert_array_equal(
        found.cohort.samples, turned("zeros_for_missing.tsv").cohort.samples
    )
    assert all(word in found.said for word in ("LFQ intensity", "Sequence lengths", "REV__P20000"))


def test_dia_nns_matrix(turned):
    found = turned("report.pg_matrix.tsv")
    assert found.cohort.samples.shape == (48, 54)
    np.testing.assert_allclose(found.scores, turned("zeros_for_missing.tsv").scores, atol=1e-4)


def test_zeros_among_intensities_are_missing(turned):
    found = turned("zeros_for_missing.tsv")
    pd.testing.assert_frame_equal(found.scores, turned("zeros_for_missing.tsv", missing="0").scores)
    assert "--missing 0" in found.said
    assert found.auc > 0.9
    assert not turned("zeros_for_missing.tsv", measured=(0,)).preprocessing.scaling.codes.size


def test_99_among_answers_is_missing(files, prepare):
    found = prepare(files / "code_99.csv")
    pd.testing.assert_frame_equal(found.scores, prepare(files / "code_99.csv", missing="99").scores)
    assert "is 99 in row" in found.said
    assert "of the controls' and" in found.said


def test_a_code_that_follows_the_group_is_no_finding(files, tmp_path):
    assert not sepclr.train(files / "code_99.csv", tmp_path, steps=5).evaluation.finding.significant
    assert "--measured 99" in (tmp_path / "report.html").read_text()


def test_the_data_lies_behind_a_codebook(files, prepare):
    found = prepare(files / "notes_sheet_first.xlsx")
    pd.testing.assert_frame_equal(found.scores, prepare(files / "twin_wide.csv").scores)
    assert "Codebook" in found.said


def test_phenotypes_on_another_sheet(files, prepare, tmp_path):
    twin = pd.read_csv(files / "twin_wide.csv")
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as writer:
        twin[["id", "group"]].assign(age=50).to_excel(writer, sheet_name="people", index=False)
        twin.drop(columns="group").to_excel(writer, sheet_name="npx", index=False)
    with pytest.raises(InputError, match="Name one with --phenotypes-sheet"):
        prepare(path, sheet=2, phenotypes=str(path))
    found = prepare(path, sheet=2, phenotypes=str(path), phenotypes_sheet="people")
    pd.testing.assert_frame_equal(found.scores, prepare(twin).scores)


def test_a_gct_gives_its_groups_and_no_feature_from_its_metadata(files, prepare, tmp_path):
    twin = pd.read_csv(files / "twin_wide.csv")
    twin.insert(2, "dose", np.arange(48) % 5 * 2.5)
    table = twin.set_index("id").T
    table.insert(0, "gene_rank", range(14))
    (tmp_path / "a.gct").write_text(
        "#1.3\n12\t48\t1\t2\n" + table.to_csv(sep="\t", index_label="id")
    )
    found = prepare(tmp_path / "a.gct")
    pd.testing.assert_frame_equal(found.scores, prepare(twin, exclude="dose").scores)
    assert "dose" in found.cohort.others


LONG = {
    "Spectronaut": ("R.FileName", "PG.ProteinGroups", "PG.Quantity"),
    "DIA-NN": ("Run", "Protein.Group", "PG.MaxLFQ"),
    "CDISC": ("USUBJID", "PARAMCD", "AVAL"),
    "qPCR": ("Sample Name", "Target Name", "Ct"),
    "German": ("Probennummer", "Messgröße", "Wert"),
}


@pytest.mark.parametrize("program", LONG)
def test_other_long_tables(files, prepare, program):
    twin = pd.read_csv(files / "twin_wide.csv")
    twin.loc[3, "PROT2"] = np.nan
    sample, feature, value = LONG[program]
    table = twin.melt(["id", "group"], var_name=feature, value_name=value).dropna()
    table = table.rename(columns={"id": sample}).sample(frac=1, random_state=0)
    if program == "DIA-NN":  # a row for each precursor
        table = pd.concat([table, table]).assign(RT=lambda rows: np.linspace(0, 1, len(rows)))
    pd.testing.assert_frame_equal(prepare(table).scores, prepare(twin).scores)


def test_a_long_table_with_visits_keeps_each_subjects_rows_together(files):
    table = pd.read_csv(files / "twin_wide.csv").melt(["id", "group"], var_name="test")
    visits = [table.assign(visit=1), table.assign(visit=2, value=table["value"] + 1)[5:]]
    cohort = read_cohort(pd.concat(visits), Columns())
    assert (cohort.samples.shape, len(set(cohort.subjects))) == ((96, 12), 48)


def test_a_long_table_with_two_unknown_quantities_is_refused_until_one_is_named(files):
    table = pd.read_csv(files / "twin_wide.csv").melt(
        ["id", "group"], var_name="analyte", value_name="MFI"
    )
    table["beads"] = np.random.default_rng(0).integers(50, 99, len(table))
    with pytest.raises(InputError, match=r"long table.*give --quantity one of MFI, beads"):
        read_cohort(table, Columns())
    assert read_cohort(table, Columns(quantity="mfi")).samples.shape == (48, 12)
    assert read_cohort(table, Columns(features=("MFI", "beads"))).samples.shape == (576, 2)


@pytest.mark.parametrize("width", [1, 3, 30])
@pytest.mark.parametrize("heading", ["visit", "condition"])
def test_repeated_measurements_are_no_long_table(cohort_table, heading, width):
    table = cohort_table(40, repeats=3).iloc[:, 30 - width :].drop(columns="id")
    table[heading] = ["before", "during", "after"] * 40
    is_wide = heading == "visit" or width > 1
    assert len(read_cohort(table, Columns())) == (120 if is_wide else 40)


@pytest.mark.parametrize(
    ("heading", "first"),
    [
        ("visit_date", 44000),
        ("DOB", 20000),
        ("x", 44000),
        ("scan time", 44000.25),
        ("created", 1.6e9),
    ],
)
def test_counted_days_are_dates(cohort_table, heading, first):
    table = cohort_table(60)
    table[heading] = first + np.random.default_rng(0).integers(700, size=60)
    with pytest.warns(InputWarning, match=f"{heading} holds dates"):
        assert heading not in read_cohort(table, Columns()).features


def test_a_volume_near_40000_is_no_date(cohort_table):
    random = np.random.default_rng(0)
    size = random.normal(1, 0.015, 60)
    table = cohort_table(60).assign(thalamus=(8000 * size).round(), stem=(42000 * size).round(-1))
    assert "stem" in read_cohort(table, Columns()).features


def test_cells_of_several_regions_are_no_long_table(cohort_table):
    table = cohort_table(20, repeats=6).drop(columns="id").assign(region=["a", "b", "c"] * 40)
    table = table.rename(columns={"f0": "area", "f1": "intensity"})
    assert read_cohort(table, Columns()).samples.shape == (120, 30)


def test_olinks_wide_sheet(files, prepare, tmp_path):
    twin = pd.read_csv(files / "twin_wide.csv").drop(columns="group")
    top = [["Study", "NPX data"], ["Panel", *["Inflammation"] * 12], ["Assay", *twin.columns[1:]]]
    top += [
        ["Uniprot ID", *(f"P{n}" for n in range(12))],
        ["OlinkID", *(f"O{n}" for n in range(12))],
    ]
    foot = [
        ["LOD", *[0.5] * 12],
        ["Missing Data freq.", *["2%"] * 12],
        ["Normalization", *["IPC"] * 12],
    ]
    lines = [*top, [], *twin.to_numpy().tolist(), [], *foot]
    rows = pd.DataFrame([dict(enumerate(line)) for line in lines])
    rows.to_excel(tmp_path / "npx.xlsx", header=False, index=False)
    found = prepare(tmp_path / "npx.xlsx", phenotypes=str(files / "samples.csv"))
    pd.testing.assert_frame_equal(found.scores, prepare(files / "twin_wide.csv").scores)
