"""Many small objects: finding them, learning them, and what is exported of them."""

import json

import cv2
import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image
from pycocotools.coco import COCO
from sklearn.metrics import normalized_mutual_info_score

from unbraid import psa
from unbraid.psa.recipes.objects import _inference
from unbraid.psa.recipes.objects._proposals import _distinct
from unbraid.shared.data import decode_mask
from unbraid.shared.discovery import Instance
from unbraid.shared.discovery.exports._groups import group_vectors
from unbraid.shared.report import encode_mask

COLOURS = {"berry": (200, 50, 60), "pea": (70, 190, 60)}


def scatter(seed):
    """Nine discs of two kinds on a grainy ground, and the kind and mask of each."""
    random, objects = np.random.default_rng(seed), []
    photo = random.normal(40, 3, (126, 126, 3)).astype(np.uint8)
    for place in np.ndindex(3, 3):
        centre, mask = 21 + 42 * np.array(place) + random.integers(-7, 8, 2), np.zeros((126, 126))
        mask = cv2.circle(mask, centre.tolist(), int(random.integers(8, 12)), 1, -1) > 0
        objects.append((kind := int(random.integers(2)), mask))
        photo[mask] = [*COLOURS.values()][kind]
    return photo, objects


@pytest.fixture(scope="module")
def discs(tmp_path_factory, colour_dinov2):
    """A folder of six photos, a COCO file of two of them elsewhere, and the settings."""
    folder, images, annotations = tmp_path_factory.mktemp("discs"), [], []
    (folder / "photos").mkdir()
    for number in range(6):
        photo, objects = scatter(number)
        Image.fromarray(photo).save(folder / f"photos/{number}.png")
        if number < 2:
            images.append({"id": number, "file_name": f"{number}.png", "height": 126, "width": 126})
            annotations += [
                {"image_id": number, "category_id": kind + 1, "segmentation": encode_mask(mask)}
                for kind, mask in objects
            ]
    annotations = [one | {"id": n, "iscrowd": 0} for n, one in enumerate(annotations)]
    kinds = [{"id": n, "name": name} for n, name in enumerate(COLOURS, 1)]
    (folder / "labels").mkdir()
    coco = {"images": images, "annotations": annotations, "categories": kinds}
    (folder / "labels/two.json").write_text(json.dumps(coco))
    return folder, {"backbone": colour_dinov2, "image_size": 112}


def matched(out, number):
    """For each true disc of a photo, its kind and the exported object with an IoU over 0.7."""
    coco = COCO(out / "objects/coco.json")
    listed, pairs = coco.loadAnns(coco.getAnnIds(number + 1)), []
    for kind, mask in scatter(number)[1]:
        masks = ((one, coco.annToMask(one) > 0) for one in listed)
        pairs += [(kind, one) for one, m in masks if (m & mask).sum() > 0.7 * (m | mask).sum()]
    return pairs, len(listed)


@pytest.fixture(scope="module")
def found(discs):
    folder, settings = discs
    return psa.find(folder / "photos", folder / "found", judge=0, **settings)


@pytest.mark.parametrize(("radius", "radii"), [(10, [10]), (3, [3, 20])])
def test_a_glow_is_no_second_object_but_a_disc_with_a_spot_is_one(radius, radii):
    def disc(radius, score):
        return Instance.of(cv2.circle(np.zeros((50, 50)), (25, 25), radius, 1, -1) > 0, score=score)

    kept = _distinct([], [disc(20, 0.7), disc(radius, 0.9)], np.zeros((0, 2)), np.zeros((0, 2)))
    assert [len(one.mask) // 2 for one in kept] == radii


def test_find_lists_every_disc_and_little_else(found):
    for number in range(6):
        pairs, listed = matched(found, number)
        assert len(pairs) == 9 >= listed - 3
    table, counts = (pd.read_csv(found / f"objects/{name}.csv") for name in ("table", "counts"))
    sums = counts.groupby("image")[["count", "area"]].sum()
    assert (
        sums.to_numpy().tolist() == table.groupby("image").area.agg(["size", "sum"]).values.tolist()
    )
    overlay = np.asarray(Image.open(found / "overlays/0.png.jpg"), float)
    assert abs(overlay[:2] - scatter(0)[0][:2]).mean() < 5


def test_trust_falls_where_objects_are_missed(discs, found, tmp_path):
    clutter = cv2.resize(
        np.random.default_rng(0).integers(256, size=(20, 20, 3), dtype="u1"), (126, 126)
    )
    psa.find(clutter[None], tmp_path, judge=0, **discs[1])
    clean, poor = (pd.read_csv(out / "objects/photos.csv").trust for out in (found, tmp_path))
    assert clean.min() > poor.max() + 0.2
    assert "Photos to correct first" in (tmp_path / "report.html").read_text()


def test_a_lower_score_lengthens_the_list(discs, tmp_path):
    photo = cv2.GaussianBlur(scatter(0)[0], (0, 0), 2)[None]
    outs = [psa.find(photo, tmp_path / f"{s}", min_score=s, judge=0, **discs[1]) for s in (0, 0.99)]
    long, short = (pd.read_csv(out / "objects/table.csv").score for out in outs)
    assert short.tolist() == long[long >= 0.99].tolist() != long.tolist()


def test_a_killed_find_goes_on(discs, found, tmp_path, monkeypatch):
    (folder, settings), seen, propose = discs, [], _inference.propose

    def counted(parse):
        seen.append(parse)
        if len(seen) == 4:
            raise KeyboardInterrupt
        return propose(parse)

    monkeypatch.setattr(_inference, "propose", counted)
    with pytest.raises(KeyboardInterrupt):
        psa.find(folder / "photos", tmp_path, judge=0, **settings)
    psa.find(folder / "photos", tmp_path, judge=0, **settings)
    assert len(seen) == 4 + 3
    for name in ("objects/table.csv", "objects/vectors.npy", "masks/0.png.png", "slots.npy"):
        assert (tmp_path / name).read_bytes() == (found / name).read_bytes()


@pytest.mark.filterwarnings("ignore:.*is not packed")
@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.usefixtures("no_report")
def test_the_head_learns_the_discs(discs, tmp_path, labelled):
    folder, settings = discs
    given = {"labelled": str(folder / "labels/two.json")} if labelled else {}
    model = psa.train(
        folder / "photos", tmp_path / "run", steps=60, batch_size=4, hold_out=0, **settings, **given
    )
    assert model.model.active
    packed = psa.pack(tmp_path / "run", tmp_path / "packed")
    assert len(model.segment(folder / "photos/5.png")[0].objects) == 9
    out = psa.load(packed, backbone=settings["backbone"]).export(
        folder / "photos", tmp_path / "out", judge=0
    )
    pairs, listed = matched(out, 5)
    assert len(pairs) == 9 == listed
    names = [*COLOURS] if labelled else ["object"]
    assert yaml.safe_load((out / "objects/yolo/data.yaml").read_text())["names"] == names
    assert [one["category_id"] - 1 for _, one in pairs] == [kind * labelled for kind, _ in pairs]


def test_a_head_that_has_not_learned_gives_way_to_find(discs, found, tmp_path):
    folder, settings = discs
    model = psa.train(folder / "photos", tmp_path / "run", steps=1, hold_out=0, **settings)
    assert "keeps its start" in (tmp_path / "run/report.html").read_text()
    assert len(matched(model.export(folder / "photos", tmp_path / "out", judge=0), 0)[0]) == 9


def test_supervision_reads_both_exports_with_every_part(discs, tmp_path):
    supervision = pytest.importorskip("supervision")
    folder, settings = discs
    coco = json.loads((folder / "labels/two.json").read_text())
    first, *others = coco["annotations"]
    masks = [decode_mask(one["segmentation"], 126, 126) for one in (first, others[3])]
    coco["annotations"] = [first | {"segmentation": encode_mask(both := masks[0] | masks[1])}]
    (tmp_path / "own.json").write_text(json.dumps(coco | {"images": coco["images"][:1]}))
    options = {"masks": tmp_path / "own.json", "polygons": True, "judge": 0}
    out = psa.find(folder / "photos", tmp_path / "out", **options, **settings) / "objects"
    read, yolo = supervision.DetectionDataset, str(out / "yolo")
    for data in (
        read.from_yolo(yolo, yolo, f"{yolo}/data.yaml", force_masks=True),
        read.from_coco(str(folder / "photos"), str(out / "coco.json"), force_masks=True),
    ):
        ((mask,),) = (one.mask for one in data.annotations.values())
        assert data.classes == ["object"]
        assert (mask & both).sum() > 0.8 * (mask | both).sum()
    assert np.load(out / "vectors.npy").shape[0] == 1


def test_a_users_masks_keep_their_classes(discs, tmp_path):
    folder, settings = discs
    psa.find(folder / "photos", tmp_path, masks=folder / "labels/two.json", judge=0, **settings)
    wanted = [[*COLOURS][kind] for number in (0, 1) for kind, _ in scatter(number)[1]]
    assert pd.read_csv(tmp_path / "objects/table.csv")["class"].tolist() == wanted


def test_groups_are_the_kinds_though_each_object_is_seen_many_times():
    random, kinds = np.random.default_rng(0), np.arange(30).repeat(6) % 3
    objects = random.normal(size=(3, 64))[kinds] + 0.8 * random.normal(size=(30, 64)).repeat(6, 0)
    vectors = objects + 0.1 * random.normal(size=objects.shape)
    groups = group_vectors((vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype("f"))
    assert normalized_mutual_info_score(kinds, groups) == pytest.approx(1)
