"""Following subjects in video."""

import itertools

import cv2
import numpy as np
import pytest

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import VideoSettings, open_videos
from unbraid.sta.following import ReadingSettings, read_tracks, survey
from unbraid.sta.following.video._headings import leading_ends

EVERY_FRAME = VideoSettings(usual_fps=30)
PLAN = [("walk", 50), ("rest", 90), ("walk", 25)]
LOOKS = {
    "light on dark": {},
    "dark on light": {"colour": (20, 20, 20), "ground": (210, 210, 210)},
    "red on green of one brightness": {"colour": (220, 60, 60), "ground": (50, 150, 60)},
}


def follow(path, view="above", animals=1):
    return read_tracks(path, ReadingSettings(view=view, animals=animals, usual_fps=30)).tracks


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
    assert survey(open_videos(tmp_path, EVERY_FRAME)).view == "side"


def test_the_survey_tells_animals_from_shapes_and_from_a_moving_camera(arena, tmp_path):
    animal = arena.film(tmp_path / "a.mp4", [arena.walk([("walk", 100)], (100, 30, 0))])
    assert survey(open_videos(animal, EVERY_FRAME)) == ("animal", "above")
    square = np.zeros((30, 64, 64), np.uint8)
    for number, frame in enumerate(square):
        frame[20:30, 5 + number : 15 + number] = 200
    assert survey(open_videos(square)).kind == "shape"
    view = np.random.default_rng(0).integers(256, size=(64, 128), dtype=np.uint8)
    assert survey(open_videos(np.stack([view[:, n : n + 64] for n in range(30)]))).kind == "other"


def test_the_leading_end_is_that_of_the_best_path():
    random = np.random.default_rng(0)
    for _ in range(20):
        along, stay = random.normal(size=7), random.random(7)

        def worth(path, along=along, stay=stay):
            return along @ (1 - 2 * np.array(path)) - 1.5 * stay[1:] @ (np.diff(path) != 0)

        best = max(itertools.product((0, 1), repeat=7), key=worth)
        assert leading_ends(along, stay).tolist() == [*map(bool, best)]


def test_a_model_cars_own_view_is_no_subject(material):
    video = material / "data/footage/rc_car/test"
    assert survey(open_videos(video, EVERY_FRAME)) == ("other", "none")
    with pytest.raises(InputError, match=r"camera of .* moves"):
        read_tracks(video, ReadingSettings(view="above", fps=4))


def circling(count, paws=False):
    """Frames of an oval on a textured ground, or of a black one's paws; and that ground."""
    random = np.random.default_rng(0)
    ground = cv2.blur(random.uniform(50, 130, (60, 80)), (5, 5))
    frames = np.repeat(ground[None], count, 0)
    for number, frame in enumerate(frames):
        angle = 0.1 * number
        centre = round(40 + 22 * np.cos(angle)), round(30 + 18 * np.sin(angle))
        if paws:
            for paw in random.integers(-4, 5, (3, 2)):
                cv2.circle(frame, (paw + centre).tolist(), 1 + number % 3, 160, -1)
        else:
            cv2.ellipse(frame, centre, (7, 3), np.degrees(angle) + 90, 0, 360, 230, -1)
    return frames, ground


@pytest.mark.filterwarnings("ignore:.*is found in only")
@pytest.mark.parametrize("paws", [False, True])
@pytest.mark.parametrize(
    ("light", "count", "reason"),
    [
        (1, 20, "not found"),
        (1, 150, "not found"),
        (0, 20, "view obscured"),
        (0.3, 20, "view obscured"),
    ],
)
def test_time_in_which_the_subject_is_away_or_in_the_dark_is_unseen(light, count, reason, paws):
    frames, ground = circling(60, paws)
    frames = np.concatenate([frames[:30], [light * ground] * count, frames[30:]])
    frames += np.random.default_rng(1).normal(0, 2, frames.shape)
    settings = ReadingSettings(view="above", frame_rate=20)
    (track,) = read_tracks(frames.clip(0, 255).astype(np.uint8), settings).tracks
    assert track.unseen_reason.tolist() == [""] * 30 + [reason] * count + [""] * 30


def test_a_slower_camera_gives_the_same_travel():
    frames = circling(60)[0].astype(np.uint8)
    settings = {"view": "above", "fps": 20}
    (full,) = read_tracks(frames, ReadingSettings(frame_rate=20, **settings)).tracks
    with pytest.warns(InputWarning, match="interpolated"):
        (half,) = read_tracks(frames[::2], ReadingSettings(frame_rate=10, **settings)).tracks
    assert half.seen.all()
    assert np.abs(half.place - full.place[:-1]).max() < 1.5
    assert half.rates[:, 0].min() > 0.3 * full.rates[:, 0].mean()
