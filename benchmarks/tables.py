"""A million cells through `read_table`, beside `pandas.read_csv`: `python benchmarks/tables.py`."""

import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from unbraid.shared.data import read_table

random = np.random.default_rng(0)
TABLES = {
    "20,000 x 50 floats": (random.normal(size=(20_000, 50)), {}),
    "the same to three decimals": (random.normal(size=(20_000, 50)).round(3), {}),
    "with decimal commas": (
        random.normal(size=(20_000, 50)).round(3),
        {"sep": ";", "decimal": ","},
    ),
    "1,000 x 1,000 counts": (random.poisson(3, (1000, 1000)), {}),
    "200 x 5,000 floats": (random.normal(size=(200, 5000)).round(3), {}),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, (values, dialect) in TABLES.items():
            pd.DataFrame(values).add_prefix("x").to_csv(
                path := Path(folder, "a.csv"), index=False, **dialect
            )
            readers = partial(read_table, path), partial(pd.read_csv, path, **dialect)
            ours, theirs = (min(timeit.repeat(reader, number=1, repeat=5)) for reader in readers)
            print(f"{name}: {ours:.3f} s, {ours / theirs:.1f} times pandas' {theirs:.3f} s")
