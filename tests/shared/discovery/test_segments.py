"""From soft masks to objects: outlines, regions, exports and their scores."""

import json
import re

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy import ndimage
from torch.nn import functional

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import ArrayImages, Resize, open_images, open_labels
from unbraid.shared.discovery import (
    Cues,
    Objects,
    Parse,
    Segmenter,
    evaluate,
    to_labels,
)
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.report import write_animation

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

COLOURS = torch.tensor([[0.5, 0.5, 0.5], [0.9, 0.1, 0.1], [0.1, 0.1, 0.9]])


class ByColour(Segmenter):
    """Gives grey, red and blue a slot each, on a grid as coarse as a backbone's."""

    num_slots, view, cache = 8, Resize(20, 20), FeatureCache(None)
    model = torch.nn.Identity()

    def find(self, inputs):
        masks = (-8 * (inputs - COLOURS[:, :, None, None]).norm(dim=1)).softmax(0)
        return Objects(functional.pad(masks, (0, 0, 0, 0, 0, 5)), torch.eye(8, 3))

    def survey(self, inputs):
        found = self.find(inputs)
        tokens = found.masks[:3]
        return found, Cues(tokens, 1 - 2 * tokens[0], tokens, inputs, 0.05)


def scene(discs, size=(400, 300)):
    """Discs as (x, y, radius, colour) on grey, and their true labels."""
    photo, truth = Image.new("RGB", size, (128, 128, 128)), Image.new("L", size)
    for number, (x, y, radius, colour) in enumerate(discs, 1):
        ImageDraw.Draw(photo).circle((x, y), radius, tuple((255 * COLOURS[colour]).int().tolist()))
        ImageDraw.Draw(truth).circle((x, y), radius, number)
    return np.array(photo), np.array(truth)


THREE = [(80, 90, 45, 1), (300, 200, 60, 1), (120, 230, 35, 2)]


def parsed(photo):
    pixels, model = torch.from_numpy(photo).permute(2, 0, 1), ByColour()
    return Parse(model, model.cache.compute(pixels, model.view), pixels)


def best_iou(labels, truth, number):
    true = truth == number
    return max(
        (true & (labels == k)).sum() / (true | (labels == k)).sum() for k in np.unique(labels)
    )


def test_outlines_lie_on_the_edges_and_look_alikes_are_apart():
    photo, truth = scene(THREE)
    parse = parsed(photo)
    labels, blocky = parse.labels.numpy(), to_labels(parse.raw.masks, truth.shape).numpy()
    assert min(best_iou(labels, truth, number) for number in (1, 2, 3)) > 0.97
    assert best_iou(blocky, truth, 3) < 0.95
    assert parse.segments.objects.tolist() == [True, True, True, False]
    assert labels[200, 300] == 0  # the largest comes first
    assert (parse.segments.scores.diff() < 0).all()


@pytest.mark.parametrize("count", [0, 1, 5])
def test_the_number_of_objects_follows_the_photo(count):
    discs = [(50 + 75 * n, 80 + 140 * (n % 2), 30, 1) for n in range(count)]
    assert parsed(scene(discs)[0]).segments.objects.sum() == count


def test_specks_are_absorbed_and_slots_bound_the_segments():
    many = [(40 + 80 * x, 50 + 100 * y, 24, 1) for x in range(5) for y in range(3)]
    assert len(parsed(scene(many)[0]).labels.unique()) == ByColour.num_slots
    labels = parsed(scene([*THREE, (330, 50, 6, 2)])[0]).labels.numpy()
    assert sum(ndimage.label(labels == k)[1] for k in np.unique(labels)) == 4


@pytest.mark.parametrize("size", [(1, 1), (2, 300), (700, 3), (31, 17)])
def test_any_shape_of_photo_is_parsed(size):
    assert parsed(scene(THREE, size)[0]).labels.shape == size[::-1]


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "in/trip").mkdir(parents=True)
    (tmp_path / "out").mkdir()
    for name, discs in {"a.png": THREE, "trip/b.png": THREE[:1], "trip/b.jpg": []}.items():
        Image.fromarray(scene(discs)[0]).save(tmp_path / "in" / name)
    return tmp_path / "in"


@pytest.mark.parametrize("polygons", [False, True])
def test_the_objects_are_exported_alike_in_every_format(photos, polygons):
    out = photos.parent / "out"
    ByColour().export(photos, out, polygons=polygons)
    coco, truth = COCO(out / "objects/coco.json"), scene(THREE)[1]
    entries = coco.imgToAnns[1]
    lines = (out / "objects/yolo/labels/a.txt").read_text().splitlines()
    for place, (entry, line, number) in enumerate(zip(entries, lines, (2, 1, 3), strict=True)):
        assert isinstance(entry["segmentation"], list) == polygons
        assert best_iou(coco.annToMask(entry), truth, number) > 0.96
        x, y, radius, _ = THREE[number - 1]
        box = [x - radius, y - radius, 2 * radius + 1, 2 * radius + 1]
        assert entry["bbox"] == pytest.approx(box, abs=2)
        assert [*Image.open(out / f"objects/crops/a.png/{place}.jpg").size] == entry["bbox"][2:]
        corners = np.array(line.split()[1:], float).reshape(-1, 2) * (400, 300)
        assert np.hypot(*(corners - (x + 0.5, y + 0.5)).T) == pytest.approx(radius + 0.5, abs=2)
    assert (out / "objects/yolo/labels/trip/b.jpg.txt").read_text() == ""  # b.png is there too
    groups = [line.split(",")[4] for line in (out / "objects/table.csv").read_text().splitlines()]
    assert groups[1:] == ["0", "0", "1", "0"]
    assert "group 1: 1 object" in (out / "report.html").read_text()


@pytest.mark.parametrize("file", ["instances.json", "objects/coco.json"])
def test_coco_files_find_their_photos_even_when_moved(photos, file):
    ByColour().export(photos, photos.parent / "out")
    (photos.parent / "deep/er").mkdir(parents=True)
    moved = (photos.parent / "out").rename(photos.parent / "deep/er/out")
    assert evaluate(ByColour(), open_images(moved / file, "eval")).scores["model"]["mbo"] == 1


def test_an_export_replaces_only_its_own_files_and_only_when_it_is_whole(photos):
    out = photos.parent / "out"
    ByColour().export(photos, out)
    (out / "masks/mine.png").write_text("mine")
    images, before = open_images(photos), sorted(out.rglob("*"))
    (photos / "trip/b.png").unlink()
    with pytest.raises(InputError):
        ByColour().export(images, out)
    assert sorted(out.rglob("*")) == before
    ByColour().export(photos / "a.png", out)
    assert sorted(file.name for file in (out / "masks").iterdir()) == ["a.png.png", "mine.png"]


def test_detection_scores_are_those_of_pycocotools_on_the_export(tmp_path):
    """The third disc is missing from the truth, and one true disc is missing from the photo."""
    photo, truth = scene(THREE)[0], scene([*THREE[1:], (330, 50, 30, 1)])[1]
    images = ArrayImages([photo], [truth])
    scores = evaluate(ByColour(), images).scores["model"]
    ByColour().export(images, tmp_path)
    found = json.loads((tmp_path / "objects/coco.json").read_text())
    from pycocotools import mask as masks

    codes = [masks.encode(np.asfortranarray(truth == n, np.uint8)) for n in (1, 2, 3)]
    true = COCO()
    common = {"image_id": 1, "category_id": 1, "iscrowd": 0, "area": 1}
    entries = [common | {"id": n, "segmentation": code} for n, code in enumerate(codes, 1)]
    true.dataset = found | {"annotations": entries}
    true.createIndex()
    oracle = COCOeval(true, true.loadRes(found["annotations"]), "segm")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    assert [scores["ap50"], scores["ar"]] == pytest.approx(oracle.stats[[1, 8]])
    assert 0.3 < scores["ap50"] < 0.7
    assert (scores["corloc"], scores["segments"]) == (1, 4)


def test_more_objects_than_slots_are_pointed_out():
    photo, truth = scene([(40 + 80 * x, 50 + 100 * y, 24, 1) for x in range(5) for y in range(2)])
    said = evaluate(ByColour(), ArrayImages([photo], [truth])).warnings
    assert any("more objects than the 8 slots" in warning for warning in said)


@pytest.mark.parametrize(
    ("folders", "name", "colours"),
    [(("images", "masks"), "a.png", False), (("PNGImages", "PedMasks"), "a_mask.png", True)],
)
def test_a_folder_of_label_pngs_is_truth(tmp_path, folders, name, colours):
    photo, truth = scene(THREE)
    labels = np.array([[0, 0, 0], [0, 0, 9], [0, 9, 0], [9, 0, 0]], np.uint8)[truth]
    for folder, file, values in zip(folders, ("a.jpg", name), (photo, labels), strict=True):
        (tmp_path / folder).mkdir()
        grey = values is labels and not colours
        Image.fromarray(60 * truth if grey else values).save(tmp_path / folder / file)
    apart = open_labels(tmp_path / folders[1], open_images(tmp_path / folders[0]), flag="--labels")
    for images in (open_images(tmp_path, "eval"), apart):
        assert np.array_equal(images.truth(0).instances, truth)
    with pytest.warns(InputWarning, match="taken for masks"):
        assert len(open_images(tmp_path, "train")) == 1


def test_the_frames_of_a_video_are_photos(tmp_path):
    frames = [Image.fromarray(scene([(60 + 10 * n, 150, 40, 1)])[0]) for n in range(21)]
    write_animation(tmp_path / "clip.mp4", frames, 10)
    (out := tmp_path / "out").mkdir()
    ByColour().export(tmp_path / "clip.mp4", out, fps=2)
    coco = COCO(out / "objects/coco.json")
    assert coco.imgs[2]["file_name"] == "clip_00000.500s.jpg"
    lefts = [entry["bbox"][0] for entry in coco.anns.values()]
    assert lefts == pytest.approx([20, 70, 120, 170, 220], abs=2)
    assert len(open_images(out / "objects/coco.json", "eval")) == 5


def test_the_reports_agreement_is_that_of_the_exported_objects(photos):
    class LeftHanded(ByColour):
        """Its segments survive a flip, but it takes only those on the left for objects."""

        def propose(self, parse):
            return [each for each in parse.segment_objects() if each.left < 200]

    for model, agreement in ((ByColour(), "0.9|1.00"), (LeftHanded(), "0.00")):
        out = model.export(photos / "trip/b.png", photos.parent / type(model).__name__)
        assert re.search(f"other tries at ({agreement})", (out / "report.html").read_text())
