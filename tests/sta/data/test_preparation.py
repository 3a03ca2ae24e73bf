"""What `train` and `check` make of a user's folder and flags."""

import cv2
import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import normalized_mutual_info_score

from unbraid import sta
from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import read_video
from unbraid.shared.report import write_animation

pytestmark = pytest.mark.usefixtures("no_report")


def summary(data, out, **settings):
    return " ".join(sta.check(data, out, **settings).summary)


def test_an_arenas_corners_are_not_the_animal(inputs, tmp_path):
    poses, reading = inputs / "instruments/poses", {"frame_rate": 30}
    with pytest.warns(InputWarning, match="never move"):
        model = sta.train(poses / "with_corners.csv", tmp_path, fields=2, **reading)
    (cornered,), (plain,) = (
        model.annotate(poses / n, **reading) for n in ("with_corners.csv", "one.csv")
    )
    assert np.array_equal(cornered.turn, plain.turn)
    assert np.abs(plain.turn).mean() > 3


def test_a_person_who_exercises_in_one_place_is_seen_whole(material, tmp_path):
    photo = Image.open(min((material / "data/coco_unlabelled").iterdir())).convert("RGB")
    ground, rows = np.asarray(photo.resize((90, 72))), ["video,label"]
    cloth = np.random.default_rng(0).integers(150, 256, (9, 9, 3), dtype="u1")
    cloth = cv2.resize(cloth, (90, 72))
    (tmp_path / "clips").mkdir()
    for action in ("bend", "jack", "wave2"):
        video = material / f"data/footage/weizmann/train/p1_{action}.mp4"
        masks = [frame[0, ::2, ::2, None].numpy() > 0.5 for _, frame in read_video(video, fps=None)]
        frames = [Image.fromarray(np.where(mask, cloth, ground)) for mask in masks]
        write_animation(tmp_path / f"clips/{action}.mp4", frames, 25)
        rows.append(f"{action},{action}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    with pytest.warns(InputWarning) as said:
        model = sta.train(tmp_path / "clips", tmp_path / "run", follow="side", fields=3, hold_out=0)
    assert any("stays in one place" in str(warning.message) for warning in said)
    states = [found.states() for found in model.annotate(tmp_path / "clips")]
    truth = np.arange(3).repeat([len(own) for own in states])
    assert normalized_mutual_info_score(truth, np.concatenate(states)) > 0.7


def test_keypoints_beside_their_video_are_used_unless_the_video_is_asked_for(inputs, tmp_path):
    folder = inputs / "labelling/poses/beside_videos"
    assert "5 points" in summary(folder, tmp_path / "a")
    assert "2 points: nose, back" in summary(folder, tmp_path / "b", points=("nose", "back"))
    with pytest.warns(InputWarning, match="not read"):
        assert "m1.mp4" in summary(folder, tmp_path / "c", follow="none", fps=2)


def test_check_reads_nwb(inputs, tmp_path):
    said = summary(inputs / "labelling/poses/m1.nwb", tmp_path)
    assert "600 frames at 30 a second" in said
    assert "5 points" in said


def test_check_opens_the_labels_and_draws_them(inputs, tmp_path):
    poses = inputs / "labelling/poses/recordings"
    labels = str(inputs / "labelling/labels/start_frame.csv")
    assert "Labelled bouts: grooming" in summary(poses, tmp_path, labels=labels, frame_rate=30)
    assert "The labels over time" in (tmp_path / "report.html").read_text()
    labels = str(inputs / "labelling/labels/twin.csv")
    with pytest.raises(InputError, match=r"ends after 15 s.*--frame-rate"):
        summary(poses, tmp_path / "fast", labels=labels, frame_rate=60)


def test_the_animals_are_counted_unless_their_number_is_given(arena, tmp_path):
    animals = [arena.walk([("walk", 30)], (40, 20 + 70 * n, 0)) for n in range(2)]
    video = arena.film(tmp_path / "a.mp4", animals)
    assert "in 2 track(s)" in summary(video, tmp_path / "a", follow="above")
    with pytest.warns(InputWarning, match="more than 1"):
        assert "in 1 track(s)" in summary(video, tmp_path / "b", follow="above", animals=1)
