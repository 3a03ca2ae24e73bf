"""Every form of a table of labels gives each frame the same label, or is refused for a reason."""

import warnings

import numpy as np
import pandas as pd
import pytest

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import Clock
from unbraid.sta.data.labels import read_labels

CLOCKS = {"m1.csv": Clock(100, 10), "m2.csv": Clock(100, 10)}
BOUTS = [(0, 12.5, "walk"), (12.5, 40, "rest"), (60, 75.2, "walk"), (75.2, 100, "groom")]
FRAMES = np.full(1000, "", object)
for _start, _end, _label in BOUTS:
    FRAMES[round(10 * _start) : round(10 * _end)] = _label


def frames_of(path, video="m1.csv", clocks=CLOCKS):
    labels = read_labels(path, clocks)
    count = round(clocks[video].seconds * clocks[video].frame_rate)
    codes = labels.codes(labels.of_animal(video, 0), count, clocks[video].frame_rate)
    return np.array([*labels.names, ""])[codes].tolist()


def saved(folder, header, rows, name="labels.csv"):
    pd.DataFrame(rows, columns=header.split(",")).to_csv(folder / name, index=False)
    return folder / name


def clock_time(seconds):
    return f"{int(seconds // 60)}:{seconds % 60:04.1f}"


@pytest.mark.parametrize(
    ("headings", "times"),
    [
        ("Start Time,End Time", lambda a, b: (a, b)),
        ("onset_s,offset_s", lambda a, b: (a, b)),
        ("Begin Time - ss.msec,End Time - ss.msec", lambda a, b: (a, b)),
        ("tStart,tStop", lambda a, b: (a, b)),
        ("from,to", lambda a, b: (clock_time(a), clock_time(b))),
        ("start,end", lambda a, b: (f"00:0{clock_time(a)}", f"00:0{clock_time(b)}")),
        ("start,duration", lambda a, b: (a, b - a)),
        ("time,duration (s)", lambda a, b: (a, b - a)),
        ("start (ms),end (ms)", lambda a, b: (1000 * a, 1000 * b)),
        ("start_min,end_min", lambda a, b: (a / 60, b / 60)),
        ("START FRAME,END FRAME", lambda a, b: (round(10 * a), round(10 * b))),
        ("frame_start,frame_stop", lambda a, b: (round(10 * a), round(10 * b) - 1)),
        ("first_frame,last_frame", lambda a, b: (round(10 * a), round(10 * b) - 1)),
        ("start_frame,duration", lambda a, b: (round(10 * a), round(10 * (b - a)))),
        ("start_frame,end_frame,start,end", lambda a, b: (round(10 * a), round(10 * b), a, b)),
    ],
)
def test_bouts_under_other_headings_and_in_other_units(tmp_path, headings, times):
    rows = [("m1.mp4", *times(start, end), label) for start, end, label in BOUTS]
    assert frames_of(saved(tmp_path, f"Video Name,{headings},Behavior", rows)) == [*FRAMES]


@pytest.mark.parametrize("form", ["frame", "seconds", "labelled only", "no times", "changes"])
def test_a_row_for_each_moment(tmp_path, form):
    table = pd.DataFrame({"video": "m1", "frame": range(1000), "label": FRAMES})
    if form == "seconds":
        table["seconds"] = table.pop("frame") / 10
    elif form == "labelled only":
        table = table[FRAMES != ""]
    elif form == "no times":
        del table["frame"]
    elif form == "changes":
        table = table[table["label"] != table["label"].shift()]
        table.loc[1000] = ["m1", 1000, ""]
    table.to_csv(tmp_path / "labels.csv", index=False)
    assert frames_of(tmp_path / "labels.csv") == [*FRAMES]


def test_a_folder_with_a_column_of_ticks_for_each_behaviour(tmp_path):
    ticks = pd.DataFrame({name: 1 * (name == FRAMES) for name in ("walk", "rest", "groom")})
    ticks.to_csv(tmp_path / "m1_labels.csv")
    ticks[100:] = -1
    ticks.to_csv(tmp_path / "m2_labels.csv")
    assert frames_of(tmp_path) == [*FRAMES]
    assert frames_of(tmp_path, "m2.csv") == [*FRAMES[:100], *[""] * 900]
    assert read_labels(tmp_path, CLOCKS).throughout == {"m1.csv"}


def test_starts_and_stops_as_the_observer_exports_them(tmp_path):
    rows = [
        ("m1", time, end - start, label, f"State {mark}")
        for start, end, label in BOUTS
        for time, mark in ((start, "start"), (end, "stop"))
    ]
    path = saved(tmp_path, "video,Time_Relative_sf,Duration_sf,Behavior,Event_Type", rows)
    assert frames_of(path) == [*FRAMES]


def test_one_label_for_each_video(tmp_path):
    assert frames_of(saved(tmp_path, "video,label", [("m1", 1), ("m2", 2)])) == ["1"] * 1000


@pytest.mark.parametrize(
    ("header", "rows", "cause"),
    [
        ("von,bis", [(0, 5), (5, 9)], r"no times that are understood.*'von', 'bis'"),
        ("start,bis", [(0, 5), (5, 9)], "needs a column `end`"),
        ("start,end", [(10, 5), (50, 9)], "head it `duration`"),
        ("start,end", [(0, 50_000), (50_000, 90_000)], r"ends after 100 s.*`start_ms`"),
        ("start,end", [(0.5, 90), (90, 180)], r"ends after 100 s.*--frame-rate"),
        ("start,end", [(0, 0), (5, 5)], "only point events"),
        ("start,end", [("early", "late"), ("a", "b")], "must hold seconds"),
    ],
)
def test_times_that_cannot_be_right_are_refused(tmp_path, header, rows, cause):
    rows = [("m1", *row, label) for row, label in zip(rows, "ab", strict=True)]
    with pytest.raises(InputError, match=cause):
        read_labels(saved(tmp_path, f"video,{header},label", rows), CLOCKS)


def test_unknown_columns_and_overlaps_are_named_whatever_the_order_of_the_rows(tmp_path):
    rows = [("m1", 0, 50, "walk", 1, ""), ("m1", 10, 20, "sniff", 2, "sure")]
    for ordered in (rows, rows[::-1]):
        with pytest.warns(InputWarning) as said:
            frames = frames_of(saved(tmp_path, "video,start,end,label,delay,comment", ordered))
        assert frames[:500] == ["walk"] * 100 + ["sniff"] * 100 + ["walk"] * 300
        assert "column(s) delay of" in str(said[0].message)
        assert "two labels at once for 10.0 s" in str(said[1].message)


@pytest.mark.filterwarnings("ignore::unbraid.shared.InputWarning")
@pytest.mark.parametrize("typed", ["rear up.", "Rear_Up", "\uff52ear up"])
def test_a_label_that_was_typed_otherwise_once_is_the_same_label(tmp_path, typed):
    rows = [("m1", n, n + 1, label) for n, label in enumerate([typed, "rear up", "rear up", "a"])]
    labels = read_labels(saved(tmp_path, "video,start,end,label", rows), CLOCKS)
    assert labels.names == ["a", "rear up"]


def test_a_few_examples_are_not_taken_for_a_whole_scoring(tmp_path):
    rows = [("m1", *bout) for bout in BOUTS] + [("m2", 5, 8, "walk"), ("m2", 90, 95, "rest")]
    labels = read_labels(saved(tmp_path, "video,start,end,label", rows), CLOCKS)
    assert labels.scored_throughout("m1.csv")
    assert not labels.scored_throughout("m2.csv")


@pytest.mark.parametrize(
    ("name", "warning"),
    [
        ("start_time.csv", None),
        ("start_frame.csv", None),
        ("row_per_frame.csv", None),
        ("time_offset.boris", None),
        ("frames_as_start_end.csv", "fit as frame numbers"),
    ],
)
def test_the_sample_files_read_as_their_twin(inputs, name, warning):
    folder = inputs / "labelling/labels"
    clocks = {"m1.csv": Clock(30, 30), "m2.csv": Clock(30, 30)}
    for video in clocks:
        with pytest.warns(InputWarning, match=warning) if warning else warnings.catch_warnings():
            frames = frames_of(folder / name, video, clocks)
        assert frames == frames_of(folder / "twin.csv", video, clocks)
