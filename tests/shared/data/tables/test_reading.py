import csv
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data.tables import TableOptions, first_rows, load_table, read_table, write_table

TEXT = ["id", "subject", "group", "site"]


def from_text(folder, content, **options):
    (folder / "t.csv").write_text(content, "utf-8")
    return read_table(folder / "t.csv", **options)


@pytest.mark.cases("table")
def test_table(inputs, tmp_path, name, case):
    if case.get("error") == "duplicate_column":
        with pytest.raises(InputError, match=r"duplicate_columns\.csv.*f3 appears twice"):
            read_table(inputs / name)
        return
    with warnings.catch_warnings(record=True, action="always") as caught:
        table = read_table(inputs / name)
    assert bool(caught) == ("spelling" in name)
    if "error" in case:  # it takes knowing the columns, so tests/sepclr has the warning itself
        assert table.groupby("subject")["group"].nunique().idxmax() == case["mentions"][0]
        return
    clean = pd.read_csv(inputs / "tables/clean.csv", dtype=dict.fromkeys(TEXT, "str"))
    for row, column, value in case.get("except_cells", []):
        clean.loc[row, column] = np.nan if value is None else value
    pd.testing.assert_frame_equal(table, clean, check_dtype=False, atol=1e-9, rtol=0)
    assert list(table.select_dtypes(exclude="number")) == TEXT
    if "text_on_export" in case:
        write_table(tmp_path / "out.xlsx", list(table), table.itertuples(index=False))
        cells = next(openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_cols(min_row=2))
        assert [(c.value, c.data_type) for c in cells] == [(text, "s") for text in clean["id"]]


@given(
    st.lists(st.floats(-1e9, 1e9).map(lambda x: round(x, 4)), min_size=1, max_size=5),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ","), (",", ",")]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_numbers_survive_any_dialect(tmp_path_factory, values, dialect, encoding):
    path, (delimiter, mark) = tmp_path_factory.mktemp("table") / "t.csv", dialect
    with path.open("w", newline="", encoding=encoding) as file:
        rows = [["Zoë; a, b", f"{value:.4f}".replace(".", mark)] for value in values]
        csv.writer(file, delimiter=delimiter).writerows([["name", "größe"], *rows])
    named = encoding if encoding == "cp1252" else None  # two words are too few to detect it by
    assert read_table(path, encoding=named).to_dict("list") == {
        "name": ["Zoë; a, b"] * len(values),
        "größe": values,
    }


def test_ids_stay_text_and_row_names_are_no_feature(tmp_path):
    table = from_text(tmp_path, ",patient_id,MouseID,code,zip,lipid\n1,2,3,4,01,6\n", text=["code"])
    assert list(table.select_dtypes("number")) == ["lipid"]
    assert list(from_text(tmp_path, '"a","b"\n"1",2,3\n"2",4,5\n').select_dtypes("number")) == [
        "a",
        "b",
    ]


def test_a_stray_cell_is_pointed_at(tmp_path):
    content = "a,b\n" + "1,2\n" * 5 + "1,n.d.\n"
    with pytest.warns(InputWarning, match="column b is read as text, because line 7 holds 'n.d.'"):
        from_text(tmp_path, content)
    assert from_text(tmp_path, content, missing=["n.d."])["b"].isna().tolist() == [0] * 5 + [1]
    with pytest.warns(InputWarning, match="line 3 holds '<0.5'. Such a limit is read as the value"):
        assert from_text(tmp_path, "a,b\n1,2\n1,<0.5\n1,89+\n")["b"].tolist() == [2, 0.5, 89]


@pytest.mark.parametrize("cell", ["(0.5)", "0.5-", "12%"])
def test_numbers_in_another_dress_are_not_dropped_in_silence(tmp_path, cell):
    with pytest.warns(InputWarning, match="column b is read as text"):
        from_text(tmp_path, f"a,b\n1,2\n1,{cell}\n")


def test_full_width_digits_are_numbers(tmp_path):
    assert from_text(tmp_path, "a,b\n1,2\n1,\uff10\uff0e\uff15\n")["b"].tolist() == [2, 0.5]


def test_case_is_kept_where_it_may_be_the_meaning(tmp_path):
    assert from_text(tmp_path, "gene,x\nAA,1\nAa,1\naa,1\n")["gene"].nunique() == 3


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("a,b,c\n1,2,3\n1,2,3,4\n1,2,3\n", "line 3 has 4"),
        ("a,b,c\n1,2,3\n1,2\n", "line 3 has 2"),
    ],
)
def test_broken_tables(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        from_text(tmp_path, text)


def test_a_wide_table_is_read_column_by_column_all_the_same(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.poisson(3, (100, 900))).add_prefix("x")
    table["x5"], table["x400"] = random.normal(size=100).round(3), [-1, 2] * 50
    table["x7"], table["x800"] = ["007", "12"] * 50, ["left", "right"] * 50
    table["x500"], table["x501"] = [1.0, np.nan] * 50, ["12345678901234567", "1"] * 50
    table.to_csv(tmp_path / "wide.csv", index=False)
    pd.testing.assert_frame_equal(read_table(tmp_path / "wide.csv"), table)


def test_several_header_rows_name_each_column(tmp_path):
    rows = "scorer;net;net\nbodyparts;nose;nose\ncoords;x;y\n0;1,5;\n1;;\n3;2,25;7\n"
    table = from_text(tmp_path, rows, header_rows=3)
    assert list(table) == [("scorer", "bodyparts", "coords"), *(("net", "nose", c) for c in "xy")]
    np.testing.assert_array_equal(table, [[0, 1.5, np.nan], [1, np.nan, np.nan], [3, 2.25, 7]])
    assert first_rows(tmp_path / "t.csv", 2) == [
        ["scorer", "net", "net"],
        ["bodyparts", *["nose"] * 2],
    ]


def test_a_last_row_with_only_an_id_is_a_sample_and_a_footnote_is_not(tmp_path):
    rows = "id,a,b\n" + "".join(f"p{n},1,2\n" for n in range(8)) + "p10,,\n"
    with pytest.warns(InputWarning, match="taken for a note"):
        assert from_text(tmp_path, rows + "Measured in May,,\n")["id"].iloc[-1] == "p10"


@pytest.mark.parametrize("form", ["{}%", "{} %", "${}", "{} €"])
def test_a_column_in_one_unit_is_numbers(tmp_path, form):
    rows = "".join(f"1,{form.format(value)}\n" for value in (2.5, 12))
    assert from_text(tmp_path, f"a,b\n{rows}")["b"].tolist() == [2.5, 12]


def test_a_stray_word_among_measurements_can_count_as_missing(tmp_path):
    rows = "".join(f"{n}.5,{n % 2},{n % 3},n.d.\n" for n in range(12))
    (tmp_path / "t.csv").write_text(f"crp,low,stage,result\n{rows}n.d.,n.d.,3a,n.d.\n")
    with pytest.warns(InputWarning) as caught:
        table = load_table(tmp_path / "t.csv", TableOptions(strays_are_missing=True)).frame
    assert "crp, line 14 holds 'n.d.'" in str(caught[0].message)
    assert table.select_dtypes("number").isna().sum().to_dict() == {"crp": 1, "low": 1}


def test_numbers_in_brackets_are_never_taken_for_missing_ones(tmp_path):
    rows = "".join(f"1,{n}.5\n" for n in range(20)) + "1,(0.5)\n1,(1.5)\n"
    (tmp_path / "t.csv").write_text(f"a,b\n{rows}")
    with pytest.warns(InputWarning, match="b is read as text, because line 22"):
        load_table(tmp_path / "t.csv", TableOptions(strays_are_missing=True))
