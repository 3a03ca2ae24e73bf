"""The CPU time of `read_table`, beside that of pandas: `python benchmarks/table_reading.py`."""

import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from unbraid.shared.data import read_table

random = np.random.default_rng(0)
FLOATS = pd.DataFrame(random.normal(size=(20_000, 50)))
TEXT_FILES = {
    "20,000 x 50 floats": (FLOATS, {}),
    "the same to three decimals": (FLOATS.round(3), {}),
    "with decimal commas": (FLOATS.round(3), {"sep": ";", "decimal": ","}),
    "1,000 x 1,000 counts": (pd.DataFrame(random.poisson(3, (1000, 1000))), {}),
    "200 x 5,000 floats": (pd.DataFrame(random.normal(size=(200, 5000))).round(3), {}),
}


def compare(name: str, path: Path, read_with_pandas: Callable[[Path], object]) -> None:
    """Print the best of three times of each reader."""
    ours, theirs = (
        min(timeit.repeat(partial(read, path), timer=time.process_time, number=1, repeat=3))
        for read in (read_table, read_with_pandas)
    )
    print(f"{name}: {ours:.3f} s, {ours / theirs:.2f} times pandas' {theirs:.3f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, (table, dialect) in TEXT_FILES.items():
            path = Path(folder, "a.csv")
            table.add_prefix("x").to_csv(path, index=False, **dialect)
            compare(name, path, partial(pd.read_csv, **dialect))
        path = Path(folder, "a.xlsx")
        FLOATS[:2000].round(3).add_prefix("x").to_excel(path, index=False, engine="openpyxl")
        compare("a workbook of 2,000 x 50", path, partial(pd.read_excel, engine="openpyxl"))
