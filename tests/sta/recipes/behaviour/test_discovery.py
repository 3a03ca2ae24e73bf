"""Behaviours that are found in video without labels."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from unbraid import sta
from unbraid.shared.data import read_video
from unbraid.sta.cli import main

PLAN = [("walk", 30), ("wave", 30), ("rest", 20), ("walk", 25), ("wave", 20)]


def run(*words):
    return main([str(word) for word in words])


@pytest.fixture(scope="module")
def lab(arena, tmp_path_factory):
    """Videos in train/ and test/, their labels and signals, and a run."""
    folder, labels, signals = tmp_path_factory.mktemp("lab"), [], []
    for number, part in enumerate(["train"] * 3 + ["test"]):
        plan, name = PLAN[:: 1 if number % 2 else -1], f"{number}.mp4"
        poses = arena.walk(plan, (95 + 3 * number, 30, 0.05 * number))
        arena.film(folder / "videos" / part / name, [poses])
        ends = np.cumsum([0] + [frames for _, frames in plan]) / arena.fps
        labels += [(name, *ends[n : n + 2], kind) for n, (kind, _) in enumerate(plan)]
        speeds = np.hypot(*np.diff(poses[:, :2], axis=0).T)
        signals += [(name, n / arena.fps, speed) for n, speed in enumerate(speeds)]
    pd.DataFrame(labels, columns=["video", "start", "end", "label"]).to_csv(folder / "labels.csv")
    pd.DataFrame(signals, columns=["video", "seconds", "pace"]).to_csv(folder / "signals.csv")
    assert run("train", folder / "videos", "--out", folder / "run", "--fields", 3) == 0
    return folder


def test_behaviours_are_found_and_scored_on_the_test_part(lab):
    record = json.loads((lab / "run/config.json").read_text())
    assert (record["preset"], record["preprocessing"]["view"]) == ("behaviour", "above")
    assert record["data"]["videos"] == 3
    tables = {name: lab / f"{name}.csv" for name in ("labels", "signals")}
    result = sta.evaluate(lab / "run", lab / "videos", lab / "eval", **tables)
    scores = result.scores
    assert "125 pairs have a label" in result.caption
    assert scores["model"]["frame_accuracy"] > 0.9
    assert scores["model"]["frame_nmi"] > scores["chance"]["frame_nmi"] + 0.2
    assert scores["model"]["r_pace"] > 0.97
    assert scores["model"]["prediction_error"] < scores["shuffled"]["prediction_error"]
    assert {"initialised", "kmeans", "frame_energy"} < scores.keys()
    assert "Each behaviour" in (lab / "eval/report.html").read_text()


def test_annotate_adds_the_track_and_stillness_is_a_behaviour(lab, tmp_path):
    assert run("annotate", lab / "run", lab / "videos/test", "--out", tmp_path / "a.csv") == 0
    table = pd.read_csv(tmp_path / "a.csv")
    columns = "video seconds field probability speed animal x y heading forward turn reason"
    assert " ".join(table) == columns
    on = table.assign(on=table.probability > 0.5).groupby("seconds").on.sum()
    assert on.max() == on[3.2:3.9].min() == 1
    assert table.groupby("seconds").probability.sum().to_numpy() == pytest.approx(1, abs=0.01)
    assert table.speed.min() == 0
    assert table.speed[table.probability > 0.5].median() == pytest.approx(1, abs=0.1)
    assert table.iloc[0][["x", "y"]].tolist() == pytest.approx([104.5, 30.5], abs=1)
    bouts, project = (
        pd.read_csv(tmp_path / "a.bouts.csv"),
        json.loads((tmp_path / "a.boris").read_text()),
    )
    events = project["observations"]["3.mp4"]["events"]
    assert [event[0] for event in events[::2]] == bouts.start.tolist()
    assert [event[2] for event in events[1::2]] == [f"field {field}" for field in bouts.field]


def test_the_other_verbs_work_on_such_a_run(lab, tmp_path):
    video = lab / "videos/test/3.mp4"
    assert run("overlay", lab / "run", video, "--out", tmp_path / "a.mp4") == 0
    (_, drawn), (_, plain) = (next(read_video(v, fps=None)) for v in (tmp_path / "a.mp4", video))
    assert drawn.shape == plain.shape
    assert (drawn - plain).abs()[:, :50, 90:].max() > 0.4 > (drawn - plain).abs()[:, 80:].max()
    for flags in ([], [video, "--seconds", 2, "--fields", 1, "--part", "rotational"]):
        assert run("traverse", lab / "run", *flags, "--out", tmp_path / "a.gif") == 0
    assert sta.load(lab / "run").traverse(plain, 0, steps=3).shape == (4, 3, 32, 32)


@pytest.mark.usefixtures("no_report")
def test_a_stopped_run_resumes_to_the_same_model(lab, tmp_path):
    flags = [lab / "videos", "--out", tmp_path, "--fields", 3]
    assert run("train", *flags, "--max-minutes", 1e-9) == 0
    assert sta.load(tmp_path).run.step == 1
    assert run("train", *flags) == 0
    torch.testing.assert_close(*(sta.load(r).run.weights() for r in (tmp_path, lab / "run")))


@pytest.mark.usefixtures("no_report")
def test_bout_seconds_sets_the_length_of_bouts(lab, tmp_path):
    lengths = []
    for seconds in (0.2, 1.2):
        model = sta.train(lab / "videos", tmp_path / f"{seconds}", fields=6, bout_seconds=seconds)
        found = model.annotate(lab / "videos/train")
        lengths.append(np.median([bout.duration for one in found for bout in one.bouts()]))
    assert lengths[0] < 0.6 < 0.9 < lengths[1]


def test_whole_subjects_are_held_out(lab, tmp_path, capsys):
    (tmp_path / "who.csv").write_text("video,person\n0.mp4,a\n1.mp4,b\n2.mp4,a\n3.mp4,b\n")
    flags = ["--split", "all", "--subjects", tmp_path / "who.csv"]
    assert run("train", lab / "videos", "--out", tmp_path / "run", "--fields", 2, *flags) == 0
    parts = pd.read_csv(tmp_path / "run/split.csv").groupby("part").video.agg(set)
    assert {"train/0.mp4", "train/2.mp4"} in parts.tolist()
    assert run("eval", lab / "run", lab / "videos", *flags) == 2
    assert "every subject here was trained on" in capsys.readouterr().err


def test_groups_that_behave_differently_are_told_apart(arena, lab, tmp_path):
    rows = ["video,genotype"]
    for number in range(10):
        plan = [("walk", 20 + number), ("wave", 30 if number % 2 else 8)]
        arena.film(tmp_path / f"videos/{number}.mp4", [arena.walk(plan, (95, 30, 0))])
        rows.append(f"{number},{'mutant' if number % 2 else 'wild'}")
    (tmp_path / "groups.csv").write_text("\n".join(rows))
    result = sta.compare(
        lab / "run", tmp_path / "videos", tmp_path / "groups.csv", tmp_path / "out"
    )
    assert len(result.findings) >= 2
    assert result.usage.sum(1) == pytest.approx(1)
    assert (result.transitions.sum((1, 2)) >= 1).all()
    assert len(pd.read_csv(tmp_path / "out/usage.csv")) == 30
