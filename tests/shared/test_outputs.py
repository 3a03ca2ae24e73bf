"""The one rule for outputs, and what kills and full disks leave behind."""

import json
import multiprocessing
import os
import resource
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from unbraid.shared import InputError
from unbraid.shared.data import write_columns, write_table
from unbraid.shared.outputs import Outputs, note_inputs, refuse_unfinished
from unbraid.shared.places import hide_folders, locations, note_places, references
from unbraid.shared.storage import atomic
from unbraid.shared.training import output_folder

NAMES = ["main.csv", "side.csv", "deep/er.txt"]


def write(folder, text, names=NAMES, overwrite=False):
    with Outputs(folder, NAMES, overwrite).check().writing() as stage:
        for name in names:
            (stage / name).parent.mkdir(exist_ok=True)
            (stage / name).write_text(text)


def contents(folder):
    return {name: (folder / name).read_text() for name in NAMES if (folder / name).exists()}


def in_a_fork(work):
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    process.join()
    return process.exitcode


def test_a_rerun_replaces_the_set_and_drops_what_is_stale(tmp_path):
    write(tmp_path, "one")
    write(tmp_path, "two", NAMES[:1])
    assert contents(tmp_path) == {"main.csv": "two"}
    assert not (tmp_path / "deep").exists()


@pytest.mark.parametrize("name", NAMES)
def test_an_edit_that_keeps_the_size_and_the_time_is_noticed(tmp_path, name):
    write(tmp_path, "one")
    status = (tmp_path / name).stat()
    (tmp_path / name).write_text("eno")
    os.utime(tmp_path / name, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(InputError, match=f"{name} would be replaced"):
        Outputs(tmp_path, NAMES[:1]).check()
    write(tmp_path, "two", overwrite=True)
    assert set(contents(tmp_path).values()) == {"two"}


def test_an_edit_during_the_work_is_kept(tmp_path):
    write(tmp_path, "one")

    def work():
        with Outputs(tmp_path, NAMES).writing_file() as path:
            path.write_text("two")
            (tmp_path / "side.csv").write_text("mine")

    with pytest.raises(InputError, match=r"side\.csv would be replaced"):
        work()
    assert [*contents(tmp_path).values()] == ["one", "mine", "one"]


@pytest.mark.parametrize("moves", range(1, 8))
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_no_signal_mixes_two_sets(tmp_path, moves, number):
    write(tmp_path, "one")

    def work():
        replace, done = Path.replace, []

        def counting(source, target):
            done.append(replace(source, target))
            if len(done) == moves:
                os.kill(os.getpid(), number)

        Path.replace = counting
        write(tmp_path, "two")

    assert in_a_fork(work) == -number
    left = contents(tmp_path)
    assert len(set(left.values())) <= 1
    assert "main.csv" not in left or len(left) == 3
    if number == signal.SIGTERM:
        assert left == dict.fromkeys(NAMES, "one")
        assert not list(tmp_path.rglob("*partial*"))
    else:
        with pytest.raises(InputError, match="was killed"):
            refuse_unfinished(tmp_path, "main.csv")
    write(tmp_path, "three")
    refuse_unfinished(tmp_path, "main.csv")
    assert contents(tmp_path) == dict.fromkeys(NAMES, "three")


def test_sigterm_leaves_no_half_file(tmp_path):
    def work():
        with atomic(tmp_path / "file") as scratch:
            scratch.write_text("half")
            os.kill(os.getpid(), signal.SIGTERM)

    assert in_a_fork(work) == -signal.SIGTERM
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_named_by_the_place_that_was_asked_for(tmp_path):
    write(tmp_path, "one")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, usual[1]))
        with pytest.raises(OSError, match="too large") as raised:
            write(tmp_path, "two" * 1000)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert raised.value.filename == str(tmp_path)
    assert contents(tmp_path) == dict.fromkeys(NAMES, "one")


@pytest.mark.parametrize("name", ["link/secret", "../private/secret", "{}/private/secret"])
@pytest.mark.parametrize("earlier_format", [False, True])
def test_a_manifest_cannot_name_a_file_outside(tmp_path, name, earlier_format):
    (tmp_path / "private").mkdir()
    (secret := tmp_path / "private/secret").write_text("one")
    write(out := output_folder(tmp_path / "out", "kind").folder, "one")
    (out / "link").symlink_to(secret.parent)
    (manifest,) = out.glob(".unbraid/*.json")
    forged = {name.format(tmp_path): json.loads(manifest.read_text())["main.csv"]}
    if earlier_format:
        (out / ".unbraid-files.json").write_text(json.dumps([*forged]))
    else:
        manifest.write_text(json.dumps(forged))
    with pytest.raises(InputError, match="leads out"):
        output_folder(out, "kind", True, NAMES)
    assert secret.read_text() == "one"


@pytest.mark.parametrize("name", ["deep", ".unbraid", "main.csv", ".unbraid-output"])
def test_nothing_is_written_through_a_link(tmp_path, name):
    (private := tmp_path / "private").mkdir()
    (private / "file").write_text("mine")
    (out := tmp_path / "out").mkdir()
    (out / name).symlink_to(private if name in {"deep", ".unbraid"} else private / "file")
    with pytest.raises(InputError, match=name):
        write(output_folder(out, "kind").folder, "one")
    assert [(file.name, file.read_text()) for file in private.iterdir()] == [("file", "mine")]


def test_folders_are_hidden_and_other_text_is_not(tmp_path):
    (folder := tmp_path / "Jane Doe" / "my photos").mkdir(parents=True)
    text = f"From {folder}/a.jpg and {folder}, 3/4 in mg/dL; C:\\Users\\jo\\b.csv, ../../jo/c.csv."
    note_inputs([folder / "a.jpg"])
    note_places(["C:\\Users\\jo\\b.csv", "../../jo/c.csv", "/a/b", "trip/b.png"])
    assert hide_folders(text) == "From a.jpg and my photos, 3/4 in mg/dL; b.csv, c.csv."
    kept = "trip/b.png, lab/model, https://host.example/a/b, a / b, cells/µl, (a)/b/c"
    assert hide_folders(kept) == kept


def test_a_reference_shows_no_whole_path_and_is_found_again(tmp_path):
    far = Path(__file__).resolve().parent
    for place in (far, tmp_path):
        given = references(place, tmp_path / "out")
        assert str(place) not in json.dumps(given)
        assert set(locations(given, tmp_path / "out")) == {place.resolve()}


def test_the_hashes_in_a_shared_folder_lock_nobody_out(tmp_path):
    (folder := tmp_path / "lab").mkdir()
    folder.chmod(0o1777)
    with Outputs.file(folder / "mine.csv", [".csv"]).writing_file() as path:
        path.write_text("a")
    assert (folder / ".unbraid").stat().st_mode == folder.stat().st_mode


@pytest.mark.filterwarnings("ignore:A spreadsheet would take")
@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx", "parquet"])
def test_blocks_of_columns_are_written_as_their_rows_are(tmp_path, suffix):
    names, values = ['=a "b",\tc', "é\n"], np.array([[0.5, np.nan], [1e-7, -3.0], [np.inf, 2.0]])
    rows = [
        [name, k, value if np.isfinite(value) else None]
        for name in names
        for row in values.tolist()
        for k, value in enumerate(row)
    ]
    paths, header = [tmp_path / f"{n}.{suffix}" for n in "ab"], ["@name", "k", "value"]
    write_table(paths[0], header, rows)
    write_columns(paths[1], header, ([name, np.arange(2), values] for name in names))
    read = {"xlsx": pd.read_excel, "parquet": pd.read_parquet}.get(suffix)
    if read is None:
        assert paths[0].read_bytes() == paths[1].read_bytes()
    else:
        pd.testing.assert_frame_equal(*map(read, paths))
