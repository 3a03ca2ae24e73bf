"""`find` and `similar`, from a user's photos to the files that they get."""

import json
import subprocess
import sys

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from unbraid import psa
from unbraid.psa.cli import main
from unbraid.psa.finding import _finder
from unbraid.shared import InputError
from unbraid.shared.data import decode_mask
from unbraid.shared.discovery import Instance

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def run(*words):
    return main([str(word) for word in words])


@pytest.fixture(scope="module")
def found(discs):
    return psa.find(discs.photos, discs.folder / "found")


@pytest.fixture
def tiny(colour_dinov2):
    return {"backbone": colour_dinov2, "image_size": 112}


def test_find_lists_every_disc_and_nothing_else(discs, found):
    for number in range(6):
        pairs, listed = discs.matched(found, number)
        assert len(pairs) == listed == 9
    table = pd.read_csv(found / "objects/table.csv")
    sums = pd.read_csv(found / "objects/counts.csv").groupby("image")[["count", "area"]].sum()
    assert sums.values.tolist() == table.groupby("image").area.agg(["size", "sum"]).values.tolist()
    true_areas = [mask.sum() for number in range(6) for _, mask in discs.scatter(number)[1]]
    assert table.area.sum() == pytest.approx(sum(true_areas), rel=0.07)
    overlay = np.asarray(Image.open(found / "overlays/0.png.jpg"), float)
    assert abs(overlay[:2] - discs.scatter(0)[0][:2]).mean() < 5


def test_the_groups_are_the_kinds(discs, found):
    groups = pd.read_csv(found / "objects/table.csv", index_col="id").group
    pairs = [pair for number in range(6) for pair in discs.matched(found, number)[0]]
    assert len({(kind, groups[entry["id"]]) for kind, entry in pairs}) == groups.nunique() == 2


def test_photos_that_the_net_explains_need_no_backbone_and_no_scikit_learn(discs, tmp_path):
    code = f"""
import sys
from unbraid import psa
from unbraid.shared.encoders import FeatureCache
FeatureCache.of = None
psa.find({str(discs.photos)!r}, {str(tmp_path)!r})
print(*{{"sklearn", "matplotlib", "accelerate"}} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []


def test_the_slots_files_are_written_only_when_asked(discs, found, tiny, tmp_path):
    files = ["masks", "objects.csv", "slots.npy", "instances.json"]
    assert not any((found / name).exists() for name in files)
    psa.find(discs.photos / "0.png", tmp_path, slots=True, **tiny)
    assert all((tmp_path / name).exists() for name in files)
    (plain,) = psa.find(discs.photos / "0.png")
    (slotted,) = psa.find(discs.photos / "0.png", slots=True, **tiny)
    assert plain.slots is None
    assert plain.labels.unique().tolist() == list(range(10))
    assert slotted.slots.shape == (12, 70)


def test_trust_falls_where_objects_are_missed(found, tiny, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(20, 20, 3), dtype="u1")
    psa.find(cv2.resize(noise, (126, 126))[None], tmp_path, **tiny)
    clean = pd.read_csv(found / "objects/photos.csv")
    poor = pd.read_csv(tmp_path / "objects/photos.csv")
    assert clean.trust.min() > poor.trust.max() + 0.2
    assert not clean.flagged.any()
    assert poor.flagged.all()
    assert "Photos to correct first" in (tmp_path / "report.html").read_text()


@pytest.mark.usefixtures("no_backbone")
def test_an_empty_photo_gets_no_objects_and_a_reason(tmp_path):
    (tmp_path / "in").mkdir()
    tifffile.imwrite(tmp_path / "in/blank.tif", np.full((200, 300), 1100, np.uint16))
    dark_frame = np.random.default_rng(0).normal(1100, 5, (200, 300)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "in/noise.tif", dark_frame)
    out = psa.find(tmp_path / "in", tmp_path / "out")
    photos = pd.read_csv(out / "objects/photos.csv")
    assert photos.objects.tolist() == photos.trust.tolist() == [0, 0]
    assert "blank" in photos.reason[0]
    assert "Nothing stands out" in photos.reason[1]
    assert "blank" in (out / "report.html").read_text()
    assert not tifffile.imread(out / "objects/labels/blank.tif.tif").any()


def test_a_lower_score_lengthens_the_list(discs, tmp_path):
    photo = cv2.GaussianBlur(discs.scatter(0)[0], (0, 0), 2)[None]
    long = pd.read_csv(psa.find(photo, tmp_path / "a", min_score=0) / "objects/table.csv").score
    least = long.median() + 1e-4
    short = pd.read_csv(
        psa.find(photo, tmp_path / "b", min_score=least) / "objects/table.csv"
    ).score
    assert short.tolist() == long[long >= least].tolist() != long.tolist()


def test_a_killed_find_goes_on(discs, found, tmp_path, monkeypatch):
    detected = []
    detect = _finder.Finder.detect

    def counted(self, photo):
        detected.append(photo.name)
        if len(detected) == 4:
            raise KeyboardInterrupt
        return detect(self, photo)

    monkeypatch.setattr(_finder.Finder, "detect", counted)
    with pytest.raises(KeyboardInterrupt):
        psa.find(discs.photos, tmp_path)
    psa.find(discs.photos, tmp_path)
    assert len(detected) == 4 + 3
    for name in ("table.csv", "vectors.npy", "labels/0.png.tif", "photos.csv"):
        assert (tmp_path / "objects" / name).read_bytes() == (found / "objects" / name).read_bytes()


def test_corrected_labels_are_not_replaced(discs, tmp_path):
    psa.find(discs.photos / "0.png", tmp_path)
    tifffile.imwrite(tmp_path / "objects/labels/0.png.tif", np.ones((126, 126), np.uint16))
    with pytest.raises(InputError, match=r"0\.png\.tif would be replaced"):
        psa.find(discs.photos / "0.png", tmp_path)


def test_supervision_reads_both_exports_with_every_part(discs, tmp_path):
    supervision = pytest.importorskip("supervision")
    coco = json.loads(discs.coco.read_text())
    first, *others = coco["annotations"]
    both = decode_mask(first["segmentation"], 126, 126) | decode_mask(
        others[3]["segmentation"], 126, 126
    )
    coco["annotations"] = [first | {"segmentation": Instance.of(both).code(126, 126)}]
    (tmp_path / "own.json").write_text(json.dumps(coco | {"images": coco["images"][:1]}))
    out = psa.find(discs.photos, tmp_path / "out", masks=tmp_path / "own.json", polygons=True)
    yolo = out / "objects/yolo"
    read = supervision.DetectionDataset
    for data in (
        read.from_yolo(f"{yolo}/images", f"{yolo}/labels", f"{yolo}/data.yaml", force_masks=True),
        read.from_coco(str(discs.photos), str(out / "objects/coco.json"), force_masks=True),
    ):
        ((mask,),) = (each.mask for each in data.annotations.values())
        assert data.classes == ["object"]
        assert (mask & both).sum() > 0.8 * (mask | both).sum()
    assert np.load(out / "objects/vectors.npy").shape[0] == 1


def test_a_users_masks_keep_their_classes(discs, tmp_path):
    psa.find(discs.photos, tmp_path, masks=discs.coco)
    wanted = [discs.classes[kind] for number in (0, 1) for kind, _ in discs.scatter(number)[1]]
    assert pd.read_csv(tmp_path / "objects/table.csv")["class"].tolist() == wanted


@pytest.mark.parametrize("source", ["objects/labels", "objects/rois", "objects/yolo"])
def test_each_export_is_read_back_as_the_same_objects(discs, found, tmp_path, source):
    psa.find(discs.photos, tmp_path, masks=found / source)
    before, after = (
        pd.read_csv(out / "objects/table.csv").sort_values(["image", "top", "left"])
        for out in (found, tmp_path)
    )
    assert after.area.tolist() == pytest.approx(before.area.tolist(), rel=0.08)


@pytest.mark.usefixtures("second_device")
@pytest.mark.parametrize("vectors", ["appearance", "backbone"])
def test_from_photos_to_a_search(photo_folder, tiny_dinov2, tmp_path, capsys, monkeypatch, vectors):
    monkeypatch.setattr("unbraid.psa.finding._survey._EXPLAINED", int(vectors == "backbone"))
    out = tmp_path / "found"
    flags = ["--backbone", tiny_dinov2, "--image-size", 112, "--judge=2"]
    assert run("find", photo_folder, "--out", out, *flags) == 0
    assert "The least trustworthy photos" in (out / "report.html").read_text()
    coco = json.loads((out / "objects/coco.json").read_text())
    assert coco["info"]["model"]["vectors"] == vectors
    first = min((a for a in coco["annotations"] if a["image_id"] == 1), key=lambda a: a["area"])
    image = coco["images"][0]
    y, x = np.argwhere(decode_mask(first["segmentation"], image["height"], image["width"]))[0]
    assert run("similar", out, image["file_name"], "--at", f"{x},{y}", "--count", 3) == 0
    assert len(list((out / "similar").glob("[!.]*"))) == 2

    stored = np.load(out / "objects/vectors.npy")
    listed = psa.similar(out, photo_folder / image["file_name"], (x, y), count=3)
    nearest_first = np.argsort(-stored @ stored[first["id"] - 1])
    assert [match.id - 1 for match in listed] == nearest_first[1:4].tolist()
    copy = tmp_path / "new.png"
    Image.open(photo_folder / image["file_name"]).save(copy)
    (nearest,) = psa.similar(out, copy, (x, y), count=1)
    assert (nearest.id, nearest.similarity) == (first["id"], pytest.approx(1, abs=1e-3))
    capsys.readouterr()
    assert run("similar", out, copy, "--at", "9999,0") == 2
    assert "outside" in capsys.readouterr().err
