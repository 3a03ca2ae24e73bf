"""BORIS's project and exports, laid out as its own code writes them."""

import csv
import gzip
import json

import numpy as np
import pytest

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import Clock
from unbraid.sta.data.boris import LabelledBout, write_project
from unbraid.sta.data.labels import read_labels

CLOCKS = {"a.csv": Clock(10, 30), "b.csv": Clock(20, 30)}
FILES = ["D:/videos/a.mp4", "D:/videos/b.mp4"]
# Two files play in a row. One bout spans both, and two with other modifiers overlap.
SCORED = [
    (1, 3, "groom", "face"),
    (2, 5, "groom", "flank"),
    (8, 14, "walk", ""),
    (20, 25, "rest", ""),
]
WANTED = [
    ["a.csv", 1, 3, "groom"],
    ["a.csv", 2, 5, "groom"],
    ["a.csv", 8, 10, "walk"],
    ["b.csv", 0, 4, "walk"],
    ["b.csv", 10, 15, "rest"],
]


def events(offset):
    """Time, behaviour, modifier and status, in order, with one point event."""
    rows = [(6 + offset, "jump", "", "POINT")]
    for start, end, *kind in SCORED:
        rows += [(start + offset, *kind, "START"), (end + offset, *kind, "STOP")]
    return sorted(rows)


def project(offset=0.0, **changes):
    kinds = {"groom": "State event", "walk": "State event", "rest": "State event with coding map"}
    kinds["jump"] = "Point event"
    observation = {
        "type": "MEDIA",
        "file": {"1": FILES, "2": ["side.mp4"]},
        "time offset": offset,
        "media_info": {
            "length": dict(zip(FILES, (10, 20), strict=True)),
            "fps": dict.fromkeys(FILES, 30),
        },
        "events": [[time, "", code, modifier, "", 0] for time, code, modifier, _ in events(offset)],
    }
    return {
        "behaviors_conf": {code: {"code": code, "type": kind} for code, kind in kinds.items()},
        "observations": {"day 1": observation | changes},
    }


def export(form, offset):
    def file_at(time):
        return FILES[0] if time - offset < 10 else FILES[1]

    if form == "version 7":
        above = [["Observation id", "day 1"], [], ["Media file(s)"], []]
        above += [*(["Player #1", file] for file in FILES), [], ["Time offset (s)", offset], []]
        header = "Time,Media file path,Total length,FPS,Subject,Behavior,Modifier 1,Comment,Status"
        rows = [[t, file_at(t), 30, 30, "", code, m, "", s] for t, code, m, s in events(offset)]
        return [row + [""] * (9 - len(row)) for row in [*above, header.split(","), *rows]]
    header = "Observation id,Source,Time offset (s),Media duration (s),FPS,Subject,Behavior"
    source = f"player #1:{';'.join(FILES)}|player #2:side.mp4"
    head = ["day 1", source, offset, "10.000;20.000|30.000", "30.000;30.000|25.000", ""]
    if form == "tabular":
        header += ",Modifier #1,Behavior type,Time,Media file name"
        rows = [[*head, code, m, s, t, file_at(t)] for t, code, m, s in events(offset)]
    else:
        header += ",Modifier #1,Behavior type,Start (s),Stop (s),Media file name"
        rows = [[*head, c, m, "STATE", a + offset, b + offset, file_at(a)] for a, b, c, m in SCORED]
        rows.append([*head, "jump", "", "POINT", 6 + offset, 6 + offset, FILES[0]])
    return [header.split(","), *rows]


def bouts(path, clocks=CLOCKS):
    return read_labels(path, clocks).table[["video", "start", "end", "label"]].to_numpy().tolist()


@pytest.mark.parametrize("offset", [0.0, 4.0, -2.5])
@pytest.mark.parametrize("form", ["project", "gzip", "tabular", "aggregated", "version 7"])
def test_events_are_put_at_their_times_in_their_own_files(tmp_path, form, offset):
    path = tmp_path / {"project": "a.boris", "gzip": "a.boris.gz"}.get(form, "events.csv")
    with (gzip.open if form == "gzip" else open)(path, "wt", newline="") as file:
        if form in {"project", "gzip"}:
            json.dump(project(offset), file)
        else:
            csv.writer(file).writerows(export(form, offset))
    with pytest.warns(InputWarning, match=r"point events .* \(jump\) have no duration"):
        assert bouts(path) == WANTED


@pytest.mark.filterwarnings("ignore:.*point events")
def test_only_the_second_file_is_among_the_recordings(tmp_path):
    (tmp_path / "a.boris").write_text(json.dumps(project(4.0)))
    assert bouts(tmp_path / "a.boris", {"b.csv": CLOCKS["b.csv"]}) == WANTED[3:]
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file).writerows(export("version 7", 0))
    with pytest.raises(InputError, match=r"does not say how long .*a\.mp4 is"):
        bouts(tmp_path / "a.csv", {"b.csv": CLOCKS["b.csv"]})


@pytest.mark.filterwarnings("ignore:.*point events")
def test_labels_stay_with_their_frames_under_a_corrected_rate(tmp_path):
    (tmp_path / "a.boris").write_text(json.dumps(project()))
    with pytest.warns(InputWarning, match="at 30 frames a second, and it is read at 60"):
        found = bouts(tmp_path / "a.boris", {"a.csv": Clock(5, 60), "b.csv": Clock(10, 60)})
    assert found == [[video, start / 2, end / 2, label] for video, start, end, label in WANTED]


def test_a_start_that_was_never_stopped_is_named(tmp_path):
    scored = [[time, "", "walk", "", ""] for time in (1, 2, 5)]
    (tmp_path / "a.boris").write_text(json.dumps(project(events=scored)))
    with pytest.warns(InputWarning, match="without a partner.*walk at 5 s"):
        assert bouts(tmp_path / "a.boris") == [["a.csv", 1, 2, "walk"]]


def test_a_written_project_plays_the_videos_and_reads_back(tmp_path):
    (tmp_path / "a.mp4").touch()
    written = [LabelledBout(*bout, "male", "unsure") for bout in WANTED[1:]]
    names = ["groom", "rest", "walk"]
    write_project(tmp_path / "a.boris", written, CLOCKS, names, tmp_path, tmp_path, "")
    observations = json.loads((tmp_path / "a.boris").read_text())["observations"]
    assert observations["a.csv"]["file"]["1"] == ["a.mp4"]
    assert observations["a.csv"]["events"][0] == [2, "male", "groom", "", "unsure"]
    assert observations["b.csv"]["type"] == "LIVE"
    table = read_labels(tmp_path / "a.boris", CLOCKS).table
    assert table["label"].tolist() == [bout.label for bout in written]
    np.testing.assert_allclose(table[["start", "end"]], [bout[1:3] for bout in written], atol=0.002)
