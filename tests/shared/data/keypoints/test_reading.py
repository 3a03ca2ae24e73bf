"""Every form of a file gives the same points in the same frames."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from unbraid.shared import InputError, InputWarning, Limits
from unbraid.shared.data.keypoints import read_keypoints

NAMES = ["nose", "back", "tail"]
WALK = np.arange(40)[:, None, None] + np.array([[120.0, 50], [110, 52], [100, 50]])
POINTS = WALK + np.random.default_rng(0).normal(0, 0.3, WALK.shape).round(2)
KEPT = np.r_[2:10, 25:40]
GAPPED = np.where(np.isin(np.arange(40), KEPT)[:, None, None], POINTS, np.nan)


def read(path):
    return read_keypoints(path, Limits())


def plain(heading="{name}_{axis}", points=POINTS):
    columns = [
        heading.format(name=name, axis=axis, AXIS=axis.upper()) for name in NAMES for axis in "xy"
    ]
    return pd.DataFrame(points.reshape(len(points), -1), columns=columns)


def deeplabcut():
    levels = [["model"], NAMES, ["x", "y"]]
    columns = pd.MultiIndex.from_product(levels, names=["scorer", "bodyparts", "coords"])
    return pd.DataFrame(POINTS.reshape(40, -1), columns=columns)


@pytest.mark.parametrize("form", ["csv", "fixed", "table"])
def test_deeplabcuts_rows_lie_at_their_frame_index(tmp_path, form):
    table = deeplabcut().iloc[KEPT[::-1]]
    path = tmp_path / ("a.csv" if form == "csv" else "a.h5")
    table.to_csv(path) if form == "csv" else table.to_hdf(path, key="poses", format=form)
    np.testing.assert_allclose(read(path)[0].points[0], GAPPED)


@pytest.mark.parametrize(
    ("heading", "values", "rate"),
    [
        ("frame", KEPT, None),
        ("Frame Number", KEPT, None),
        ("fnum", KEPT, None),
        ("", KEPT, None),
        ("time", (KEPT / 30).round(3), 30),
        ("Time (ms)", KEPT * 40, 25),
        ("timestamp", KEPT * 40, None),
    ],
)
def test_a_plain_tables_rows_lie_at_their_frames_or_times(tmp_path, heading, values, rate):
    plain().iloc[KEPT].set_index(pd.Index(values, name=heading)).to_csv(tmp_path / "a.csv")
    (found,) = read(tmp_path / "a.csv")
    np.testing.assert_allclose(found.points[0], GAPPED)
    assert found.frame_rate == rate


@pytest.mark.parametrize(
    "heading", ["{name}.{axis}", "{name} {AXIS} (px)", "{name}{AXIS}", "{axis}_{name}"]
)
def test_points_are_found_under_other_headings(tmp_path, heading):
    plain(heading).to_csv(tmp_path / "a.tsv", sep="\t", index=False)
    (found,) = read(tmp_path / "a.tsv")
    assert list(found.names) == NAMES
    np.testing.assert_allclose(found.points[0], POINTS)


def test_a_row_for_each_point(tmp_path):
    rows = [(t, name, *POINTS[t, p], 0.5) for t in KEPT for p, name in enumerate(NAMES)]
    table = pd.DataFrame(rows, columns=["frame", "keypoint", "x", "y", "confidence"])
    table.to_csv(tmp_path / "a.csv", index=False)
    (found,) = read(tmp_path / "a.csv")
    np.testing.assert_allclose(found.points[0], GAPPED)
    assert (found.likelihood[0, KEPT] == 0.5).all()


@pytest.mark.parametrize(
    ("ending", "full"), [("_conf", 1), ("_p", 1), (".likelihood", 1), ("_score", 100)]
)
def test_confidence_columns_are_read(tmp_path, ending, full):
    confidence = np.random.default_rng(0).integers(101, size=40) / 100
    table = plain().assign(**{f"nose{ending}": full * confidence})
    table.to_csv(tmp_path / "a.csv", index=False)
    likelihood = read(tmp_path / "a.csv")[0].likelihood[0]
    np.testing.assert_allclose(likelihood, np.column_stack([confidence, np.ones((40, 2))]))


@pytest.mark.parametrize("placeholder", [0, -1, -999])
def test_a_placeholder_is_missing_but_a_centred_point_is_not(tmp_path, placeholder):
    points = POINTS.copy()
    points[5:9, 0] = points[20:30] = placeholder
    plain(points=points).to_csv(tmp_path / "a.csv", index=False)
    wanted = np.where(points == placeholder, np.nan, POINTS)
    np.testing.assert_allclose(read(tmp_path / "a.csv")[0].points[0], wanted)
    centred = POINTS - POINTS[:, 1:2]
    plain(points=centred).to_csv(tmp_path / "b.csv", index=False)
    np.testing.assert_allclose(read(tmp_path / "b.csv")[0].points[0], centred)


def test_columns_that_are_not_understood_are_named(tmp_path):
    plain().assign(speed=1, paw_x=2, nose_error=3).to_csv(tmp_path / "a.csv", index=False)
    with pytest.warns(InputWarning, match=r"column\(s\) speed, paw_x are no keypoints"):
        read(tmp_path / "a.csv")


def test_two_recordings_in_one_table_are_kept_apart_or_refused(tmp_path):
    both = pd.concat([plain().assign(video="a.mp4"), plain()[:30].assign(video="b.mp4")])
    both.rename_axis("frame").to_csv(tmp_path / "a.csv")
    found = read(tmp_path / "a.csv")
    assert [(one.video, one.points.shape[1]) for one in found] == [("a.mp4", 40), ("b.mp4", 30)]
    pd.concat([deeplabcut()] * 2).to_csv(tmp_path / "b.csv")
    with pytest.raises(InputError, match="joins several recordings"):
        read(tmp_path / "b.csv")


def test_every_video_of_a_slp_is_read(tmp_path):
    import sleap_io

    skeleton = sleap_io.Skeleton([*NAMES])
    paths = ["D:/day1/m.mp4", "D:/day2/m.mp4", "D:/day2/empty.mp4"]
    videos = [sleap_io.Video(path, open_backend=False) for path in paths]
    frames = [
        sleap_io.LabeledFrame(video, t, [sleap_io.Instance.from_numpy(POINTS[t] + n, skeleton)])
        for n, video in enumerate(videos[:2])
        for t in range(40 - 10 * n)
    ]
    sleap_io.Labels(frames, videos=videos, skeletons=[skeleton]).save(str(tmp_path / "a.slp"))
    with pytest.warns(InputWarning, match="no poses for its video day2/empty.mp4"):
        first, second = read(tmp_path / "a.slp")
    assert (first.video, second.video) == ("day1/m.mp4", "day2/m.mp4")
    np.testing.assert_allclose(first.points[0], POINTS, atol=1e-4)
    np.testing.assert_allclose(second.points[0], POINTS[:30] + 1, atol=1e-4)


def test_nwb_has_its_own_times_and_animals(tmp_path):
    import ndx_pose
    import pynwb

    file = pynwb.NWBFile("", "a", datetime(2026, 1, 1, tzinfo=UTC))
    with pynwb.NWBHDF5IO(tmp_path / "empty.nwb", "w") as writer:
        writer.write(pynwb.NWBFile("", "b", datetime(2026, 1, 1, tzinfo=UTC)))
    module = file.create_processing_module("behavior", "")
    for animal, frames in (("female", KEPT), ("male", np.arange(40))):
        series = [
            ndx_pose.PoseEstimationSeries(
                name=name,
                data=POINTS[frames, number],
                timestamps=frames / 25,
                confidence=np.full(len(frames), 0.7),
                reference_frame="",
            )
            for number, name in enumerate(NAMES)
        ]
        module.add(ndx_pose.PoseEstimation(name=animal, pose_estimation_series=series))
    with pynwb.NWBHDF5IO(tmp_path / "a.nwb", "w") as writer:
        writer.write(file)
    (found,) = read(tmp_path / "a.nwb")
    points = dict(zip(found.animals, found.points, strict=True))
    order = [found.names.index(name) for name in NAMES]
    np.testing.assert_allclose(points["female"][:, order], GAPPED)
    np.testing.assert_allclose(points["male"][:, order], POINTS)
    assert (found.frame_rate, found.likelihood.min()) == (25, 0.7)
    with pytest.raises(InputError, match="holds no poses"):
        read(tmp_path / "empty.nwb")
