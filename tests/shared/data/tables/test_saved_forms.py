"""The commonest ways in which saved files differ from clean ones. These need no sample data."""

import numpy as np
import pandas as pd
import pytest

from unbraid.shared import InputWarning
from unbraid.shared.data import read_table

TABLE = pd.DataFrame({"id": ["007", "010", "123"], "Aβ42": [1.5, np.nan, -2.25], "n": [1, 2, 3]})
WRITTEN = {
    "excel.csv": {"encoding": "utf-8-sig", "lineterminator": "\r\n"},
    "german.csv": {"sep": ";", "decimal": ","},
    "unicode.tsv": {"sep": "\t", "encoding": "utf-16"},
    "r.csv.gz": {"na_rep": "NA"},
}


@pytest.mark.parametrize("name", [*WRITTEN, "titled.xlsx"])
def test_a_table_reads_as_its_clean_twin(tmp_path, name):
    if name in WRITTEN:
        TABLE.to_csv(tmp_path / name, index=False, **WRITTEN[name])
    else:
        TABLE.to_excel(tmp_path / name, index=False, startrow=2, startcol=1)
    found = read_table(tmp_path / name)
    assert found["id"].tolist() == ["007", "010", "123"]
    np.testing.assert_array_equal(found[["Aβ42", "n"]], TABLE[["Aβ42", "n"]])


@pytest.mark.parametrize("ending", ["Total,,6,15\n", "Mean,,2,5\nSD,,1,1\n"])
def test_rows_of_totals_are_no_samples(tmp_path, ending):
    rows = "id,group,a,b\np1,ill,1,4\np2,ill,2,5\nSD,total,3,6\n"
    (file := tmp_path / "sheet.csv").write_text(rows + ending)
    with pytest.warns(InputWarning, match=r"from line 5, the rows .* are left out"):
        assert read_table(file)["a"].tolist() == [1, 2, 3]
