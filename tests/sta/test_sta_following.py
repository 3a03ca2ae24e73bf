import itertools

import h5py
import numpy as np
import pandas as pd
import pytest

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import open_reels
from unbraid.shared.errors import Limits
from unbraid.sta.following import follow_keypoints, follow_reels, survey
from unbraid.sta.following._tracks import leading_ends

PLAN = [("walk", 50), ("rest", 90), ("walk", 25)]
LOOKS = {
    "light on dark": {},
    "dark on light": {"colour": (20, 20, 20), "ground": (210, 210, 210)},
    "red on green of one brightness": {"colour": (220, 60, 60), "ground": (50, 150, 60)},
}


def follow(path, view="above", animals=1):
    return follow_reels(open_reels(path, usual_fps=30), view, animals).tracks


@pytest.mark.parametrize("look", LOOKS)
def test_an_animal_is_followed_even_if_it_mostly_rests(arena, tmp_path, look):
    poses = arena.walk(PLAN, (100, 30, 0.0))
    (track,) = follow(arena.film(tmp_path / "a.mp4", [poses], **LOOKS[look]))
    assert np.abs(track.place - 0.5 - poses[:, :2]).max() < 1.5
    assert np.cos(track.heading - poses[:, 2]).min() > 0.99
    forward, _, turn = track.rates[5:45].mean(0)
    assert forward == pytest.approx(2.2 * arena.fps / track.length, rel=0.05)
    assert turn == pytest.approx(0.05 * arena.fps, rel=0.1)
    assert np.abs(track.rates[60:130]).mean() < 0.03


def test_identities_last_through_a_touch(arena, tmp_path):
    x = np.linspace(20, 180, 70)
    one = np.column_stack([x, 0 * x + 76, 0 * x, 0 * x])
    other = np.column_stack([x[::-1], 0 * x + 84, 0 * x + np.pi, 0 * x])
    tracks = follow(arena.film(tmp_path / "a.mp4", [one, other]), animals=2)
    for track, poses in zip(sorted(tracks, key=lambda t: t.place[0, 0]), (one, other), strict=True):
        assert np.abs(track.place - poses[:, :2]).max() < 5
        assert np.cos(track.heading - poses[:, 2]).min() > 0.9


@pytest.mark.parametrize(
    ("drawn", "given", "said"), [(2, 1, "more than 1"), (1, 2, "found in only")]
)
def test_a_wrong_number_of_animals_is_pointed_out(arena, tmp_path, drawn, given, said):
    animals = [arena.walk([("walk", 30)], (40, 20 + 70 * n, 0)) for n in range(drawn)]
    with pytest.warns(InputWarning, match=said):
        follow(arena.film(tmp_path / "a.mp4", animals), animals=given)


def test_from_the_side_travel_is_mirrored_to_go_right(arena, tmp_path):
    x, tracks = np.linspace(30, 170, 40), []
    for name, path, heading in (("right", x, -np.pi / 2), ("left", x[::-1], np.pi / 2)):
        poses = np.column_stack([path, 0 * x + 80, 0 * x + heading, 0.4 + 0.3 * np.sin(x / 3)])
        tracks += follow(arena.film(tmp_path / f"{name}.mp4", [poses]), "side")
    assert tracks[0].rates[:, 0].mean() == pytest.approx(tracks[1].rates[:, 0].mean(), rel=0.1)
    assert tracks[0].rates[:, 0].min() > 0
    assert np.corrcoef(*(track.poses(0, 40).mean(0) for track in tracks))[0, 1] > 0.95
    assert survey(open_reels(tmp_path, usual_fps=30)).view == "side"


def test_the_survey_tells_animals_from_shapes_and_from_a_moving_camera(arena, tmp_path):
    animal = arena.film(tmp_path / "a.mp4", [arena.walk([("walk", 100)], (100, 30, 0))])
    assert survey(open_reels(animal, usual_fps=30)) == ("animal", "above")
    square = np.zeros((30, 64, 64), np.uint8)
    for number, frame in enumerate(square):
        frame[20:30, 5 + number : 15 + number] = 200
    assert survey(open_reels(square)).kind == "shape"
    view = np.random.default_rng(0).integers(256, size=(64, 128), dtype=np.uint8)
    assert survey(open_reels(np.stack([view[:, n : n + 64] for n in range(30)]))).kind == "other"


def test_the_leading_end_is_that_of_the_best_path():
    random = np.random.default_rng(0)
    for _ in range(20):
        along, stay = random.normal(size=7), random.random(7)

        def worth(path, along=along, stay=stay):
            return along @ (1 - 2 * np.array(path)) - 1.5 * stay[1:] @ (np.diff(path) != 0)

        best = max(itertools.product((0, 1), repeat=7), key=worth)
        assert leading_ends(along, stay).tolist() == [*map(bool, best)]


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
    reading = {"fps": None, "frame_rate": 20, "min_likelihood": 0.6, "limits": Limits()}
    tracks = follow_keypoints(tmp_path, **reading).tracks
    for track, true, turn in zip(tracks, poses, (1, -1), strict=True):
        np.testing.assert_allclose(track.place, true[:, :2], atol=0.01)
        np.testing.assert_allclose(track.rates, [[2.2, 0, turn]] * 60, atol=0.01)
        np.testing.assert_allclose(
            track.poses(15, 1)[0], np.r_[body.real, body.imag] / 20, atol=0.01
        )
    with pytest.raises(InputError, match="lacks the point"):
        follow_keypoints(tmp_path, points=("nose", "ear"), **reading)
