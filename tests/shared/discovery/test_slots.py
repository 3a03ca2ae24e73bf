"""Models of plain slots: their masks, scores and files."""

import csv
import json

import numpy as np
import pycocotools.mask
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from torch.nn import functional

from unbraid.shared.data import ArrayImages, GroundTruthMasks, Resize
from unbraid.shared.discovery import (
    Objects,
    Segmenter,
    evaluate,
    grid_masks,
    to_labels,
)
from unbraid.shared.discovery.exports._analysis import SlotResult
from unbraid.shared.discovery.exports._coco import CocoWriter
from unbraid.shared.discovery.exports._slots import SlotWriter
from unbraid.shared.encoders import FeatureCache


class ByChannel(Segmenter):
    """Finds the red, the green and the blue."""

    num_slots, view, cache = 3, Resize(64, 64), FeatureCache(None)
    model = torch.nn.Identity()

    def find(self, inputs):
        return Objects(inputs, inputs.mean((1, 2))[:, None])


def stripes(height=40, width=80):
    labels = np.zeros((height, width), np.uint8)
    labels[:, width // 4 : width // 2], labels[height // 2 :, width // 2 :] = 1, 2
    return (255 * np.eye(3, dtype=np.uint8))[labels], labels


def test_labels_are_the_argmax_of_resized_masks():
    masks = torch.rand(5, 4, 6)
    wanted = functional.interpolate(masks[None], (37, 23), mode="bilinear")[0].argmax(0)
    assert torch.equal(to_labels(masks, (37, 23)).long(), wanted)


@pytest.mark.parametrize("count", [1, 2, 6, 7, 24])
def test_the_grid_has_as_many_equal_blocks_as_slots(count):
    masks = grid_masks(count, (240, 240))
    assert (masks.sum(0) == 1).all()
    assert masks.mean((1, 2)).tolist() == pytest.approx([1 / count] * count, rel=0.03)


@pytest.mark.parametrize("protocol", ["standard", "coda"])
def test_a_perfect_model_scores_one_under_either_protocol(protocol):
    image, labels = stripes(512, 1024)
    images = ArrayImages([image, image * 0], [labels, labels * 0])
    result = evaluate(ByChannel(), images, protocol=protocol)
    for row in ("model", "kmeans"):
        assert result.scores[row]["fg_ari"] == pytest.approx(1, abs=0.02)
        assert result.scores[row]["mbo"] == pytest.approx(1, abs=0.02)
    assert result.scores["grid"]["mbo"] < 0.7
    assert result.without_objects == 1
    assert protocol in result.table().caption


def test_crowds_are_dropped_or_are_background():
    class Crowded(ArrayImages):
        def truth(self, index):
            labels = super().truth(index).instances
            crowd = (labels == 1) & (torch.arange(64)[:, None] < 32)
            return GroundTruthMasks(labels * ~crowd, crowd=crowd)

    images = Crowded(*([part] for part in stripes(64, 64)))
    mbo = {
        p: evaluate(ByChannel(), images, protocol=p).scores["model"]["mbo"]
        for p in ("standard", "coda")
    }
    assert mbo == pytest.approx({"standard": 1, "coda": 0.75}, abs=0.01)


def test_collapse_is_reported():
    class Collapsed(ByChannel):
        def find(self, inputs):
            return super().find(inputs * 0)

    said = " ".join(evaluate(Collapsed(), ArrayImages(*([part] for part in stripes()))).warnings)
    assert "collapsed" in said
    assert "no better than the `kmeans`" in said


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_exports_agree_with_the_photo_and_with_each_other(tmp_path):
    image, labels = stripes(128, 256)
    names = ["a/shot.png", "a/shot.tif", "b/shot.png", "café 写真.png"]
    sideways = Image.Exif()
    sideways[0x0112] = 6
    for name in names:
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.rot90(image)).save(tmp_path / "in" / name, exif=sideways)
    out = tmp_path / "out"
    out.mkdir()
    ByChannel().export(tmp_path / "in", out)

    coco = COCO(out / "instances.json")
    rows = list(csv.DictReader((out / "objects.csv").read_text("utf-8").splitlines()))
    assert [image["file_name"] for image in coco.dataset["images"]] == names
    assert len(rows) == 12
    for row, annotation in zip(rows, coco.dataset["annotations"], strict=True):
        mask = np.array(Image.open(out / "masks" / f"{row['image']}.png"))
        assert (mask != labels).mean() < 0.001
        assert Image.open(out / "overlays" / f"{row['image']}.jpg").size == (256, 128)
        y, x = np.nonzero(mask == int(row["slot"]))
        assert np.array_equal(coco.annToMask(annotation), mask == int(row["slot"]))
        wanted = [len(x), x.mean() + 0.5, y.mean() + 0.5, x.min(), np.ptp(y) + 1]
        columns = ("area", "centre_x", "centre_y", "left", "height")
        assert [float(row[name]) for name in columns] == pytest.approx(wanted, abs=0.01)
    np.testing.assert_allclose(np.load(out / "slots.npy")[3, :, 0], [0.5, 0.25, 0.25], atol=0.01)
    assert len(coco.loadRes(coco.dataset["annotations"]).anns) == 12


@pytest.mark.parametrize("size", [(1100, 1000), (3, 400_000)])
def test_a_large_photo_gets_the_labels_of_plain_bilinear_resizing(size):
    masks = torch.rand(5, 6, 4, generator=torch.Generator().manual_seed(0))
    masks[3], masks[4] = masks[0], 0
    resized = torch.nn.functional.interpolate(masks[None], size, mode="bilinear")[0]
    labels = to_labels(masks, size).long()
    assert labels.max() == 2
    torch.testing.assert_close(resized.gather(0, labels[None])[0], resized.amax(0))


@pytest.mark.parametrize("size", [(1, 1), (7, 5), (40, 61)])
def test_the_slots_files_measure_what_the_masks_do(size, tmp_path):
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(3, size, generator=generator).byte()
    attention = torch.rand(3, 6, 4, generator=generator)
    with CocoWriter(tmp_path / "instances.json", {}, ["object"]) as coco:
        writer = SlotWriter(tmp_path, coco)
        writer.add("a.png", SlotResult(labels, Objects(attention, torch.zeros(3, 2))))
        writer.finish()
    rows = list(csv.DictReader((tmp_path / "objects.csv").read_text().splitlines()))
    annotations = json.loads((tmp_path / "instances.json").read_text())["annotations"]
    assert [int(row["slot"]) for row in rows] == labels.unique().tolist()
    for row, annotation in zip(rows, annotations, strict=True):
        mask = labels == int(row["slot"])
        code = pycocotools.mask.encode(np.asfortranarray(mask.numpy(), np.uint8))
        assert annotation["segmentation"]["counts"] == code["counts"].decode()
        assert annotation["bbox"] == pycocotools.mask.toBbox(code).tolist()
        y, x = (mask.nonzero() + 0.5).mean(0).tolist()
        measured = [float(row[name]) for name in ("area", "centre_x", "centre_y")]
        assert measured == pytest.approx([int(mask.sum()), x, y], abs=0.006)
        shares = functional.adaptive_avg_pool2d(mask[None].float(), (6, 4))[0]
        score = (attention[int(row["slot"])] * shares).sum() / shares.sum()
        assert float(row["score"]) == pytest.approx(float(score), abs=1e-4)
