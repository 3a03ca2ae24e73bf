"""Whose clock counts, and what is made of its gaps."""

import av
import numpy as np
import pytest
import tifffile

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data.video import EarlierRules, VideoSettings, open_footage, open_videos


def film(path, ticks, rate):
    """A video whose frames are shown at these multiples of 1 / rate, and are that grey."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1", rate, width=16, height=16, pix_fmt="gray")
        for tick in ticks:
            frame = av.VideoFrame.from_ndarray(np.full((16, 16), tick, np.uint8), format="gray")
            frame.pts = tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def seconds(path, **settings):
    (video,) = open_footage(path, size=4, settings=VideoSettings(fps=10, **settings)).videos
    return video.times[-1]


def test_a_runs_rate_never_overrides_a_files_own_clock(tmp_path):
    video = film(tmp_path / "a.mkv", range(41), 20)
    metadata = {"axes": "TYX", "finterval": 0.05}
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((41, 8, 8), "u1"), imagej=True, metadata=metadata)
    for path in (video, tmp_path / "a.tif"):
        assert seconds(path, training_rate=40) == pytest.approx(2)
        assert seconds(path, training_rate=10, frame_rate=40) == pytest.approx(1)


def test_a_header_like_one_that_was_wrong_in_training_is_not_trusted(tmp_path):
    video = film(tmp_path / "a.mkv", range(41), 20)
    assert open_videos(video, VideoSettings(frame_rate=20)).preprocessing["wrong_clocks"] == []
    assert open_videos(video, VideoSettings(frame_rate=40)).preprocessing["wrong_clocks"] == [20]
    run = {"training_rate": 40, "wrong_clocks": (20,)}
    with pytest.raises(InputError, match=r"says that it has 20 frames.*Give --frame-rate"):
        seconds(video, **run)
    assert seconds(video, frame_rate=40, **run) == pytest.approx(1)
    assert seconds(film(tmp_path / "b.mkv", range(41), 10), **run) == pytest.approx(4)


def test_a_stored_run_still_retimes_videos(tmp_path):
    video = film(tmp_path / "a.mkv", range(41), 20)
    assert seconds(video, training_rate=40, earlier=EarlierRules(40, False, True)) == 2
    with pytest.warns(InputWarning, match="taken to be 40 a second"):
        assert seconds(video, training_rate=40, earlier=EarlierRules(40, True, True)) == 1


def test_a_jump_of_the_clock_is_unseen_and_a_dropped_frame_is_interpolated(tmp_path):
    path = film(tmp_path / "a.mkv", [*range(10), *range(12, 20), *range(60, 70)], 10)
    with pytest.warns(InputWarning, match="clock jumps|interpolated"):
        (video,) = open_footage(path, size=4, settings=VideoSettings(fps=10)).videos
    assert video.unseen_reason.tolist() == [""] * 20 + ["no frames"] * 40 + [""] * 10
    assert (255 * video.read(8, 6)[:, 0, 0, 0]).round().tolist() == [8, 9, 10, 11, 12, 13]


def test_each_stage_position_of_a_stack_is_a_video(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif", ome=True) as file:
        for grey in (10, 200):
            file.write(np.full((5, 8, 8), grey, np.uint8), metadata={"axes": "TYX"})
    videos = open_footage(tmp_path, size=4).videos
    assert [(video.name, video.length) for video in videos] == [
        ("a.ome.tif#1", 5),
        ("a.ome.tif#2", 5),
    ]
    assert [round(255 * float(video.read(0, 5).mean())) for video in videos] == [10, 200]
