"""Behaviours from keypoints: height, company, teaching and names."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import normalized_mutual_info_score

from unbraid import sta
from unbraid.shared import InputError
from unbraid.shared.data import read_video
from unbraid.sta.cli import main

pytestmark = pytest.mark.filterwarnings("ignore:.*as in training, since no timestamps")
FPS, BOUT, KINDS = 10, 40, ("rear", "still", "walk")
BODY = np.array([[10, 0, 2], [3, 3, 2], [3, -3, 2], [-10, 0, 1]], float)


def write(path, animals, names=("nose", "left", "right", "tail")):
    """`(animals, T, P, C)` as DeepLabCut's CSV."""
    levels = [["model"], list("ab"[: len(animals)]), names, list("xyz"[: animals.shape[-1]])]
    columns = pd.MultiIndex.from_product(
        levels, names=["scorer", "individuals", "bodyparts", "coords"]
    )
    path.parent.mkdir(exist_ok=True)
    pd.DataFrame(animals.swapaxes(0, 1).reshape(animals.shape[1], -1), columns=columns).to_csv(path)
    return path


def mouse(seed):
    """Points `(T, 4, 3)` and the kind of each frame. From above, rearing looks like stillness."""
    random = np.random.default_rng(seed)
    kinds = np.concatenate([random.permutation(3) for _ in range(5)]).repeat(BOUT)
    points = BODY + random.normal(0, 0.1, (len(kinds), 4, 3))
    points[..., 0] += np.cumsum(2.0 * (kinds == 2))[:, None]
    points[kinds == 0, :3, 2] += 12
    return points, kinds


@pytest.fixture(scope="module")
def mice(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("mice"), []
    for seed, part in enumerate(("train", "train", "test")):
        points, kinds = mouse(seed)
        write(folder / part / f"m{seed}.csv", points[None])
        rows += [(f"m{seed}", 4 * n, 4 * n + 4, KINDS[k]) for n, k in enumerate(kinds[::BOUT])]
    labels = pd.DataFrame(rows, columns=["video", "start", "end", "label"])
    labels.to_csv(folder / "labels.csv", index=False)
    return folder, labels, sta.train(folder / "train", folder / "run", fields=3, frame_rate=FPS)


def test_height_tells_rearing_from_stillness(mice, tmp_path):
    folder, _, model = mice
    result = sta.evaluate(model, folder / "test", tmp_path, labels=folder / "labels.csv")
    assert result.scores["model"]["frame_accuracy"] > 0.9
    assert result.scores["model"]["structure"] > 0.5
    table = result.tables()["Behaviours against labels"]
    assert [row[0] for row in table.rows] == list(KINDS)
    assert min(float(share) for row in table.rows for share in row[1:3]) > 0.85
    assert "Ethogram" in (tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="has no z"):
        model.annotate(write(tmp_path / "flat.csv", mouse(0)[0][None, ..., :2]))


def test_jitter_alone_is_no_behaviour(tmp_path):
    random = np.random.default_rng(0)
    points = BODY + random.normal(0, 0.5, (1, 6000, 4, 3))
    sta.train(
        write(tmp_path / "a.csv", points), tmp_path / "run", fields=3, frame_rate=FPS, hold_out=0
    )
    assert "No behaviours were found" in (tmp_path / "run/report.html").read_text()


@pytest.mark.filterwarnings("ignore:.*missing or unlikely", "ignore:.*lone.csv")
def test_a_pair_is_known_by_its_distance_through_swaps_and_gaps(tmp_path, tmp_path_factory):
    random, near = np.random.default_rng(0), (np.arange(1600) // 100 % 2).astype(bool)
    pair = BODY[:, :2] + random.normal(0, 0.3, (2, 1600, 4, 2))
    pair[..., 0] += np.arange(1600)[:, None]
    pair[1, ..., 1] += np.where(near, 12, 90)[:, None]
    clean = write(tmp_path / "clean.csv", pair)
    model = sta.train(clean, tmp_path_factory.mktemp("run"), fields=2, frame_rate=FPS, hold_out=0)
    swapped = np.where((np.arange(1600) // 70 % 2 > 0)[:, None, None], pair[::-1], pair)
    swapped[random.random(pair.shape[:3]) < 0.5] = np.nan
    for data in (clean, write(tmp_path / "rough.csv", swapped)):
        for found in model.annotate(data):
            assert normalized_mutual_info_score(near[:-1], found.states()) > 0.6
    write(tmp_path / "lone.csv", pair[:1])
    assert {one.video for one in model.annotate(tmp_path, skip_bad=True)} == {
        "clean.csv",
        "rough.csv",
    }


@pytest.mark.parametrize("form", ["csv", "boris"])
def test_a_few_bouts_teach_named_behaviours(mice, tmp_path, form, monkeypatch):
    monkeypatch.setattr("unbraid.sta.recipes.behaviour.teaching.lesson._MOST_PAIRS", 100)
    monkeypatch.setattr("unbraid.sta.recipes.behaviour.teaching.lesson.PIECE", 40)
    folder, labels, _ = mice
    few = labels[:6]
    few.to_csv(tmp_path / "few.csv", index=False)
    events = [[t, "", b.label, "", ""] for b in few.itertuples() for t in (b.start, b.end - 0.01)]
    project = {
        "behaviors_conf": {k: {"code": k, "type": "State event"} for k in KINDS},
        "observations": {"day 1": {"file": {"1": ["C:\\videos\\m0.mp4"]}, "events": events}},
    }
    (tmp_path / "few.boris").write_text(json.dumps(project))
    labelled = str(tmp_path / f"few.{form}")
    sta.train(folder / "train", tmp_path / "run", labels=labelled, frame_rate=FPS)
    (found,) = sta.load(tmp_path / "run").annotate(folder / "test")
    assert found.names == list(KINDS)
    assert (found.states() == mouse(2)[1][:-1]).mean() > 0.9


def test_names_merge_behaviours_in_every_output(mice, tmp_path):
    folder, _, model = mice
    (found,) = model.annotate(folder / "test")
    walk = np.bincount(found.states()[mouse(2)[1][:-1] == 2]).argmax()
    names = pd.DataFrame({"field": range(3), "name": np.where(np.arange(3) == walk, "go", "stay")})
    names.to_csv(tmp_path / "names.csv", index=False)
    (tmp_path / "groups.csv").write_text("video,group\nm0,a\nm1,b\nm2,a\nm3,b\n")
    for seed in range(4):
        write(tmp_path / f"all/m{seed}.csv", mouse(seed)[0][None, :240])
    for verb, data, out, *more in (
        ("annotate", folder / "test", "a.csv"),
        ("compare", tmp_path / "all", "compared", "--groups", tmp_path / "groups.csv"),
        ("overlay", tmp_path / "all/m0.csv", "a.mp4"),
    ):
        words = [verb, folder / "run", data, "--out", tmp_path / out, *more]
        assert main([*map(str, words), "--names", str(tmp_path / "names.csv")]) == 0
    for table in ("a.csv", "a.bouts.csv", "compared/usage.csv"):
        assert set(pd.read_csv(tmp_path / table).behaviour) == {"go", "stay"}
    assert '"stay"' in (tmp_path / "a.boris").read_text()
    usage = pd.read_csv(tmp_path / "compared/usage.csv").groupby("behaviour").usage.mean()
    assert usage.tolist() == pytest.approx([1 / 3, 2 / 3], abs=0.05)
    frames = [frame for _, frame in read_video(tmp_path / "a.mp4", fps=None)]
    assert len(frames) == 240
    assert frames[0].min() < 0.5 < frames[0].median()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_files_that_are_not_held_get_the_same_table(mice, tmp_path, monkeypatch, suffix):
    folder, _, model = mice
    held, _ = model.export(folder / "train", tmp_path / f"held.{suffix}")
    monkeypatch.setattr("unbraid.sta.following.keypoints._following._HELD_POINTS", 0)
    assert len(model.read(folder / "train", once=True).tracks) == 1
    again, _ = model.export(folder / "train", tmp_path / f"again.{suffix}")
    assert again.read_bytes() == held.read_bytes()
    assert set(getattr(pd, f"read_{suffix}")(again)["video"]) == {"m0.csv", "m1.csv"}
