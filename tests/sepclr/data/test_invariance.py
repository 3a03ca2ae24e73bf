"""What should not matter in a table does not. Each test changes one such thing, with a seed."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from unbraid import sepclr

pytestmark = pytest.mark.filterwarnings("ignore::unbraid.shared.InputWarning")
ROWS = 120
PATIENT = np.arange(ROWS)[:, None] % 2


def counts(genes=100, depth=1.0, effect=1.0):
    """The patients have `depth` times the reads, and `effect` times those of ten genes."""
    random = np.random.default_rng(0)
    means = np.exp(random.normal(4.5, 1.3, genes)) * random.gamma(20, 1 / 20, (ROWS, genes))
    means[:, :10] *= effect**PATIENT
    return random.poisson(means * depth**PATIENT * random.uniform(0.7, 1.4, (ROWS, 1))).astype(
        float
    )


def markers(width=12):
    """Skewed and symmetric measurements in many units. Three are higher in the patients."""
    random = np.random.default_rng(0)
    values = random.normal(size=(ROWS, width)) + 2 * PATIENT * (np.arange(width) < 3)
    values = np.where(np.arange(width) % 3, 10 + values, np.exp(values))
    return (values * 10.0 ** (np.arange(width) % 4)).round(3)


def spoilt(values, change, share):
    """With `change` applied to a share of the cells, and to one at least."""
    random = np.random.default_rng(1)
    cells = random.random(values.shape) < share
    cells.flat[random.integers(values.size, size=4)[: 1 if not share else 4]] = True
    return np.where(cells, change(values), values)


CHANGES = {
    "missing": lambda values: np.nan,
    "fractional": lambda values: values + 0.5,
    "-999": lambda values: -999,
    "-1": lambda values: -1,
}


@pytest.mark.parametrize("share", [0, 0.02])
@pytest.mark.parametrize("change", CHANGES)
def test_depth_is_no_finding_whatever_a_few_cells_hold(prepare, labelled, change, share):
    clean = prepare(labelled(counts(depth=3)))
    found = prepare(labelled(spoilt(counts(depth=3), CHANGES[change], share)))
    assert found.preprocessing.scaling.library == pytest.approx(
        clean.preprocessing.scaling.library, rel=0.05
    )
    assert (found.scores - clean.scores).abs().median(axis=None) < 0.05
    assert found.auc < 0.7


def test_estimated_counts_are_counts(prepare, labelled):
    values = counts(depth=3)
    values[:, ::2] *= 0.987
    assert prepare(labelled(values)).auc < 0.7


def test_a_missing_abundant_gene_leaves_the_rest_of_its_row_alone(prepare, labelled):
    values = counts()
    values[:, 0] = 2 * values.sum(1)
    clean = prepare(labelled(values)).scores
    values[5, 0] = np.nan
    np.testing.assert_allclose(
        prepare(labelled(values)).scores.iloc[5, 1:], clean.iloc[5, 1:], atol=0.1
    )


def test_age_and_sex_among_counts_are_not_scaled_by_depth(prepare, labelled):
    random = np.random.default_rng(2)
    facts = {"age": random.integers(20, 80, ROWS), "smoker": random.integers(1, 3, ROWS)}
    found = prepare(labelled(counts(depth=3)).assign(**facts, RIN=random.normal(8, 0.5, ROWS)))
    assert found.preprocessing.scaling.library
    assert np.corrcoef(found.scores["age"], facts["age"])[0, 1] > 0.999
    assert found.auc < 0.7


def test_a_wide_clinical_table_with_gaps_is_not_taken_for_counts(prepare, labelled):
    random = np.random.default_rng(0)
    answers = random.integers(1, 6, (ROWS, 40))
    values = np.c_[answers, random.normal(200, 40, (ROWS, 20)).round()]
    assert not prepare(
        labelled(spoilt(values, CHANGES["missing"], 0.02))
    ).preprocessing.scaling.library


@pytest.mark.parametrize("kind", ["counts", "logs", "intensities"])
def test_missing_cells_do_not_choose_the_features(prepare, labelled, monkeypatch, kind):
    monkeypatch.setattr("unbraid.sepclr.data.scaling._assays._MOST_FEATURES", 40)
    values = counts(genes=300, effect=3)
    values = {
        "counts": values,
        "logs": np.log2(values + 1),
        "intensities": (values + 9) * 1e4 + 0.5,
    }[kind]
    clean = prepare(labelled(values))
    gaps = np.where(np.arange(300) >= 10, spoilt(values, CHANGES["missing"], 0.05), values)
    gaps[0, 20] = -999
    found = prepare(labelled(gaps))
    assert len(found.scores.columns.intersection(clean.scores.columns)) >= 34
    assert {f"g{gene}" for gene in range(10)} <= {*found.scores}
    assert found.auc > 0.95


@pytest.mark.parametrize("change", ["missing", "-999", "-1"])
def test_a_few_cells_do_not_decide_what_is_logged(prepare, labelled, change):
    for values in (markers(), np.log2(counts() + 20)):
        clean = prepare(labelled(values), hold_out=0).preprocessing.scaling
        found = prepare(
            labelled(spoilt(values, CHANGES[change], 0)), hold_out=0
        ).preprocessing.scaling
        assert np.isfinite(found.offset).tolist() == np.isfinite(clean.offset).tolist()


@pytest.mark.parametrize("values", [markers(), counts(genes=200)], ids=["markers", "counts"])
def test_the_order_of_rows_and_columns(prepare, labelled, values):
    table = labelled(values)
    shuffled = table.sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=0)
    clean, found = prepare(table), prepare(shuffled)
    pd.testing.assert_frame_equal(found.scores, clean.scores, atol=1e-9)
    np.testing.assert_allclose(found.distances, clean.distances, rtol=1e-6)


@pytest.mark.parametrize("width", [12, 60])
def test_each_columns_unit(prepare, labelled, monkeypatch, width):
    monkeypatch.setattr("unbraid.sepclr.data.scaling._assays._MOST_FEATURES", 40)
    units = 18.0 ** np.random.default_rng(0).integers(-2, 3, width)
    clean, found = (prepare(labelled(markers(width) * factor)) for factor in (1, units))
    pd.testing.assert_frame_equal(found.scores, clean.scores, atol=1e-9)


SPELLINGS = {
    "grouped": (",", lambda x: f"{x:,.3f}"),
    "German": (";", lambda x: f"{x:,.3f}".translate(str.maketrans(",.", ".,"))),
    "French": ("\t", lambda x: f"{x:,.3f}".translate(str.maketrans(",.", "\u202f,"))),
    "scientific": (",", lambda x: f"{x:.9E}"),
    "signed and padded": (",", lambda x: f" {x:+} "),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_spelling_of_numbers(prepare, labelled, tmp_path, spelling):
    delimiter, spell = SPELLINGS[spelling]
    labelled(np.vectorize(spell)(markers())).to_csv(tmp_path / "t.csv", sep=delimiter, index=False)
    pd.testing.assert_frame_equal(
        prepare(tmp_path / "t.csv").scores, prepare(labelled(markers())).scores
    )


@pytest.mark.parametrize("mark", ["NA", "#N/A", "n.d.", "Filtered", "-9999"])
def test_the_spelling_of_what_is_missing(prepare, labelled, tmp_path, mark):
    table = labelled(spoilt(markers(), CHANGES["missing"], 0.03))
    table.to_csv(tmp_path / "t.csv", na_rep=mark, index=False)
    pd.testing.assert_frame_equal(prepare(tmp_path / "t.csv").scores, prepare(table).scores)


@pytest.mark.parametrize("form", ["xlsx", "parquet", "turned", "long"])
def test_the_form_of_the_file(prepare, labelled, tmp_path, form):
    table = labelled(markers())
    path = tmp_path / {"xlsx": "t.xlsx", "parquet": "t.parquet"}.get(form, "t.csv")
    writers = {
        "xlsx": lambda: table.to_excel(path, index=False),
        "parquet": lambda: table.to_parquet(path),
        "turned": lambda: table.set_index("id").T.to_csv(path),
        "long": lambda: table.melt(["id", "group"]).to_csv(path, index=False),
    }
    writers[form]()
    found = prepare(path, transpose=form == "turned")
    pd.testing.assert_frame_equal(found.scores, prepare(table).scores)


def test_columns_that_are_no_measurements(prepare, labelled):
    random = np.random.default_rng(0)
    table = labelled(markers())
    accession = np.where(np.arange(ROWS) == 7, np.nan, 5000 + random.permutation(ROWS))
    extras = {"note": "fine", "row": range(ROWS), "accession": accession}
    extras |= {"drawn": 44000 + random.integers(300, size=ROWS) + 300 * PATIENT[:, 0]}
    results = dict.fromkeys(["subtype", "confidence", "severity", "clipped", "filled"])
    results |= dict.fromkeys(["common_0", "salient_0", "salient_1"])
    found = prepare(table.assign(**extras, **{name: random.random(ROWS) for name in results}))
    pd.testing.assert_frame_equal(found.scores, prepare(table).scores)
    assert all(name in found.said for name in [*extras, *results])
    assert not results.keys() & found.cohort.others.keys()


def test_a_whole_run_finds_nothing_in_depth_alone(labelled, tmp_path):
    values = spoilt(spoilt(counts(depth=3), CHANGES["fractional"], 0.01), CHANGES["missing"], 0)
    assert not sepclr.train(labelled(values), tmp_path, steps=5).evaluation.finding.significant


def test_a_missing_cell_in_a_sparse_matrix_of_counts(prepare, labelled, monkeypatch):
    monkeypatch.setattr("unbraid.sepclr.data.features._SMALL", 0)
    table = labelled(spoilt(counts(depth=3), CHANGES["missing"], 0))
    values = sparse.csr_array(table.iloc[:, 2:].to_numpy())
    cells = SimpleNamespace(X=values, obs=table.iloc[:, :2], var_names=table.columns[2:], layers={})
    found = prepare(cells)
    assert sparse.issparse(found.cohort.samples)
    assert found.preprocessing.scaling.library > 0
    assert found.auc < 0.7


@pytest.mark.parametrize("highest", [1, 100])
def test_one_code_does_not_make_counts_of_answers(prepare, labelled, highest):
    random = np.random.default_rng(0)
    answers = random.integers(highest + 1, size=(ROWS, 60)) * (random.random((ROWS, 60)) < 0.7)
    answers[0, 0] = 99999
    assert not prepare(labelled(answers), hold_out=0).preprocessing.scaling.library


@pytest.mark.parametrize("heading", ["donor", "q"])
def test_a_blank_does_not_hide_the_column_of_subjects(prepare, cohort_table, heading):
    table = cohort_table(40, repeats=4).drop(columns=["id", "subject"])
    table[heading] = np.random.default_rng(0).choice(9000, 40, replace=False).repeat(4)
    table.loc[5, heading] = np.nan
    cohort = prepare(table).cohort
    assert len(set(cohort.subjects)) == 41
    assert heading not in cohort.features


def test_an_infinite_count_spoils_only_itself(prepare, labelled):
    values = counts(depth=3)
    clean = prepare(labelled(values), hold_out=0).scores
    values[4, 0] = np.inf
    found = prepare(labelled(values), hold_out=0).scores
    np.testing.assert_allclose(found.iloc[:, 1:], clean.iloc[:, 1:], atol=0.1)
