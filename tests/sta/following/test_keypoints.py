"""From files of keypoints to tracks."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data.video import EarlierRules
from unbraid.sta.following import ReadingSettings, read_tracks


def follow(path, **settings):
    return read_tracks(path, ReadingSettings(view="keypoints", **settings)).tracks


NAMES = ("nose", "left", "right", "tail")


def save(kind, path, points, likelihood):
    """`points` `(animals, frames, names, 2)` as a tracker writes them."""
    animals, frames = points.shape[:2]
    if kind.startswith("dlc"):
        levels = [["model"], ["a", "b"], NAMES, ["x", "y", "likelihood"]]
        names = ["scorer", "individuals", "bodyparts", "coords"]
        values = np.concatenate([points, likelihood[..., None]], -1).swapaxes(0, 1)
        table = pd.DataFrame(
            values.reshape(frames, -1), columns=pd.MultiIndex.from_product(levels, names=names)
        )
        if kind == "dlc.csv":
            return table.to_csv(path)
        return table.to_hdf(path, key="df_with_missing", format="table")
    points = np.where(likelihood[..., None] > 0.5, points, np.nan)
    if kind == "sleap.h5":
        with h5py.File(path, "w") as file:
            file["tracks"], file["node_names"] = points.transpose(0, 3, 2, 1), np.array(NAMES, "S")
        return None
    if kind == "sleap.slp":
        import sleap_io

        video, skeleton = sleap_io.Video("a.mp4", open_backend=False), sleap_io.Skeleton([*NAMES])
        labels = sleap_io.Labels.from_numpy(
            points.swapaxes(0, 1), videos=[video], skeletons=[skeleton]
        )
        return labels.save(str(path))
    columns = [f"{name}.{axis}" for name in NAMES for axis in "xy"]
    table = pd.DataFrame(points.reshape(animals * frames, -1), columns=columns)
    table.insert(0, "frame_idx", np.tile(np.arange(frames), animals))
    table.insert(0, "track", np.repeat(["a", "b"], frames))
    return table.to_csv(path, index=False)


@pytest.mark.parametrize("kind", ["dlc.csv", "dlc.h5", "sleap.h5", "sleap.slp", "sleap.csv"])
def test_keypoints_are_aligned_whatever_is_missing(arena, tmp_path, kind):
    poses = np.stack([arena.walk([(way, 60)]) for way in ("walk", "left")])
    body = np.array([10, -4j, 4j, -10])
    places = (poses[..., 0] + 1j * poses[..., 1])[..., None] + body * np.exp(1j * poses[..., 2:3])
    points, likelihood = np.stack([places.real, places.imag], -1), np.ones(places.shape)
    points[:, 10:20, 0], likelihood[:, 10:20, 0] = 500, 0.1
    save(kind, tmp_path / kind, points, likelihood)
    reading = {"frame_rate": 20, "min_likelihood": 0.6}
    tracks = follow(tmp_path, **reading)
    for track, true, turn in zip(tracks, poses, (1, -1), strict=True):
        np.testing.assert_allclose(track.place, true[:, :2], atol=0.01)
        np.testing.assert_allclose(track.rates, [[2.2, 0, turn]] * 60, atol=0.01)
        np.testing.assert_allclose(
            track.poses(15, 1)[0], np.r_[body.real, body.imag] / 20, atol=0.01
        )
    with pytest.raises(InputError, match="lacks the point"):
        follow(tmp_path, points=("nose", "ear"), **reading)


def walker(count=600):
    """A plain table of a jittery animal that walks in a circle."""
    angle = 0.02 * np.arange(count)[:, None]
    places = 200 + 200j + np.exp(1j * angle) * (80 + np.array([10j, -4, 4, -10j]))
    points = np.stack([places.real, places.imag], -1).reshape(count, -1)
    points += np.random.default_rng(0).normal(0, 0.5, points.shape)
    table = pd.DataFrame(points, columns=[f"{name}_{axis}" for name in NAMES for axis in "xy"])
    return table.rename_axis("frame")


def lose(table, how, rows):
    table = table.copy()
    random = np.random.default_rng(1)
    if how == "no rows":
        return table.drop(index=table.index[rows])
    if how == "stray sightings":
        table[[f"{name}_conf" for name in NAMES]] = 1.0
        table.iloc[rows, 8:] = np.tile(random.random((120, 1)) < 0.03, 4).astype(float)
    elif how == "held":
        table.iloc[rows] = table.iloc[rows.start - 1].to_numpy()
    else:
        table.iloc[rows] = how
    return table


@pytest.mark.parametrize("how", [np.nan, 0.0, -1.0, "no rows", "stray sightings", "held"])
def test_a_long_loss_is_unseen_and_a_brief_one_is_bridged(tmp_path, how):
    lose(lose(walker(), np.nan, slice(100, 106)), how, slice(300, 420)).to_csv(tmp_path / "a.csv")
    (track,) = follow(tmp_path / "a.csv", frame_rate=20)
    assert len(track) == 600
    assert track.seen[:300].all()
    assert track.seen[420:].all()
    assert set(track.unseen_reason[310:410]) == {
        "tracking frozen" if how == "held" else "not found"
    }
    speed = track.rates[:, 0]
    assert speed[100:106].mean() == pytest.approx(speed[:100].mean(), rel=0.2)


def test_tracking_every_fifth_frame_leaves_nothing_unseen(tmp_path):
    walker()[::5].to_csv(tmp_path / "a.csv")
    tracks = read_tracks(tmp_path / "a.csv", ReadingSettings(view="keypoints", frame_rate=50))
    (track,) = tracks.tracks
    assert (tracks.fps, len(track), tracks.clocks["a.csv"].frame_rate) == (10, 120, 50)
    assert track.seen.all()
    assert track.rates[:, 2].mean() == pytest.approx(0.02 * 50, rel=0.02)


def test_a_slower_file_is_interpolated_to_the_runs_rate(tmp_path):
    walker().to_csv(tmp_path / "full.csv")
    walker()[::2].to_csv(tmp_path / "half.csv", index=False)
    (full,) = follow(tmp_path / "full.csv", frame_rate=20)
    (half,) = follow(tmp_path / "half.csv", frame_rate=10, fps=20)
    assert np.abs(half.place - full.place[:-1]).max() < 2
    assert half.rates[:, 0].min() > 0.5 * full.rates[:, 0].mean()


@pytest.mark.parametrize(
    ("columns", "named"),
    [
        ("acc_x acc_y acc_z gyro_x gyro_y gyro_z", "acc, gyro"),
        ("ax ay az gx gy gz", "acc, gyro"),
        ("AccelX AccelY AccelZ", "Accel"),
        ("wrist.x[m/s2] wrist.y[m/s2] ankle.x[m/s2] ankle.y[m/s2]", r"wrist\[m/s2\], ankle"),
        ("userAcceleration.x userAcceleration.y rotationRate.x rotationRate.y", "userAcceleration"),
    ],
)
def test_sensors_are_refused_by_name(tmp_path, columns, named):
    values = np.random.default_rng(0).normal(size=(50, len(columns.split())))
    pd.DataFrame(values, columns=columns.split()).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match=f"{named}.* come from sensors"):
        follow(tmp_path / "a.csv", frame_rate=20)


def test_a_sensor_beside_body_parts_is_left_out(tmp_path):
    walker().to_csv(tmp_path / "plain.csv")
    walker().assign(collar_acc_x=1.5, collar_acc_y=-2, collar_acc_z=9.8).to_csv(tmp_path / "a.csv")
    with pytest.warns(InputWarning, match="collar_acc come from sensors"):
        (track,) = follow(tmp_path / "a.csv", frame_rate=20)
    assert np.array_equal(track.place, follow(tmp_path / "plain.csv", frame_rate=20)[0].place)


def test_unseen_points_at_the_origin_are_filled_in(inputs):
    poses = inputs / "labelling/poses"
    (track,) = follow(poses / "zero_for_unseen.csv", frame_rate=30)
    (twin,) = follow(poses / "recordings/m1.csv", frame_rate=30)
    assert track.seen.all()
    assert track.place.min(0) == pytest.approx(twin.place.min(0), abs=1)
    assert track.rates[:, 0].max() == pytest.approx(twin.rates[:, 0].max(), rel=0.05)


def test_the_frame_rate_is_the_flags_or_the_files_or_its_videos_or_the_runs(inputs, tmp_path):
    poses = inputs / "labelling/poses"

    def last_time(path, **settings):
        return follow(path, **settings)[0].times[-1]

    assert last_time(poses / "m1.nwb", training_rate=10) == pytest.approx(599 / 30)
    assert last_time(poses / "m1.nwb", frame_rate=60) == pytest.approx(599 / 60)
    (file,) = (poses / "beside_videos").glob("*.csv")
    seconds = last_time(file, frame_rate=30)
    assert last_time(poses / "beside_videos", training_rate=10) == seconds
    assert last_time(file, training_rate=10) == seconds
    alone = shutil.copy(file, tmp_path)
    with pytest.warns(InputWarning, match="taken to be 10 a second"):
        assert last_time(alone, training_rate=10) == pytest.approx(3 * seconds)
    with pytest.raises(InputError, match="Give --frame-rate"):
        last_time(alone)


def test_a_stored_run_still_passes_over_confidence_columns(tmp_path):
    table = walker().assign(nose_conf=np.where(np.arange(600) % 10, 1, 0.1))
    table.to_csv(tmp_path / "a.csv")
    (stored,) = follow(tmp_path / "a.csv", frame_rate=20, earlier=EarlierRules(20, False, True))
    (new,) = follow(tmp_path / "a.csv", frame_rate=20)
    assert stored.skeleton.missing.mean() == 0
    assert new.skeleton.missing.mean() == pytest.approx(0.1 / 4)
