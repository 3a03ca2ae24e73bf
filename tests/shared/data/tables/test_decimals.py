"""`1,020` means one thing throughout a file, or the file is refused by that cell."""

import numpy as np
import pandas as pd
import pytest

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data.tables import read_table


def from_text(folder, content, **options):
    (folder / "t.csv").write_text(content, "utf-8")
    return read_table(folder / "t.csv", **options)


@pytest.mark.parametrize(
    ("content", "first_row"),
    [
        ('a,b\n1.234,"1,2"\n', [1.234, 1.2]),
        ("a;b\n1,234;0,5\n", [1.234, 0.5]),
        ("a;b\n1.234;0,5\n987;1\n", [1234, 0.5]),
        ("a;b\n1.234;0,5\n", [1234, 0.5]),
        ("a\tb\n1,020\t2,500\n987\t3,100\n", [1020, 2500]),
        ("a\tb\n1,020\t2,500\n4,000\t1,003,100\n", [1020, 2500]),
        ("a\tb\n1,020\t0,25\n987\t3,100\n", [1.02, 0.25]),
        ("a\tb\n1,020\t0.25\n", [1020, 0.25]),
        ("a\tb\n1.020\t2.500\n987\t3.100\n", [1.02, 2.5]),
        ('a,b\n"1,23,456","2,500"\n', [123456, 2500]),
    ],
)
def test_one_cell_that_tells_decides_for_every_column(tmp_path, content, first_row):
    assert from_text(tmp_path, content).iloc[0].tolist() == first_row


@pytest.mark.parametrize(
    ("content", "value"), [("a;b\n1.234;5\n", 1.234), ('a,b\n"1,234",5\n', 1234)]
)
def test_what_is_usual_beside_the_separator_is_assumed_aloud(tmp_path, content, value):
    with pytest.warns(InputWarning, match=f"column a is read as {value}, though it could be"):
        assert from_text(tmp_path, content)["a"][0] == value


@pytest.mark.parametrize("content", ["a\tb\n1,020\t5\n", "a\tb\tc\n1,020\t0,5\t1,000,000\n"])
def test_a_file_that_leaves_it_open_is_refused_until_the_mark_is_named(tmp_path, content):
    with pytest.raises(InputError, match=r"line 2 holds '1,020'.*1\.02 or 1020.*--decimal"):
        from_text(tmp_path, content)
    assert from_text(tmp_path, content, decimal=".")["a"][0] == 1020
    assert from_text(tmp_path, content, decimal=",")["a"][0] == 1.02


def test_text_and_ids_are_no_evidence(tmp_path):
    table = from_text(tmp_path, "id\tnote\ta\n0,5\t1,2\t1,020\n0,6\tx\t987\n1,1\ty\t5\n")
    assert table["a"].tolist() == [1020, 987, 5]


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("group", [",", ".", "'", "\u202f"])
def test_counts_are_the_same_however_their_thousands_are_grouped(
    tmp_path, group, delimiter, transpose
):
    random = np.random.default_rng(0)
    means = np.exp(random.normal(6, 1.5, 60)) * random.uniform(0.5, 2, (24, 1))
    counts = pd.DataFrame(random.poisson(means), [f"s{n}" for n in range(24)]).add_prefix("g")
    written = counts.map(lambda count: f"{count:,}".replace(",", group))
    (written.T if transpose else written).to_csv(
        tmp_path / "t.csv", sep=delimiter, index_label="id"
    )
    table = read_table(tmp_path / "t.csv", transpose=transpose)
    np.testing.assert_array_equal(table[counts.columns], counts)


def test_a_few_fractions_among_counts_are_no_thousands(tmp_path):
    random = np.random.default_rng(0)
    counts = pd.DataFrame(random.poisson(np.exp(random.normal(4, 1, 60)), (24, 60))).add_prefix("g")
    counts += 0.125 * (random.random(counts.shape) < 0.05) * (counts > 0)
    counts.to_csv(tmp_path / "t.csv", sep="\t", index=False, float_format="%.10g")
    np.testing.assert_array_equal(read_table(tmp_path / "t.csv"), counts)


def test_a_garbled_cell_is_no_number_and_no_evidence(tmp_path):
    with pytest.warns(InputWarning, match="b is read as text, because line 4 holds '1.431.251'"):
        table = from_text(tmp_path, "a;b\n25.845;14.3\n7.5;12.5\n8;1.431.251\n")
    assert table["a"][0] == 25.845


@pytest.mark.parametrize("group", ",.")
def test_no_gene_needs_to_cross_a_thousand(tmp_path, group):
    counts = pd.DataFrame(np.add.outer([80, 750, 1020, 2500, 7000], np.arange(8))).add_prefix("S")
    written = counts.map(lambda count: f"{count:,}".replace(",", group))
    written.rename(index="g{}".format).to_csv(tmp_path / "t.tsv", sep="\t", index_label="gene")
    table = read_table(tmp_path / "t.tsv", transpose=True)
    np.testing.assert_array_equal(table.iloc[:, 1:], counts.T)
