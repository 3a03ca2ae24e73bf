"""Files as labs and tools save them read as their clean twins do, or say why not."""

import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import (
    open_footage,
    read_rows,
    read_table,
    read_video,
    write_table,
)
from unbraid.shared.data.video import VideoSettings


@pytest.fixture(scope="module")
def more(inputs):
    return inputs / "more"


def reading(function, *arguments, says="", **options):
    """The result, which must come with a warning that `says` so, or else with none."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = function(*arguments, **options)
    said = " ".join(str(w.message) for w in caught if issubclass(w.category, InputWarning))
    assert says in said if says else not said
    return result


def close(image, twin):
    return image.shape == twin.shape and (image - twin).abs().mean() <= 3 / 255


@pytest.mark.parametrize(
    ("name", "twin", "says"),
    [
        *[(n, "clean", "") for n in ("r_write_csv.csv", "r_write_table_tab.txt", "sep_line.csv")],
        *[(n, "clean", "") for n in ("r_write_table.txt", "table.csv.gz", "merged_banner.xlsx")],
        *[(n, "clean", "header rows") for n in ("survey_three_headers.csv", "two_headers.csv")],
        *[(f"{code}.csv", f"{code}_as_utf8", "") for code in ("cp1250", "cp1251", "gbk")],
        ("merged_two_rows.xlsx", "clean", "2 header rows"),
        ("participants_age_capped.tsv", "clean", "89+"),
        ("null_error_few.xlsx", "few_missing", ""),
        ("participants_na.tsv", "few_missing", ""),
        ("not_available.tsv", "many_missing", ""),
        ("last_heading_missing.xlsx", "features_only", ""),
        ("merged_values.xlsx", "paired_ages", ""),
    ],
)
def test_table(more, name, twin, says):
    table = reading(read_table, more / "tables" / name, says=says)
    clean = pd.read_csv(more / f"tables/{twin}.csv")
    pd.testing.assert_frame_equal(table[list(clean)], clean, check_dtype=False)


def test_tables_that_need_a_flag_or_a_spreadsheet(more, inputs):
    clean = read_table(more / "tables/clean.csv")
    assert read_table(more / "tables/features_in_rows.csv", transpose=True).equals(clean)
    assert list(read_table(more / "tables/fid_iid.tsv").select_dtypes("number")) == list(clean)[2:]
    assert "vìk" in read_table(more / "tables/cp1250.csv", encoding="cp1252")
    assert "Aβ42" in read_table(inputs / "cohorts/utf8_1.csv")
    with pytest.raises(InputError, match="Open the workbook"):
        read_table(more / "tables/formulas_not_cached.xlsx")
    with pytest.raises(InputError, match="not text in utf-8"):
        read_table(more / "tables/gbk.csv", encoding="utf-8")


def test_a_missing_last_heading_shifts_nothing(tmp_path):
    (tmp_path / "a.csv").write_text("age,f1\n40,1.5,7\n40,2.5,8\n")
    table = reading(read_table, tmp_path / "a.csv", says="the last column has no name")
    assert table["age"].tolist() == [40, 40]


def test_formulas_are_escaped_in_text_and_exact_elsewhere(tmp_path, monkeypatch):
    names = ["=1+1.png", "-5", "@a", "plain"]
    reading(write_table, tmp_path / "a.csv", ["id"], zip(names), says="=1+1.png")
    written = pd.read_csv(tmp_path / "a.csv", dtype=str)["id"].tolist()
    assert written == ["'=1+1.png", "-5", "'@a", "plain"]
    assert [row["id"] for row in read_rows(tmp_path / "a.csv")] == names
    for suffix in (".xlsx", ".parquet"):
        write_table(tmp_path / f"a{suffix}", ["id"], zip(names))
        assert read_table(tmp_path / f"a{suffix}")["id"].tolist() == names
    monkeypatch.setattr("unbraid.shared.data.tables._writing._LAST_ROW", 4)
    with pytest.raises(InputError, match="a sheet holds"):
        write_table(tmp_path / "b.xlsx", ["id"], zip(names))
    assert not list(tmp_path.glob("*b.xlsx"))


def frames(path, **options):
    footage = open_footage(path, size=24, settings=VideoSettings(fps=10, **options))
    return [recording.read(0, recording.length) for recording in footage.videos]


@pytest.mark.parametrize(
    "name",
    [
        *("pi.h264", "interlaced.MTS", "wide_pixels.mp4", "timecode.mp4", "joined.mts"),
        *("size_changes.mts", "starts_between_keyframes.mts", "grey10.mkv", "grey16.mkv"),
        *("grey12_frames", "header_says_600.avi", "webcam.wmv", "stack.tif", "named_by_seconds"),
    ],
)
def test_video(more, name):
    (video,), (twin,) = frames(more / "videos" / name), frames(more / "videos/clean.mp4")
    assert close(video, twin)


def test_a_wrong_header_and_a_jumping_clock(more):
    (twin,) = frames(more / "videos/clean.mp4")
    for name in ("header_says_60.avi", "clock_jumps.mkv"):
        assert close(frames(more / "videos" / name, frame_rate=10)[0], twin)
    reading(frames, more / "videos/clock_jumps.mkv", says="by 120.1 s at 0.9 s")


@pytest.mark.parametrize(
    ("name", "twin", "says"),
    [("mixed_folder", "plain_folder", ""), ("stacks", "plain_folder", "")]
    + [
        (name, "channel_folders", "2 videos") for name in ("channel_then_time", "time_then_channel")
    ],
)
def test_folder_of_videos(more, name, twin, says):
    videos, twins = (
        reading(frames, more / "videos" / name, says=says),
        frames(more / "videos" / twin),
    )
    assert all(close(*pair) for pair in zip(videos, twins, strict=True))


def test_times_of_day_in_names_are_no_channels(tmp_path):
    for minute in range(3):
        for second in range(4):
            Image.new("L", (8, 8), minute).save(tmp_path / f"cam_12-{minute:02}-{second:02}.png")
    assert [len(video) for video in frames(tmp_path)] == [12]


def write_video(path, pictures, times, codec="ffv1", layout="gray"):
    import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, width=16, height=16, pix_fmt=layout)
        for picture, time in zip(pictures, times, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, format=layout)
            frame.pts = time
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def test_a_dropped_frame_is_the_one_that_was_on_screen(tmp_path):
    times = [0, 1, 2, 12, 13]
    write_video(tmp_path / "a.mkv", [np.full((16, 16), 10 * t, np.uint8) for t in times], times)
    shown = [
        round(25.5 * float(frame.mean())) for _, frame in read_video(tmp_path / "a.mkv", fps=10)
    ]
    assert shown == [0, 1, *[2] * 10, 12, 13]


def test_twelve_bits_in_a_video_of_sixteen(tmp_path):
    pictures = [np.full((16, 16), value, np.uint16) for value in (1000, 4095)]
    write_video(tmp_path / "a.mkv", pictures, [0, 1], layout="gray16le")
    levels = [float(frame.mean()) for _, frame in read_video(tmp_path / "a.mkv", fps=10)]
    assert levels == pytest.approx([1000 / 4095, 1], abs=0.004)
