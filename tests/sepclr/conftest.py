import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def cohort_table():
    """Makes a table in which six shared factors dwarf whatever is planted in f0 to f8."""

    def make(count=400, *, subtype=0.0, site=0.0, repeats=1, seed=0):
        random = np.random.default_rng(seed)
        patient, kind = np.arange(count) % 2, random.integers(3, size=count)
        place = random.integers(2, size=count)
        x = random.normal(size=(count, 6)) @ random.normal(size=(6, 30)) + random.normal(
            size=(count, 30)
        )
        x[:, :9] += subtype * patient[:, None] * np.repeat(np.eye(3), 3, 1)[kind]
        x[:, :9] += site * (patient * place)[:, None]
        rows = np.repeat(np.arange(count), repeats)
        table = pd.DataFrame(x[rows] + 0.1 * random.normal(size=(len(rows), 30))).add_prefix("f")
        return table.assign(
            id=[f"{i:05d}" for i in range(len(rows))],
            subject=[f"S{seed}-{i}" for i in rows],
            group=np.array(["control", "patient"])[patient[rows]],
            kind=np.array(["a", "b", "c"])[kind[rows]],
            site=np.array(["Leeds", "Oslo"])[place[rows]],
        )

    return make
