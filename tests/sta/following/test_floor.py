"""Finding which way is up in 3D poses."""

import numpy as np
import pytest
from scipy.stats import ortho_group

from unbraid.shared import InputError, InputWarning, Limits
from unbraid.shared.data import read_keypoints
from unbraid.sta.following import ReadingSettings, read_tracks
from unbraid.sta.following.keypoints._floor import find_floor

RECORDINGS = {"mice3d/test/adult_6115.h5": 3, "kinect/test/s08_e01.h5": 10}  # with degrees allowed


@pytest.mark.parametrize("name", RECORDINGS)
@pytest.mark.parametrize("named", [True, False])
def test_the_floor_of_real_poses_is_found_under_any_rotation_or_reflection(material, name, named):
    (found,) = read_keypoints(material / "data/behaviours" / name, Limits())
    names = found.names if named else [f"p{number}" for number in range(len(found.names))]
    first = find_floor(found.points, names, "auto", name).axes[2]
    assert np.degrees(np.arccos(first[2])) < RECORDINGS[name]
    for turn in [*ortho_group.rvs(3, 3, random_state=0), np.diag([1, 1, -1])]:
        axes = find_floor(40 * found.points @ turn.T + 500, names, "auto", name).axes
        np.testing.assert_allclose(axes @ axes.T, np.eye(3), atol=1e-9)
        np.testing.assert_allclose(axes[2] @ turn, first, atol=0.01)


def test_a_cameras_axes_give_the_track_of_the_twin(inputs):
    settings = ReadingSettings(view="keypoints", frame_rate=30)
    (turned,), (twin,) = (
        read_tracks(inputs / f"labelling/poses/{name}.csv", settings).tracks
        for name in ("y_is_down", "z_is_up")
    )
    np.testing.assert_allclose(turned.place, twin.place, atol=0.01 * twin.length)
    np.testing.assert_allclose(turned.skeleton.points, twin.skeleton.points, atol=0.01)
    np.testing.assert_allclose(turned.rates, twin.rates, atol=0.01)
    assert np.ptp(turned.skeleton.image_points[..., 1]) < 40  # the file's own y is the height


def rigid_walker():
    """It travels and turns, and never changes its posture, so it fits as well upside down."""
    body = np.array([[10, 0, 3], [3, 3, 2], [3, -3, 2], [-10, 0, 1]])
    angle = 0.05 * np.arange(200)[:, None]
    places = np.exp(1j * angle) * (50j + body[:, 0] + 1j * body[:, 1])
    points = np.stack(np.broadcast_arrays(places.real, places.imag, body[:, 2]), -1)
    return points[None] + np.random.default_rng(0).normal(0, 0.1, points.shape)


def test_a_floor_that_cannot_be_found_must_be_named():
    points = rigid_walker()[..., [0, 2, 1]]
    with pytest.raises(InputError, match=r"floor cannot be found.*--up=-?y"):
        find_floor(points, "abcd", "auto", "a.csv")
    assert find_floor(points, "abcd", "y", "a.csv").axes[2].tolist() == [0, 1, 0]
    assert find_floor(rigid_walker(), "abcd", "auto", "a.csv").axes[2].tolist() == [0, 0, 1]
    with pytest.warns(InputWarning, match="z is taken to point up, but"):
        find_floor(points, "abcd", "z", "a.csv")


@pytest.mark.parametrize("sign", [1, -1])
def test_names_tell_up_from_down(sign):
    points = rigid_walker() * [1, 1, sign]
    axes = find_floor(points, ["head", "b", "c", "tail"], "auto", "a.csv").axes
    np.testing.assert_allclose(axes, np.diag([1, 1, sign]), atol=0.01)
