import numpy as np
import pandas as pd
import pytest

from unbraid.shared.data.tables import write_columns, write_table

READERS = {
    ".csv": pd.read_csv,
    ".tsv": lambda path: pd.read_csv(path, sep="\t"),
    ".xlsx": lambda path: pd.read_excel(path, engine="openpyxl"),
    ".parquet": pd.read_parquet,
}


@pytest.mark.parametrize("suffix", READERS)
def test_rows_and_blocks_of_columns_give_the_same_table(tmp_path, suffix):
    header = ["video, name", "frame", "speed"]
    names = ['a "b"', "c,\td"]
    speeds = np.array([[0.5, np.nan], [-1.25, 2.0]])
    rows = [(names[v], frame, speeds[v, frame]) for v in range(2) for frame in range(2)]
    write_table(tmp_path / f"rows{suffix}", header, rows)
    blocks = ([name, np.arange(2), own] for name, own in zip(names, speeds, strict=True))
    write_columns(tmp_path / f"columns{suffix}", header, blocks)
    for name in ("rows", "columns"):
        found = READERS[suffix](tmp_path / f"{name}{suffix}")
        pd.testing.assert_frame_equal(found, pd.DataFrame(rows, columns=header))


@pytest.mark.parametrize("suffix", READERS)
def test_a_table_without_rows_keeps_its_header(tmp_path, suffix):
    write_table(tmp_path / f"a{suffix}", ["id", "x"], [])
    assert list(READERS[suffix](tmp_path / f"a{suffix}")) == ["id", "x"]
