"""Every sheet of a workbook is read, or named to the user."""

import openpyxl
import pandas as pd
import pytest

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data.tables import read_table
from unbraid.shared.errors import caught_warnings

DATA = pd.DataFrame({"id": [f"p{n}" for n in range(6)], "crp": [1.5, 2, 3, 4, 5, 6]})
CODEBOOK = pd.DataFrame({"column": ["id", "crp"], "meaning": ["patient", "protein"]})


def workbook(folder, **sheets):
    with pd.ExcelWriter(folder / "book.xlsx") as writer:
        for name, table in sheets.items():
            table.to_excel(writer, sheet_name=name, index=False)
    return folder / "book.xlsx"


def test_the_data_is_found_behind_a_codebook(tmp_path):
    with caught_warnings() as notes:
        assert read_table(workbook(tmp_path, Codebook=CODEBOOK, Sheet2=DATA)).equals(DATA)
    assert "not from Codebook" in notes[0]
    with pytest.warns(InputWarning, match="from the sheet Sheet2, and not from Sheet1. --sheet"):
        assert read_table(workbook(tmp_path, Sheet1=CODEBOOK, Sheet2=DATA)).equals(DATA)


def test_sheets_that_continue_each_other_are_one_table(tmp_path):
    table = read_table(workbook(tmp_path, controls=DATA[:4], cases=DATA[4:], Notes=CODEBOOK))
    assert table[["id", "crp"]].equals(DATA)
    assert table["sheet"].tolist() == ["controls"] * 4 + ["cases"] * 2


def test_two_versions_of_the_data_need_a_choice(tmp_path):
    path = workbook(tmp_path, raw=DATA.assign(crp=7.5), normalised=DATA)
    with pytest.raises(InputError, match=r"raw, normalised\. Name one with --sheet"):
        read_table(path)
    with pytest.raises(InputError, match=r"no sheet other\. It has raw, normalised"):
        read_table(path, sheet="other")
    assert read_table(path, sheet="Normalised").equals(DATA)
    assert read_table(path, sheet="2").equals(DATA)


def test_a_hidden_sheet_is_named_and_can_be_asked_for(tmp_path):
    book = openpyxl.load_workbook(path := workbook(tmp_path, old=DATA[:3], new=DATA))
    book["old"].sheet_state = "hidden"
    book.active = 1
    book.save(path)
    with caught_warnings() as notes:
        assert read_table(path).equals(DATA)
    assert "old (hidden)" in notes[0]
    assert len(read_table(path, sheet="old")) == 3


def test_text_that_an_instrument_calls_xls_is_read(tmp_path):
    DATA.to_csv(tmp_path / "export.xls", sep="\t", index=False)
    assert read_table(tmp_path / "export.xls").equals(DATA)


def test_a_cut_off_workbook_is_refused(tmp_path):
    path = workbook(tmp_path, data=DATA)
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(InputError, match="not a whole workbook"):
        read_table(path)


def test_numbers_that_are_stored_as_german_text(tmp_path):
    table = pd.DataFrame({"reads": ["95.191", "2.500"], "crp": ["0,29", "1,5"]})
    assert read_table(workbook(tmp_path, data=table)).iloc[0].tolist() == [95191, 0.29]
    table = table.assign(reads=[95.191, 0.5])
    assert read_table(workbook(tmp_path, data=table)).iloc[0].tolist() == [95.191, 0.29]
