"""Every verb, through its command: nothing of the user's is lost, and no folder is given away."""

import importlib
import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from unbraid import psa, sepclr
from unbraid.shared import InputError
from unbraid.shared.data import read_rows
from unbraid.shared.report import write_animation

FIXTURES = Path(__file__).parents[1] / "fixtures/format-2"
pytestmark = pytest.mark.filterwarnings("ignore::unbraid.shared.InputWarning")

# A command, and the files that it writes. The first is where --out points, or lies in it.
VERBS = {
    "psa find {}/photos --backbone {}/vit --image-size 16 --judge 0": [
        "out/objects/coco.json",
        "out/objects/labels/0.png.tif",
    ],
    "psa segment {}/psa {}/photos --judge 0": ["out/objects.csv"],
    "psa eval {}/psa {}/photos": ["out/report.html"],
    "psa check {}/photos": ["out/report.html"],
    "psa sample {}/psa --count 1": ["out.png"],
    "psa edit {}/psa {}/photos/0.png": ["out.png"],
    "psa pack {}/psa": ["out/README.md"],
    "coda retouch {}/coda {}/photos/0.png --remove 1,1": ["out.png"],
    "sepclr embed {}/sepclr {}/cohort.csv": ["out.xlsx", "out.repairs.xlsx"],
    "sepclr subtypes {}/sepclr {}/cohort.csv --k 2": ["out.csv", "out.markers.csv"],
    "sepclr counterfactual {}/sepclr {}/cohort.csv": ["out/removed.csv"],
    "sta annotate {}/sta {}/videos": ["out.csv", "out.bouts.csv", "out.boris"],
    "sta overlay {}/sta {}/videos/=1+1.mp4": ["out.mp4"],
    "sta traverse {}/sta": ["out.gif"],
    "sta compare {}/sta {}/videos --groups {}/groups.csv": ["out/usage.csv"],
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home") / "jane-doe"
    for name in ("psa", "coda", "sepclr", "sta", "vit"):
        shutil.copytree(FIXTURES / name, folder / name)
    (folder / "photos").mkdir()
    with np.load(FIXTURES / "inputs.npz") as arrays:
        for number, image in enumerate(arrays["images"][:3]):
            Image.fromarray(image).save(folder / f"photos/{number}.png")
        table = pd.DataFrame(arrays["table"]).add_prefix("f").assign(group=["control", "case"] * 12)
        table.loc[3, "f0"] = np.nan
        table.assign(id=[f"={n}+1" for n in range(24)]).to_csv(folder / "cohort.csv", index=False)
        for name, clips in (("=1+1", arrays["clips"][:6]), ("b", arrays["clips"][6:])):
            frames = [Image.fromarray(frame) for clip in clips for frame in clip]
            write_animation(folder / f"videos/{name}.mp4", frames, 10)
    (folder / "groups.csv").write_text("video,group\n=1+1.mp4,a\nb.mp4,b\n")
    return folder


def command(line, home, *more):
    method, *words = line.replace("{}", str(home)).split()
    return importlib.import_module(f"unbraid.{method}.cli").main([*words, *map(str, more)])


def assert_no_folder_is_named(folder, home):
    for file in (f for f in folder.rglob("*") if f.is_file()):
        assert str(home.parent).encode() not in file.read_bytes(), file


@pytest.mark.usefixtures("second_device")
@pytest.mark.parametrize(
    ("line", "files"), VERBS.items(), ids=[line.split(" {")[0] for line in VERBS]
)
def test_a_verb_replaces_only_its_own_unchanged_files(home, tmp_path, capsys, line, files):
    out = ("--out", tmp_path / files[0].partition("/")[0])
    assert command(line, home, *out) == command(line, home, *out) == 0
    assert_no_folder_is_named(tmp_path, home)
    for file in (tmp_path / name for name in files):
        ours = file.read_bytes()
        file.write_bytes(ours + b" ")
        assert command(line, home, *out) == 2
        assert f"{file} would be replaced" in capsys.readouterr().err
        assert file.read_bytes() == ours + b" "
        file.write_bytes(ours)
    file.write_bytes(b"mine")
    assert command(line, home, *out, "--overwrite") == 0
    assert file.read_bytes() != b"mine"


@pytest.mark.usefixtures("second_device")
@pytest.mark.parametrize(
    "line",
    [
        "sepclr train {}/cohort.csv",
        "sta train {}/videos --image-size 8 --latent 3 --width 4 --recipe vae",
    ],
    ids=["sepclr", "sta"],
)
def test_a_runs_results_are_kept_too_and_its_lists_hold_no_formula(home, tmp_path, capsys, line):
    assert command(line, home, "--out", tmp_path, "--steps", 1) == 0
    assert str(home) not in (tmp_path / "report.html").read_text()
    for name in ("inputs.csv", "split.csv"):
        assert not pd.read_csv(tmp_path / name).iloc[:, 0].str.startswith("=").any()
        assert next(iter(read_rows(tmp_path / name)[0].values())).startswith("=")
    (tmp_path / "metrics.json").write_text("mine")
    assert command(line, home, "--out", tmp_path, "--steps", 2) == 2
    assert "metrics.json would be replaced" in capsys.readouterr().err
    assert json.loads((tmp_path / "config.json").read_text())["settings"]["steps"] == 1
    assert command(line, home, "--out", tmp_path, "--steps", 2, "--overwrite") == 0


@pytest.mark.parametrize(
    "line",
    [
        "sepclr embed {home}/sepclr {}/cohort.csv --out {}/cohort.csv",
        "sepclr embed {home}/sepclr {}/cohort.csv --phenotypes {}/ages.csv --out {}/ages.csv",
        "sepclr subtypes {home}/sepclr {}/a.markers.csv --k 2 --out {}/a.csv",
        "sta compare {home}/sta {}/videos --groups {}/usage.csv --out {}",
        "psa edit {home}/psa {}/photos/0.png --out {}/photos/0.png",
    ],
    ids=["data", "phenotypes", "side file", "in a folder", "photo"],
)
def test_not_even_overwrite_replaces_an_input(home, tmp_path, capsys, line):
    for name in ("photos", "videos"):
        shutil.copytree(home / name, tmp_path / name)
    for name in ("cohort.csv", "a.markers.csv"):
        shutil.copy(home / "cohort.csv", tmp_path / name)
    shutil.copy(home / "groups.csv", tmp_path / "usage.csv")
    pd.read_csv(home / "cohort.csv")[["id"]].assign(age=30).to_csv(
        tmp_path / "ages.csv", index=False
    )
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    assert command(line.replace("{home}", str(home)), tmp_path, "--overwrite") == 2
    assert "is the input itself" in capsys.readouterr().err
    assert {file: file.read_bytes() for file in before} == before


def test_overwrite_spares_a_table_of_phenotypes_in_python_too(home, tmp_path):
    ages = tmp_path / "ages.csv"
    pd.read_csv(home / "cohort.csv")[["id"]].assign(age=30).to_csv(ages, index=False)
    model = sepclr.load(home / "sepclr")
    with pytest.raises(InputError, match="is the input itself"):
        model.embed(home / "cohort.csv", ages, phenotypes=str(ages), id="id", overwrite=True)
    assert list(pd.read_csv(ages)) == ["id", "age"]


def test_the_results_of_an_earlier_format_are_set_aside(tmp_path):
    run = shutil.copytree(FIXTURES / "psa", tmp_path / "run")
    (run / "report.html").write_text("mine")
    psa.train(np.load(FIXTURES / "inputs.npz")["images"], run, steps=5)
    assert [file.read_text() for file in run.glob("earlier-*/*")] == ["mine"]


@pytest.mark.parametrize("name", ["checkpoints", "log.jsonl", "eval"])
def test_nothing_is_written_through_a_link_in_a_run(home, tmp_path, name):
    run = shutil.copytree(FIXTURES / "psa", tmp_path / "run")
    (run / "eval").mkdir()
    (run / name).symlink_to((run / name).rename(tmp_path / name))
    with pytest.raises(InputError, match=f"{name} leads out"):
        psa.train(np.load(FIXTURES / "inputs.npz")["images"], run, steps=5)
    if name == "eval":
        assert command(f"psa eval {run} {{}}/photos", home) == 2
        assert not list((tmp_path / name).iterdir())


@pytest.mark.parametrize(
    "line",
    ["sepclr train --preset cohort --help", "sepclr train {}/cohort.csv --steps 1 --probe f2"],
)
def test_a_pipe_in_cp1252_gets_its_output(home, tmp_path, monkeypatch, line):
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert command(line, home, "--out", tmp_path) == 0
    sys.stdout.flush()
    assert b"\\u03b" in sys.stdout.buffer.getvalue()


def test_keypoints_say_the_rate_that_their_seconds_rest_on(tmp_path, capsys):
    line = "sta annotate {}/sta-behaviour {}/keypoints.csv"
    assert command(line, FIXTURES, "--out", tmp_path / "a.csv") == 0
    assert "taken to be 10 a second" in capsys.readouterr().err
    for name in ("a.csv", "a.bouts.csv"):
        assert set(pd.read_csv(tmp_path / name)["assumed_frame_rate"]) == {10}
    assert "assumed 10 frames" in (tmp_path / "a.boris").read_text()
    assert command(line, FIXTURES, "--out", tmp_path / "a.csv", "--frame-rate", 20) == 0
    table = pd.read_csv(tmp_path / "a.csv")
    assert "assumed_frame_rate" not in table
    assert table["seconds"].max() == pytest.approx(5.8)
