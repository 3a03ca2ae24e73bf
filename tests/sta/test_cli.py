"""The verbs, on a model of motions."""

import csv
import itertools
import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence
from safetensors.torch import load_file

from unbraid import sta
from unbraid.shared import InputWarning
from unbraid.shared.data import MovingDigits, open_footage, read_video, write_table
from unbraid.shared.report import to_picture, write_animation
from unbraid.sta.cli import main
from unbraid.sta.data.clips import Windows
from unbraid.sta.data.splits import split_recordings

SMALL = {"image_size": 12, "latent": 8, "width": 16, "motion_width": 16, "field_width": 8}
SMALL |= {"batch_size": 4, "clip_steps": 3, "device": "cpu"}
FLAGS = [word for k, v in SMALL.items() for word in (f"--{k.replace('_', '-')}", str(v))]


def run(*words):
    return main([str(word) for word in words])


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """Two videos of 8 s in which a digit turns, except from 2 s to 4 s."""
    folder, moves = tmp_path_factory.mktemp("videos"), torch.zeros(2, 80, 3)
    moves[:, :20, 1] = moves[:, 40:, 1] = 1
    films = MovingDigits.bundled().render(torch.tensor([1, 7]), moves, 32)
    for name, film in zip(("a.mp4", "day 2/<b>$é$.mp4"), films, strict=True):
        write_animation(folder / name, [to_picture(f).resize((64, 32)) for f in film], 10)
    return folder


@pytest.fixture(scope="module")
def trained(videos, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    assert run("train", videos, "--out", out, *FLAGS, "--fields", 1, "--steps", 20) == 0
    return out


def test_the_report_has_every_part(trained):
    page = (trained / "report.html").read_text("utf-8")
    for words in ("What each field does", "most active", "Timeline", "rotational", "image/gif"):
        assert words in page
    assert "<b>" not in page
    scores = json.loads((trained / "metrics.json").read_text())
    errors = {row: found["prediction_error"] for row, found in scores.items()}
    assert errors["model"] < min(errors["still"], errors["shuffled"], errors["untrained"])
    assert errors["previous_frame"] < errors["first_frame"]


def test_annotate_finds_the_pause_and_ignores_other_files(trained, videos, tmp_path):
    assert run("annotate", trained, videos, "--out", tmp_path / "all.csv") == 0
    table = rows(tmp_path / "all.csv")
    assert list(table[0]) == ["video", "seconds", "field", "probability", "speed", "reason"]
    assert [row["video"] for row in table] == ["a.mp4"] * 80 + ["day 2/<b>$é$.mp4"] * 80
    for row in table:
        moving = not 2 <= float(row["seconds"]) < 4
        assert (float(row["probability"]) > 0.5) == moving
        assert float(row["speed"]) == pytest.approx(1.0 * moving, abs=0.5 * moving)
    bouts = [(float(b["start"]), float(b["end"])) for b in rows(tmp_path / "all.bouts.csv")]
    assert bouts == [(0, 2), (4, 8)] * 2
    assert run("annotate", trained, videos / "a.mp4", "--out", tmp_path / "one.csv") == 0
    assert rows(tmp_path / "one.csv") == table[:80]


def test_a_faster_camera_gives_the_same_seconds_and_speeds(trained, videos):
    model, moves = sta.load(trained), torch.tensor([0, 1 / 3, 0]).expand(1, 60, 3)
    film = MovingDigits.bundled().render(torch.tensor([1]), moves, 32)[0]
    with pytest.warns(InputWarning, match="another shape"):
        model.annotate(film, frame_rate=30)
    film = film.repeat_interleave(2, -1)
    with pytest.warns(InputWarning, match="--frame-rate"):
        model.annotate(film)
    (usual,), (fast,) = model.annotate(videos / "a.mp4"), model.annotate(film, frame_rate=30)
    assert fast.seconds == pytest.approx(usual.seconds[:20])
    assert fast.speed == pytest.approx(usual.speed[:20], abs=0.15)


def test_eval_scores_only_frames_that_were_not_trained_on(trained, videos, tmp_path):
    assert run("eval", trained, videos, "--out", tmp_path / "same") == 0
    assert (tmp_path / "same/metrics.json").read_text() == (trained / "metrics.json").read_text()
    renamed = shutil.copy(videos / "a.mp4", tmp_path / "renamed.mp4")
    assert sta.evaluate(trained, renamed).caption.startswith("14 held-out clips")
    new = MovingDigits.bundled().draw(1, 30, 12, seed=0).frames.repeat_interleave(2, -1)
    assert sta.evaluate(trained, new, frame_rate=10).caption.startswith("28 held-out clips")


@pytest.mark.usefixtures("rough_start")
def test_sequences_are_known_by_their_content(tmp_path):
    sequences = MovingDigits.bundled().draw(12, 3, 12, seed=0).frames
    model = sta.train(torch.cat([sequences] * 2), tmp_path, steps=1, **SMALL)
    assert model.evaluation.caption.startswith("6 held-out clips")
    assert sta.evaluate(model, sequences.flip(0)).caption.startswith("3 held-out clips")
    with pytest.warns(InputWarning, match="stage two"):
        model.annotate(sequences)


@pytest.mark.parametrize("lengths", [[400], [30, 9, 2], [12] * 20])
def test_held_out_clips_share_no_frame_with_training_clips(lengths):
    numbers = torch.arange(sum(lengths))
    frames = torch.stack([numbers // 256, numbers % 256, 0 * numbers], 1).byte()
    footage = open_footage(
        list(frames[..., None, None].expand(-1, -1, 4, 4).split(lengths)), size=4
    )
    seen = {}
    for part, spans in split_recordings(footage.videos, 0.2).items():
        pixels = (Windows(footage, spans, 4).survey(1000)[0].frames[..., 0, 0] * 255).round()
        shown = pixels[..., 0] * 256 + pixels[..., 1]
        assert (shown.diff(dim=1) == 1).all()
        seen[part] = set(shown.flatten().tolist())
    assert not seen["train"] & seen["held_out"]
    assert len(seen["held_out"]) / sum(lengths) == pytest.approx(0.2, abs=0.07)


def test_traverse_replays_the_motion(trained, videos, tmp_path):
    model, real = (
        sta.load(trained),
        open_footage(videos / "a.mp4", size=12).videos[0].read(5, 3),
    )
    film = model.traverse(videos / "a.mp4", 0, seconds=0.5, steps=2)
    assert (film[2] - real[2]).abs().mean() < 0.7 * (film[0] - real[2]).abs().mean()
    assert not model.traverse(real[0], 0, speed=0).diff(dim=0).any()
    assert not torch.allclose(
        model.traverse(real[0], 0, steps=2, part="potential"), film, atol=0.01
    )

    assert run("traverse", trained, "--out", tmp_path / "each.gif") == 0
    with Image.open(tmp_path / "each.gif") as gif:
        assert len(list(ImageSequence.Iterator(gif))) == 4
    to_picture(real[0]).save(tmp_path / "frame.png")
    flags = ("--fields", 0, "--speed", -0.5, "--steps", 5, "--out", tmp_path / "back.mp4")
    assert run("traverse", trained, tmp_path / "frame.png", *flags) == 0
    assert len(list(read_video(tmp_path / "back.mp4", fps=None))) == 6


@pytest.mark.parametrize("preset", ["digits-cpu", "footage-cpu"])
@pytest.mark.parametrize("stop", [3, 7])
@pytest.mark.usefixtures("no_report", "rough_start")
def test_a_run_resumes_in_the_right_stage(tmp_path, monkeypatch, preset, stop):
    digits = MovingDigits.bundled()
    settings = SMALL | {"preset": preset, "schedule": "constant", "stage_one": 0.5, "log_every": 1}
    sta.train(digits, tmp_path / "whole", steps=10, **settings)
    save = sta.training.Run.save_model

    def crash(self, model, step):
        save(self, model, step)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(sta.training.Run, "save_model", crash)
        with pytest.raises(KeyboardInterrupt):
            sta.train(digits, tmp_path / "cut", steps=10, checkpoint_every=stop, **settings)
    assert bool(sta.load(tmp_path / "cut").model.speeds_free) == (stop > 5)
    sta.train(digits, tmp_path / "cut", steps=10, **settings)
    whole, cut = (load_file(tmp_path / name / "model.safetensors") for name in ("whole", "cut"))
    assert all(torch.equal(whole[name], cut[name]) for name in whole)
    longer = sta.train(digits, tmp_path / "cut", steps=24, **settings).run.history()
    assert [row["slab_kl"] > 0 for row in longer if "loss" in row] == [False] * 5 + [True] * 19


@pytest.mark.slow
def test_reproduce_shapes3d_on_a_small_grid(tmp_path, capsys):
    cells = np.array(list(itertools.product(*map(range, (5, 5, 5, 5, 2, 3)))))
    images = np.zeros((len(cells), 12, 12, 3), np.uint8)
    for image, (floor, wall, thing, scale, shape, turn) in zip(images, cells, strict=True):
        hues = 127 + 127 * np.cos(2 * np.pi * (np.c_[[floor, wall, thing]] / 5 + [0, 1 / 3, 2 / 3]))
        image[6:], image[:6] = hues[:2]
        image[5 - scale // 2 : 8 + (scale + 1) // 2, 3 + turn : 7 + turn + shape] = hues[2]
    np.savez(tmp_path / "3dshapes.npz", images=images, labels=cells)
    flags = (*FLAGS, "--width", 64, "--motion-width", 64, "--latent", 16, "--batch-size", 32)
    words = ("shapes3d", "--data", tmp_path, "--out", tmp_path / "out", "--steps", 150)
    assert run("reproduce", *words, *flags, "--study", "all") == 0
    assert "spike accuracy floor hue" in capsys.readouterr().out
    scores = json.loads((tmp_path / "out/metrics.json").read_text())
    for row in ("model", "dense", "supervised"):
        assert scores[row]["spike_accuracy"] > 0.8
        for part in ("floor", "wall"):
            assert scores[row][f"spike_accuracy_{part}_hue"] > 0.95
            assert scores[row][f"equivariance_ratio_{part}_hue"] < 0.4


@pytest.mark.usefixtures("rough_start")
def test_footage_without_motion_is_called_a_failure(tmp_path):
    still = np.full((40, 8, 8, 3), 90, np.uint8)
    model = sta.train(still, tmp_path, steps=3, **SMALL)
    assert any("holding still" in warning for warning in model.evaluation.warnings)
    assert sum("unused" in warning for warning in model.evaluation.warnings) == 4
    assert not model.annotate(still)[0].bouts()


@pytest.mark.usefixtures("rough_start")
def test_a_broken_video_is_refused_or_skipped(videos, tmp_path, capsys):
    folder = shutil.copytree(videos, tmp_path / "videos")
    (folder / "broken.mp4").write_bytes(b"")
    assert run("train", folder, "--out", tmp_path / "run") == 2
    assert "broken.mp4" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()
    with pytest.warns(InputWarning, match="Skipped"):
        sta.train(folder, tmp_path / "run", skip_bad=True, steps=1, **SMALL)
    assert "broken.mp4" in (tmp_path / "run/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train missing --out new", "does not exist"),
        ("train empty --out new", "no videos or frames"),
        ("train VIDEOS --out new --fields 0", "--fields"),
        ("train VIDEOS --out new --fps 0.01", "too short"),
        ("train VIDEOS --out new --coefficients supervised", "true spikes"),
        ("train VIDEOS --out new --preset behaviour --width 8", "no effect on the preset"),
        ("train VIDEOS --out new --preset footage-cpu --animals 2", "no effect on the preset"),
        ("train VIDEOS --out RUN", "other settings"),
        ("annotate RUN VIDEOS --out table.txt", ".csv"),
        ("annotate empty VIDEOS --out table.csv", "config.json"),
        ("traverse RUN --out film.avi", ".gif"),
        ("traverse RUN --out film.gif --fields 1", "0 to 0"),
        ("traverse RUN --out film.gif --speed 1 2", "--speed"),
        ("traverse RUN VIDEO --out film.gif --seconds 60", "no frame at 60"),
        ("traverse RUN VIDEO --out VIDEO", "the input itself"),
        ("reproduce mnist --data empty --out new", "no MNIST"),
        ("reproduce shapes3d --data empty --out new", "3dshapes.h5"),
    ],
)
def test_mistakes_get_a_message(trained, videos, tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    paths = {"RUN": trained, "VIDEOS": videos, "VIDEO": videos / "a.mp4"}
    assert run(*(paths.get(word, word) for word in words.split())) == 2
    assert cause in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["empty"]


@pytest.mark.parametrize("name", [n for n, c in sta.PRESETS.items() if c.recipe != "behaviour"])
def test_every_preset_predicts_clips_of_its_size(name):
    config = sta.PRESETS[name]
    config.check()
    clips = torch.rand(1, config.clip_steps + 1, 3, config.image_size, config.image_size)
    assert sta.build_model(config).eval()(clips).shape == clips.shape


@pytest.mark.parametrize("suffix", ["csv", "tsv", "xlsx"])
def test_annotate_replaces_its_own_tables_and_no_other(trained, videos, tmp_path, capsys, suffix):
    for _ in range(2):
        assert run("annotate", trained, videos, "--out", tmp_path / f"motions.{suffix}") == 0
    write_table(notes := tmp_path / f"notes.{suffix}", ["video", "animal"], [["a.mp4", "fly"]])
    for file in (notes, trained / "split.csv"):
        before = file.read_bytes()
        assert run("annotate", trained, videos, "--out", file) == 2
        assert "pass --overwrite" in " ".join(capsys.readouterr().err.split())
        assert file.read_bytes() == before


def test_eval_warns_of_a_training_video_that_decodes_otherwise(trained, videos, tmp_path):
    frames = [to_picture(0.9 * frame) for _, frame in read_video(videos / "a.mp4", fps=10)]
    write_animation(tmp_path / "a.mp4", frames, 10)
    with pytest.warns(InputWarning, match="a.mp4, have the name and length"):
        sta.evaluate(trained, tmp_path / "a.mp4")


def test_a_subclass_of_the_objective_keeps_its_own_loss():
    class Doubled(sta.Objective):
        def forward(self, clips, step=0):
            losses = super().forward(clips, step)
            return losses._replace(total=2 * losses.total)

    clips = MovingDigits.bundled().draw(2, 3, 12, seed=0)
    for recipe in ("vae", "linear", "rival"):
        config = sta.PRESETS["digits-cpu"].replace(recipe=recipe, **SMALL)
        model = sta.build_model(config)
        totals = []
        for kind in (sta.Objective, Doubled):
            torch.manual_seed(0)
            totals.append(kind(model, config)(clips).total)
        assert totals[1].item() == pytest.approx(2 * totals[0].item())


@pytest.mark.usefixtures("no_report")
def test_stage_two_has_its_own_learning_rate(tmp_path):
    settings = SMALL | {"preset": "digits-cpu", "schedule": "constant", "warmup_steps": 0}
    digits = MovingDigits.bundled()
    first = sta.train(digits, tmp_path / "a", steps=2, stage_one=1, **settings).model
    both = sta.train(
        digits, tmp_path / "b", steps=4, stage_one=0.5, stage_two_rate=1e-12, **settings
    )
    torch.testing.assert_close(list(both.model.parameters()), list(first.parameters()))
