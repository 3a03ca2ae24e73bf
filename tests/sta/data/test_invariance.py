"""What should not matter to a run of behaviours does not: it gives the same answer, or refuses."""

import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ortho_group
from sklearn.metrics import adjusted_rand_score

from unbraid import sta
from unbraid.shared.data import read_video
from unbraid.shared.report import to_picture, write_animation

FPS = 10
NAMES = ("nose", "left_ear", "right_ear", "back", "tail")
BODY = np.array([[10, 0, 2], [5, 3, 3], [5, -3, 3], [-2, 0, 3], [-10, 0, 1]], float)


def mouse(seed):
    """`(T, 5, 3)` of a mouse that rears, rests and walks in a circle, for 4 s at a time."""
    random = np.random.default_rng(seed)
    kinds = np.concatenate([random.permutation(3) for _ in range(4)]).repeat(4 * FPS)
    body = BODY + random.normal(0, 0.1, (len(kinds), *BODY.shape))
    body[kinds == 0, :3, 2] += 12
    angle = np.cumsum(0.04 * (kinds == 2))[:, None]
    places = np.exp(1j * angle) * (body[..., 0] + 1j * (body[..., 1] - 50))
    return np.stack([places.real, places.imag, body[..., 2]], -1)


def table_of(points):
    columns = pd.MultiIndex.from_product(
        [["model"], NAMES, list("xyz")], names=["scorer", "bodyparts", "coords"]
    )
    return pd.DataFrame(points.reshape(len(points), -1), columns=columns)


def train(folder, points):
    table_of(points).to_csv(folder / "train.csv")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("unbraid.shared.training.Run.needs_report", lambda _: False)
        return sta.train(folder / "train.csv", folder / "run", fields=3, frame_rate=FPS, steps=3)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return train(tmp_path_factory.mktemp("poses"), mouse(0))


def annotate(model, table, path, frame_rate=FPS, **reading):
    table.to_csv(path)
    (found,) = model.annotate(path, frame_rate=frame_rate, **reading)
    return found


@pytest.fixture(scope="module")
def wanted(model, tmp_path_factory):
    found = annotate(model, table_of(mouse(1)), tmp_path_factory.mktemp("clean") / "m.csv")
    assert np.bincount(found.states()).min() > 0.25 * len(found.seconds)
    return found


def moved(points, seed):
    """In other axes, which may be left-handed, and in another unit from another origin."""
    random = np.random.default_rng(seed)
    turn = ortho_group.rvs(3, random_state=random) if seed else np.diag([1, 1, -1])
    return 10 ** random.uniform(-3, 2) * (points @ turn.T + random.uniform(-500, 500, 3))


@pytest.mark.parametrize("seed", range(6))
def test_axes_unit_and_origin(model, wanted, tmp_path, seed):
    found = annotate(model, table_of(moved(mouse(1), seed)), tmp_path / "m.csv")
    np.testing.assert_allclose(found.probability, wanted.probability, atol=0.01)
    np.testing.assert_allclose(found.forward, wanted.forward, atol=0.01)
    # The sign of a turn is that of the file's axes.
    np.testing.assert_allclose(abs(found.turn), abs(wanted.turn), atol=0.01)


def test_the_axes_of_the_training_data(wanted, tmp_path):
    found = annotate(train(tmp_path, moved(mouse(0), 3)), table_of(mouse(1)), tmp_path / "m.csv")
    assert adjusted_rand_score(found.states(), wanted.states()) > 0.99


def test_a_named_axis_gives_what_the_found_one_does(model, wanted, tmp_path):
    table = table_of(mouse(1)[..., [0, 2, 1]] * [1, -1, 1])
    found = annotate(model, table, tmp_path / "m.csv", up="-y")
    assert (found.states() == wanted.states()).mean() > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_dropped_rows_and_the_order_of_rows_and_columns(model, wanted, tmp_path, seed):
    random = np.random.default_rng(seed)
    table = table_of(mouse(1))
    rows = np.r_[0, len(table) - 1, random.permutation(np.arange(1, len(table) - 1))[30:]]
    found = annotate(model, table.iloc[rows, random.permutation(15)], tmp_path / "m.csv")
    assert np.array_equal(found.seconds, wanted.seconds)
    assert (found.states() == wanted.states()).mean() > 0.97


def test_a_loss_changes_only_the_time_that_was_lost(model, wanted, tmp_path):
    found = annotate(model, table_of(mouse(1)).drop(index=range(200, 300)), tmp_path / "m.csv")
    assert np.flatnonzero(~found.seen).tolist() == list(range(199, 300))
    assert np.isnan(found.probability[~found.seen]).all()
    assert (found.states() == wanted.states())[found.seen].mean() > 0.97


def test_the_frame_rate(model, wanted, tmp_path):
    found = annotate(model, table_of(mouse(1).repeat(3, 0)[:-2]), tmp_path / "m.csv", 3 * FPS)
    np.testing.assert_allclose(found.probability, wanted.probability, atol=0.01)


def test_the_folders_name_the_other_files_and_our_own_outputs(model, wanted, tmp_path):
    folder = tmp_path / "DLC_shuffle1"
    folder.mkdir()
    for seed in (1, 2, 3):
        points = mouse(1) if seed == 1 else moved(mouse(seed), seed)[: 40 * seed * 4]
        table_of(points).to_csv(folder / f"m{seed}DLC_resnet50_aJan1shuffle1_500.csv")
    table_of(mouse(4)[:4]).to_csv(tmp_path / "short.csv")
    sta.overlay(model, tmp_path / "short.csv", folder / "overlay.mp4", frame_rate=FPS, up="z")
    model.export(folder, folder / "behaviours.csv", frame_rate=FPS)
    found = model.annotate(tmp_path / "DLC_shuffle1", frame_rate=FPS)
    assert len(found) == 3
    assert np.array_equal(found[0].probability, wanted.probability)


@pytest.mark.filterwarnings("ignore:.*interpolated", "ignore:.*unlike the training footage")
@pytest.mark.usefixtures("no_report")
def test_a_video_keeps_its_own_clock_under_a_run_that_was_given_a_rate(arena, tmp_path):
    poses = arena.walk([("walk", 30), ("rest", 30)] * 2, (100, 30, 0))
    video = arena.film(tmp_path / "a.mp4", [poses])
    model = sta.train(video, tmp_path / "run", follow="above", fields=2, frame_rate=arena.fps)
    frames = [to_picture(frame) for _, frame in read_video(video, fps=2 * arena.fps)]
    write_animation(tmp_path / "fast.mp4", frames, 2 * arena.fps)
    (usual,) = model.annotate(shutil.copy(video, tmp_path / "copy.mp4"))
    (fast,) = model.annotate(tmp_path / "fast.mp4")
    assert np.array_equal(fast.seconds, usual.seconds)
    assert (fast.states() == usual.states()).mean() > 0.95
