"""Teaching behaviours, the time that is none of them, and the time that was not seen."""

import json

import numpy as np
import pandas as pd
import pytest

from unbraid import sta
from unbraid.shared import InputError
from unbraid.sta.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::unbraid.shared.InputWarning")

FPS = 10
BOUT = 30
KINDS = ("rear", "still", "walk", "wag")
BODY = np.array([[10, 0, 2], [3, 3, 2], [3, -3, 2], [-10, 0, 1]], float)


def mouse(seed):
    """Points `(T, 4, 3)`, and the kind of each frame."""
    random = np.random.default_rng(seed)
    kinds = np.concatenate([random.permutation(4) for _ in range(6)]).repeat(BOUT)
    points = BODY + random.normal(0, 0.1, (len(kinds), 4, 3))
    points[..., 0] += np.cumsum(2.0 * (kinds == 2))[:, None]
    points[kinds == 0, :3, 2] += 12
    points[kinds == 3, 3, 1] += 5 * np.sin(np.arange((kinds == 3).sum()))
    return points, kinds


def write(path, points):
    levels = [["model"], ["nose", "left", "right", "tail"], list("xyz")]
    columns = pd.MultiIndex.from_product(levels, names=["scorer", "bodyparts", "coords"])
    path.parent.mkdir(exist_ok=True)
    pd.DataFrame(points.reshape(len(points), -1), columns=columns).to_csv(path)
    return path


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Three mice in train/, one in test/, and all their bouts."""
    folder = tmp_path_factory.mktemp("lab")
    rows = []
    for seed, part in enumerate(["train"] * 3 + ["test"]):
        points, kinds = mouse(seed)
        write(folder / part / f"m{seed}.csv", points)
        rows += [(f"m{seed}", 3 * n, 3 * n + 3, KINDS[k]) for n, k in enumerate(kinds[::BOUT])]
    return folder, pd.DataFrame(rows, columns=["video", "start", "end", "label"])


def teach(lab, bouts, out, **settings):
    bouts.to_csv(out / "labels.csv", index=False)
    labels = out / "labels.csv"
    return sta.train(
        lab[0] / "train", out / "run", labels=labels, frame_rate=FPS, up="z", **settings
    )


def accuracy(model, lab, names):
    """On the test mouse, whose kinds are to get these names."""
    (found,) = model.annotate(lab[0] / "test", frame_rate=FPS)
    return np.mean(np.array(found.names)[found.states()] == np.array(names)[mouse(3)[1][:-1]])


@pytest.fixture(scope="module")
def scored(lab, tmp_path_factory):
    """A run that was taught every bout but those of standing still."""
    out = tmp_path_factory.mktemp("scored")
    return teach(lab, lab[1][lab[1].label != "still"], out), out


def test_unlabelled_time_of_recordings_that_were_scored_throughout_is_other(lab, scored):
    model, out = scored
    assert accuracy(sta.load(out / "run"), lab, ("rear", "other", "walk", "wag")) > 0.9
    result = sta.evaluate(model, lab[0] / "test", labels=out / "labels.csv", frame_rate=FPS)
    scores = result.scores
    assert scores["model"]["whole_accuracy"] > 0.9 > 0.5 > scores["chance"]["whole_accuracy"]
    assert scores["model"]["time_error"] < 0.1
    table = result.tables()["Behaviours against labels"]
    assert [row[0] for row in table.rows] == ["rear", "wag", "walk", "other"]


def test_eval_shows_that_a_run_without_other_names_time_that_people_left_out(lab, tmp_path):
    model = teach(lab, lab[1][lab[1].label != "still"], tmp_path, unlabelled="taught")
    assert list(model.names) == ["rear", "wag", "walk"]
    labels = tmp_path / "labels.csv"
    scores = sta.evaluate(model, lab[0] / "test", labels=labels, frame_rate=FPS).scores["model"]
    assert scores["frame_accuracy"] > 0.9 > 0.76 > scores["whole_accuracy"]


@pytest.mark.parametrize("taught", [("rear", "walk"), ("wag",), KINDS])
@pytest.mark.usefixtures("no_report")
def test_a_few_examples_leave_what_is_unlike_them_to_other(lab, tmp_path, taught):
    bouts = lab[1][lab[1].label.isin(taught)].groupby(["video", "label"]).head(2)
    model = teach(lab, bouts, tmp_path, unlabelled="unknown")
    assert ("other" in model.names) == (taught != KINDS)
    assert accuracy(model, lab, [kind if kind in taught else "other" for kind in KINDS]) > 0.8


def test_the_report_leads_with_cross_validation_and_suggests_bouts(lab, tmp_path):
    bouts = lab[1].groupby(["video", "label"]).head(1)
    model = teach(lab, bouts, tmp_path)
    page = (tmp_path / "run/report.html").read_text()
    assert page.index("Precision and recall") < page.index("Each behaviour")
    assert "restart agreement" not in page
    scores = model.evaluation.scores
    assert min(scores[row]["cv_accuracy"] for row in ("model", "forest")) > 0.85
    assert f"{scores['model']['cv_strict_accuracy']:.0%} of the labelled time gets its own" in page
    assert scores["model"]["cv_strict_accuracy"] <= scores["model"]["cv_accuracy"]
    assert scores["commonest"]["cv_accuracy"] == pytest.approx(0.25, abs=0.01)

    project = tmp_path / "run/label_next.boris"
    observations = json.loads(project.read_text())["observations"].values()
    events = [event for observation in observations for event in observation["events"]]
    assert len(events) == 2 * (12 + 30)
    again = sta.train(lab[0] / "train", tmp_path / "again", labels=project, frame_rate=FPS, up="z")
    assert accuracy(again, lab, KINDS) > 0.85


def test_cross_validation_of_shuffled_labels_is_at_chance(lab, tmp_path):
    bouts = lab[1].assign(label=np.random.default_rng(0).permutation(lab[1].label))
    model = teach(lab, bouts, tmp_path)
    assert model.evaluation.scores["model"]["cv_accuracy"] < 0.45
    assert any("less than half" in warning for warning in model.evaluation.warnings)


def test_trees_are_packed_only_as_public_data_and_keep_their_names(lab, scored, tmp_path):
    model, out = scored
    with pytest.raises(InputError, match="trees"):
        sta.pack(out / "run", tmp_path / "packed")
    packed = sta.load(sta.pack(out / "run", tmp_path / "packed", public_data=True))
    (ours,), (theirs,) = (m.annotate(lab[0] / "test", frame_rate=FPS) for m in (model, packed))
    assert theirs.names == ours.names
    np.testing.assert_array_equal(theirs.probability, ours.probability)


def test_a_lost_animal_has_no_behaviour_in_any_output(lab, scored, tmp_path):
    model, out = scored
    points, _ = mouse(3)
    (whole,) = model.annotate(write(tmp_path / "data/whole.csv", points), frame_rate=FPS)
    points[200:500] = np.nan
    (lost,) = model.annotate(write(tmp_path / "data/lost.csv", points), frame_rate=FPS)
    assert np.flatnonzero(~lost.seen).tolist() == list(range(199, 500))
    assert np.mean(lost.states()[lost.seen] == whole.states()[lost.seen]) > 0.95

    (tmp_path / "groups.csv").write_text("video,group\nwhole,a\nlost,b\n")
    given = [str(out / "run"), str(tmp_path / "data"), "--frame-rate", "10", "--out"]
    assert main(["annotate", *given, str(tmp_path / "a.csv")]) == 0
    groups = ["--groups", str(tmp_path / "groups.csv"), "--bin-minutes", "0.2"]
    assert main(["compare", *given, str(tmp_path / "compared"), *groups]) == 0
    rows = pd.read_csv(tmp_path / "a.csv").query("video == 'lost.csv' and 20 <= seconds < 50")
    assert rows[["probability", "speed", "x", "forward"]].isna().all(axis=None)
    assert rows.reason.notna().all()
    bouts = pd.read_csv(tmp_path / "a.bouts.csv").query("video == 'lost.csv'")
    assert bouts.duration.sum() == pytest.approx(71.9 - 30.1)
    usage = pd.read_csv(tmp_path / "compared/usage.csv").query("subject == 'lost.csv'")
    assert usage.usage.sum() == pytest.approx(1, abs=1e-4)
    assert set(usage.unseen_seconds) == {30.1}
    assert pd.read_csv(tmp_path / "compared/course.csv").usage.isna().sum() == 2 * 4
    assert rows.reason.iloc[0] in (tmp_path / "compared/report.html").read_text()


def test_another_kind_of_body_gets_no_answer(scored, tmp_path):
    points, _ = mouse(3)
    points[:, 1:3, 2] += 150  # its flanks are high above its nose
    (found,) = scored[0].annotate(write(tmp_path / "a/stork.csv", points), frame_rate=FPS)
    assert set(found.reason) == {"unlike the training footage"}
