"""What every report has: its plots as files, the warnings of its verb, and the methods."""

import json
import warnings
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from unbraid.shared.errors import reporting_warnings, warn
from unbraid.shared.outputs import Outputs, note_inputs
from unbraid.shared.report import Report, Table, new_figure, write_json


def published(report, folder):
    report.publish(Outputs(folder, ["report.html"]))
    return (folder / "report.html").read_text()


@pytest.mark.usefixtures("real_plots")
def test_each_plot_is_written_as_svg_beside_its_numbers(tmp_path):
    note_inputs([scan := tmp_path / "jane-doe/scan.png"])
    figure, (lines, bars, cells) = new_figure(3)
    lines.plot([1, 2], [10, 30], label="=treated")
    lines.scatter([5], [6], label=str(scan))
    lines.axhline(3)
    lines.set_title("Growth")
    lines.legend()
    bars.bar(["rest", "walk"], [0.25, 0.75])
    cells.imshow(np.array([[1, 2, 3], [4, np.nan, 6]]))
    report = Report("A page")
    report.figure("Time in each state", figure)

    assert 'href="figures/01-time-in-each-state.svg"' in published(report, tmp_path)
    svg = ElementTree.parse(tmp_path / "figures/01-time-in-each-state.svg").getroot()
    assert {"Growth", "walk", "scan.png"} <= {text.strip() for text in svg.itertext()}
    table = pd.read_csv(tmp_path / "figures/01-time-in-each-state.csv")
    marks = dict(list(table.groupby("mark")))
    assert marks["line"][["panel", "series", "x", "y"]].to_numpy().tolist() == [
        ["Growth", "'=treated", 1, 10],
        ["Growth", "'=treated", 2, 30],
    ]
    assert marks["dot"][["series", "x", "y"]].to_numpy().tolist() == [["scan.png", 5, 6]]
    assert marks["bar"].set_index("x_label")["value"].to_dict() == {"rest": 0.25, "walk": 0.75}
    grid = marks["cell"].pivot(index="y", columns="x", values="value")
    np.testing.assert_array_equal(grid, [[1, 2, 3], [4, np.nan, 6]])


def test_a_later_report_leaves_no_plot_of_the_earlier_one(tmp_path):
    for title in ("First", "Second"):
        report = Report("A page")
        report.figure(title, new_figure(1)[0])
        published(report, tmp_path)
    assert {file.name for file in tmp_path.glob("figures/*")} == {"01-second.svg", "01-second.csv"}


def test_every_warning_of_a_verb_is_on_its_page_once(tmp_path):
    with warnings.catch_warnings(action="ignore"), reporting_warnings():
        warn("Of an earlier verb.")
        with reporting_warnings():
            for message in ("A row was <repaired>.", "A file was skipped.", "A file was skipped."):
                warn(message)
            report = Report("A page")
            report.table("What was read", Table([], [["A file was skipped."]]))
            page = published(report, tmp_path)
    assert page.count("A row was &lt;repaired&gt;.") == page.count("A file was skipped.") == 1
    assert "earlier verb" not in page


def test_the_page_ends_with_the_methods_and_the_versions(tmp_path):
    report = Report("A page")
    report.methods.append("Groups were compared by permutation.")
    report.table("Scores", Table(["a"], [["1"]]))
    ending = published(report, tmp_path).rpartition("<h2>")[2]
    assert "Groups were compared by permutation. The analysis used Unbraid" in ending
    assert f"PyTorch {torch.__version__.partition('+')[0]}" in ending


def test_the_page_shows_text_as_text_and_needs_no_other_file(tmp_path):
    text = "<b>R&D</b>.png"
    report = Report(text, text)
    report.warnings.append(text)
    report.table(text, Table([text], [[text]], text))
    report.gallery(text, [text], [(text, [Image.new("RGB", (4, 4))])])
    report.save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<b>" not in page
    assert "&lt;b&gt;R&amp;D" in page
    assert page.count('src="') == page.count('src="data:') == 1


def test_nan_is_written_as_null(tmp_path):
    write_json(tmp_path / "a.json", {"model": {"mbo": float("nan")}})
    assert json.loads((tmp_path / "a.json").read_text()) == {"model": {"mbo": None}}
