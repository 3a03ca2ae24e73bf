"""`train --labelled`: what it learns, and that it never leaves the user worse off in silence."""

import json

import numpy as np
import pytest
import tifffile
import torch
import yaml

from unbraid import psa
from unbraid.psa.finding import ObjectNet, _finder
from unbraid.psa.recipes.objects._check import Check
from unbraid.shared import InputError, InputWarning

pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
    pytest.mark.usefixtures("no_backbone"),
]
QUICK = {"preset": "objects", "batch_size": 2, "precision": "fp32"}


@pytest.fixture(autouse=True)
def _few_examples(monkeypatch):
    monkeypatch.setattr("unbraid.psa.recipes.objects._crops._SCENES", 4)
    monkeypatch.setattr("unbraid.psa.recipes.objects._crops._CROPS", 40)


def teaching(run):
    return json.loads((run / "teaching.json").read_text())


def test_a_corrected_export_teaches_which_objects_count(discs, tmp_path):
    """The user erases the peas from two label TIFFs, as in napari, and says that they are done."""
    labels = psa.find(discs.photos, tmp_path / "found") / "objects/labels"
    for number in (0, 1):
        corrected = tifffile.imread(labels / f"{number}.png.tif")
        for kind, mask in discs.scatter(number)[1]:
            if kind == 1:
                corrected[corrected == np.median(corrected[mask])] = 0
        tifffile.imwrite(labels / f"{number}.png.tif", corrected)
    complete = ("0.png", "1.png")
    settings = QUICK | {"labelled": str(labels), "complete": complete, "steps": 40}
    with pytest.warns(InputWarning, match="4 label file.* still as Unbraid wrote them"):
        model = psa.train(discs.photos, tmp_path / "run", **settings)
    check = teaching(tmp_path / "run")
    assert check["photos"] == check["complete"] == list(complete)
    assert check["scores"]["taught"]["f1"] == 1 > check["scores"]["find"]["f1"]
    assert check["scores"]["taught"]["relative_count_error"] == 0
    assert "The taught net is kept" in (tmp_path / "run/report.html").read_text()

    packed = psa.pack(tmp_path / "run", tmp_path / "packed")
    assert "0.png" not in (packed / "config.json").read_text()
    out = psa.load(packed).export(discs.photos, tmp_path / "out")
    pairs, listed = discs.matched(out, 5)
    berries = [kind for kind, _ in discs.scatter(5)[1] if kind == 0]
    assert [kind for kind, _ in pairs] == berries
    assert listed == len(berries) == len(model.segment(discs.photos / "5.png")[0].objects)
    assert not (out / "masks").exists()


@pytest.mark.usefixtures("no_report", "second_device")
def test_classes_are_learned(discs, tmp_path):
    model = psa.train(discs.photos, tmp_path / "run", labelled=str(discs.coco), steps=1, **QUICK)
    assert teaching(tmp_path / "run")["class_accuracy"] == 1
    out = psa.load(model.run.path).export(discs.photos, tmp_path / "out")
    pairs, listed = discs.matched(out, 5)
    assert len(pairs) == listed == 9
    assert yaml.safe_load((out / "objects/yolo/data.yaml").read_text())["names"] == [*discs.classes]
    assert [entry["category_id"] - 1 for _, entry in pairs] == [kind for kind, _ in pairs]


def test_a_net_that_got_worse_gives_way_to_find(discs, tmp_path):
    settings = QUICK | {"labelled": str(discs.coco), "steps": 2, "learning_rate": 0.3}
    psa.train(discs.photos, tmp_path / "run", **settings)
    scores = teaching(tmp_path / "run")["scores"]
    assert scores["taught"]["pq"] < scores["find"]["pq"]
    assert scores["threshold"]["f1"] > 0.5
    assert "gives the objects of `find`" in (tmp_path / "run/report.html").read_text()
    kept = psa.load(tmp_path / "run").net.state_dict()
    torch.testing.assert_close(kept, ObjectNet.pretrained().state_dict())


def test_without_labels_a_run_is_find_and_says_so(discs, tmp_path, monkeypatch):
    model = psa.train(discs.photos, tmp_path / "run", preset="objects")
    page = (tmp_path / "run/report.html").read_text()
    assert "No corrected photos were given" in page
    assert "Training stopped" not in page
    photo = discs.photos / "0.png"
    assert torch.equal(model.segment(photo)[0].labels, psa.find(photo)[0].labels)
    with pytest.raises(InputError, match="train no slots"):
        psa.compare([model.run.path], discs.photos)

    surveys = []
    survey = _finder.survey
    monkeypatch.setattr(_finder, "survey", lambda reader: surveys.append(0) or survey(reader))
    (tmp_path / "two").mkdir()
    for name in ("0.png", "1.png"):
        (tmp_path / "two" / name).write_bytes((discs.photos / name).read_bytes())
    scores = psa.evaluate(model, tmp_path / "two", labels=discs.coco).scores
    assert len(surveys) == 2 * 2  # once for the model and its start, and once for random weights
    assert scores["model"]["ap50"] == scores["initialised"]["ap50"] == 1
    assert scores["untrained"]["ap50"] < 0.5 < scores["threshold"]["ap50"]


@pytest.mark.parametrize(
    ("complete", "quality", "kept"),
    [(1, 0.81, True), (1, 0.79, False), (4, 0.79, True), (4, 0.7, False)],
)
def test_a_tie_goes_to_the_taught_net_only_after_several_complete_photos(complete, quality, kept):
    scores = {"taught": {"pq": quality}, "find": {"pq": 0.8}}
    photos = list("abcd")
    assert Check(photos, photos[:complete], ["a"], 30, 10, scores).keeps_taught == kept
