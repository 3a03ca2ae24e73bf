"""Labels as each tool saves them give the objects that were drawn."""

import base64
import io
import json
import shutil

import cv2
import numpy as np
import pytest
import roifile
import tifffile
from PIL import Image
from scipy import ndimage
from skimage import draw

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import (
    check_images,
    describe_labels,
    draw_labels,
    open_images,
    open_labels,
)
from unbraid.shared.outputs import Outputs

pytestmark = pytest.mark.filterwarnings("ignore::unbraid.shared.InputWarning")

SIZE = (96, 128)
DISCS = [(20, 20, 9), (22, 64, 12), (18, 105, 7), (70, 25, 11), (66, 70, 8), (72, 108, 10)]


def discs(zoom=1):
    labels = np.zeros(np.multiply(SIZE, zoom), np.uint16)
    for number, (row, column, radius) in enumerate(DISCS, 1):
        centre = (row + 0.5) * zoom - 0.5, (column + 0.5) * zoom - 0.5
        labels[draw.disk(centre, radius * zoom)] = number
    return labels


TRUTH = discs()
COLOURS = np.array(
    [
        [0, 0, 0],
        [230, 25, 75],
        [60, 180, 75],
        [0, 130, 200],
        [245, 130, 48],
        [145, 30, 180],
        [70, 240, 240],
    ],
    np.uint8,
)


def save(path, values, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".tif":
        tifffile.imwrite(path, values, **options)
    else:
        Image.fromarray(values).save(path, **options)


def photo(seed=0):
    noise = np.random.default_rng(seed).normal(0, 4, SIZE)
    return (40 + ndimage.gaussian_filter(150.0 * (TRUTH > 0), 1) + noise).astype(np.uint8)


@pytest.fixture
def photos(tmp_path):
    save(tmp_path / "photos/a.png", photo())
    return open_images(tmp_path / "photos")


def read(source, photos, **options):
    labelled = open_labels(source, photos, flag="--labelled", **options)
    return check_images(labelled, skip_bad=False, masks=True).images


def counts(labelled):
    return [len(labelled.object_masks(index)) for index in range(len(labelled))]


def assert_objects(labelled, truth=TRUTH, least=0.999):
    """Each true object is matched by one that was read, at that IoU."""
    masks = [mask.numpy() for mask in labelled.object_masks(0)]
    assert len(masks) == truth.max() == labelled.truth(0).instances.max()
    for number in range(1, truth.max() + 1):
        true = truth == number
        assert max((mask & true).sum() / (mask | true).sum() for mask in masks) >= least


def polygon(row, column, radius):
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    return np.c_[column + 0.5 + radius * np.cos(angles), row + 0.5 + radius * np.sin(angles)]


@pytest.mark.parametrize(
    ("photos_in", "labels"),
    [
        *[("photos", name) for name in ("twin", "binary", "white_ground", "ilastik", "smoothed")],
        *[("photos", name) for name in ("label_tiffs", "side_by_side", "labelme", "yolo")],
        *[(name, name) for name in ("side_by_side", "side_by_side_tif", "labelme", "yolo")],
    ],
)
def test_the_sample_masks(inputs, photos_in, labels):
    folder = inputs / "labelling/masks"
    labelled = read(folder / labels, open_images(folder / photos_in))
    assert counts(labelled) == [5, 7, 9]
    assert_objects(labelled, np.array(Image.open(folder / "twin/well_1.png")), 0.85)
    if photos_in == labels:
        assert counts(open_images(folder / labels, "eval")) == [5, 7, 9]


def test_photos_that_nobody_annotated_do_not_teach(inputs):
    folder = inputs / "labelling/masks"
    photos = open_images(folder / "photos")
    with pytest.warns(InputWarning, match="2 photo.s.*left out.*--complete"):
        assert counts(read(folder / "unfinished.json", photos, teaching=True)) == [5]
    given = read(folder / "unfinished.json", photos, teaching=True, complete=["well_3.png"])
    assert counts(given) == [5, 0]


def with_ground(colour):
    return np.where(TRUTH[..., None] == 0, np.uint8(colour), COLOURS[TRUTH])


SHARP = {
    "32 bits with gaps.tif": TRUTH.astype(np.int32) * 70_001,
    "floats.tif": TRUTH.astype(np.float32),
    "a stack of planes.tif": np.stack([TRUTH * (n == TRUTH % 2) for n in (0, 1)]),
    "ones.png": (TRUTH > 0).astype(np.uint8),
    "bits.png": TRUTH > 0,
    "black on white.png": np.where(TRUTH > 0, 0, 255).astype(np.uint8),
    "a ground of 1.tif": TRUTH + 1,
    "a ground of 255.png": np.where(TRUTH > 0, TRUTH - 1, 255).astype(np.uint8),
    "a ground of -1.tif": TRUTH.astype(np.int16) - 1,
    "two classes.png": np.where(TRUTH > 0, 1 + TRUTH % 2, 0).astype(np.uint8),
    "one label used twice.tif": np.where(TRUTH == 6, 1, TRUTH),
    "a purple ground.png": with_ground([68, 1, 84]),
    "black among colours on white.png": np.where(TRUTH[..., None] == 2, 0, with_ground(255)),
    "transparent.png": np.dstack([with_ground(9), np.where(TRUTH, 255, 0).astype(np.uint8)]),
}


@pytest.mark.parametrize("form", SHARP)
def test_a_label_image_in_any_form(tmp_path, photos, form):
    save(tmp_path / f"labels/a{form[-4:]}", SHARP[form])
    assert_objects(read(tmp_path / "labels", photos))


def shrunk(values, how):
    return np.array(Image.fromarray(values).resize(SIZE[::-1], how))


SMOOTHED = {
    "bilinear.png": shrunk((discs(3) * 40).astype(np.uint8), Image.Resampling.BILINEAR),
    "lanczos.png": shrunk((discs(3) * 40).astype(np.uint8), Image.Resampling.LANCZOS),
    "consecutive.png": cv2.blur(TRUTH, (3, 3)),
    "colours.png": shrunk(COLOURS[discs(3)], Image.Resampling.BICUBIC),
    "binary.png": cv2.GaussianBlur(np.uint8(255) * (TRUTH > 0), (0, 0), 1.5),
    "binary.jpg": np.uint8(255) * (TRUTH > 0),
    "probabilities.tif": cv2.GaussianBlur(np.float32(TRUTH > 0), (0, 0), 1),
}


@pytest.mark.parametrize("form", SMOOTHED)
def test_smoothed_edges_are_made_sharp(tmp_path, photos, form):
    save(tmp_path / f"labels/a{form[-4:]}", SMOOTHED[form])
    with pytest.warns(InputWarning, match="smoothed"):
        assert_objects(read(tmp_path / "labels", photos), least=0.85)


def test_touching_thin_and_occluded_objects_stay_as_they_are(tmp_path, photos):
    rows, columns = np.indices(SIZE)
    tiles = 1 + rows // 24 * 4 + columns // 32
    worms = np.zeros(SIZE, int)
    for number in range(1, 9):
        worms[draw.line(5 + 10 * number, 4, 90 - 10 * number, 120)] = number
    worms[:, 40:85] = 0
    worms[:, 85:] = 0
    occluded = TRUTH.copy()
    occluded[5:40, 62:66] = 7
    dots = np.zeros(SIZE, int)
    dots[5::9, 5::9].flat = np.arange(1, dots[5::9, 5::9].size + 1)
    for truth in (tiles, worms, occluded, dots):
        save(tmp_path / "labels/a.tif", truth.astype(np.uint16))
        assert np.array_equal(read(tmp_path / "labels", photos).truth(0).instances, truth)


def test_a_photo_is_never_a_mask(tmp_path, photos):
    with pytest.raises(InputError, match=r"has no masks.*a_masks\.tif"):
        read(tmp_path / "photos", photos)
    save(tmp_path / "labels/a.tif", photo())
    with pytest.raises(InputError, match="is a photo, an overlay"):
        read(tmp_path / "labels", photos)


@pytest.mark.parametrize(
    "name",
    [
        *("a.png.tif", "a.tif", "A_masks.tif", "a_cp_masks.png", "a.png_cp_masks.tif"),
        *("a_Simple Segmentation.tif", "Mask of a.tif", "mask_a.png", "a-labels.png"),
    ],
)
def test_labels_beside_their_photo_under_any_name(tmp_path, photos, name):
    folder = tmp_path / ("labels" if name == "a.tif" else "photos")
    save(folder / name, TRUTH)
    save(folder / "a_flows.tif", photo(1))
    photos = open_images(tmp_path / "photos")
    assert len(photos) == 1
    assert_objects(read(folder, photos))


def test_labels_follow_their_photos_folders(tmp_path):
    for day, count in (("day1", 2), ("day2", 4)):
        save(tmp_path / f"photos/{day}/a.png", photo())
        save(tmp_path / f"labels/{day}/a.png", np.where(count >= TRUTH, TRUTH, 0))
    save(tmp_path / "labels/day3/a.png", TRUTH)
    with pytest.warns(InputWarning, match="day3/a.png, are named after no single photo"):
        assert counts(read(tmp_path / "labels", open_images(tmp_path / "photos"))) == [2, 4]


def test_a_mask_for_each_object_and_rival_files(tmp_path, photos):
    for number in range(1, 7):
        save(tmp_path / f"labels/a_mask_{number}.png", number == TRUTH)
    assert_objects(read(tmp_path / "labels", photos))
    save(tmp_path / "labels/a_labels.tif", TRUTH)
    with pytest.raises(InputError, match=r"could be the labels of a\.png"):
        read(tmp_path / "labels", photos)


def test_binary_masks_named_as_movi_names_its_own(tmp_path, photos):
    save(tmp_path / "photos/a_mask.png", TRUTH > 0)
    assert_objects(open_images(tmp_path / "photos", "eval"))


def test_only_the_corrected_of_our_own_labels_teach(tmp_path):
    names = [f"objects/labels/{name}.png.tif" for name in "abcd"]
    for name in "abcd":
        save(tmp_path / f"photos/{name}.png", photo())
    with Outputs(tmp_path / "out", names).writing() as folder:
        for name in names:
            save(folder / name, TRUTH)
    labels, photos = tmp_path / "out/objects/labels", open_images(tmp_path / "photos")
    with pytest.warns(InputWarning, match="teach nothing new"):
        assert counts(read(labels, photos, teaching=True)) == [6] * 4

    save(labels / "a.png.tif", np.where(TRUTH == 1, 0, TRUTH))
    save(labels / "b_cp_masks.png", np.where(TRUTH <= 2, 0, TRUTH))
    save(labels / "c.png.false.tif", (TRUTH > 3).astype(np.uint8))
    with pytest.warns(InputWarning, match="1 label file.s. are still as Unbraid wrote them"):
        taught = read(labels, photos, teaching=True)
    assert counts(taught) == [5, 4, 3]
    assert np.array_equal(taught.truth(2).not_objects, TRUTH > 3)
    assert counts(read(labels, photos, teaching=True, complete=["d"])) == [5, 4, 3, 6]
    assert describe_labels(taught) == [
        "Labels: 12 object(s) in 3 photo(s), 3 to 5 in each.",
        "False objects are marked in 1 photo(s).",
    ]
    drawn = np.array(draw_labels(taught, 2).resize(SIZE[::-1], Image.Resampling.NEAREST))
    coloured = np.ptp(drawn, axis=-1) > 0
    assert (coloured != (TRUTH > 0)).mean() < 0.001


def test_labelme_shapes_groups_and_marks(tmp_path, photos):
    def shape(kind, points, label="cell", **more):
        return {"label": label, "shape_type": kind, "points": np.array(points).tolist(), **more}

    Image.fromarray(TRUTH[10:35, 52:77] == 2).save(png := io.BytesIO(), "PNG")
    halves = polygon(*DISCS[2])
    shapes = [
        shape("polygon", [[0, 0], [128, 0], [128, 96], [0, 96]], "dish"),
        shape("circle", [[20.5, 20.5], [29.5, 20.5]]),
        shape("mask", [[52, 10], [76, 34]], mask=base64.b64encode(png.getvalue()).decode()),
        shape("polygon", halves[:21], "debris", group_id=1),
        shape("polygon", np.roll(halves, 20, 0)[:21], "debris", group_id=1),
        *[shape("polygon", polygon(*disc)) for disc in DISCS[3:]],
        shape("rectangle", [[40, 40], [50, 44]], "Not an object"),
        shape("point", [[3, 3]]),
    ]
    document = {"shapes": shapes, "imageHeight": 96, "imageWidth": 128}
    (tmp_path / "photos/a.json").write_text(json.dumps(document))
    with pytest.warns(InputWarning) as caught:
        labelled = read(tmp_path / "photos/a.json", photos)
    said = " ".join(str(warning.message) for warning in caught)
    assert "taken for its background" in said
    assert "points are no outlines" in said
    assert_objects(labelled, least=0.9)
    truth = labelled.truth(0)
    assert labelled.class_names()[int(truth.classes[18, 105])] == "debris"
    assert truth.not_objects.sum() == 40

    (tmp_path / "photos/a.json").write_text(json.dumps(document | {"imageWidth": 256}))
    with pytest.raises(InputError, match="drawn on a photo of 256x96"):
        read(tmp_path / "photos", photos)


def test_yolo_as_ultralytics_lays_it_out(tmp_path, photos):
    rows = [(polygon(*disc) / SIZE[::-1]).ravel() for disc in DISCS]
    lines = "".join(f"{n % 2} {' '.join(map(str, row))} 0.9\r\n" for n, row in enumerate(rows))
    for part, name in (("train", "b"), ("val", "a")):
        save(tmp_path / f"set/images/{part}/{name}.jpg", photo())
        (folder := tmp_path / "set/labels" / part).mkdir(parents=True)
        (folder / f"{name}.txt").write_text(lines)
    (tmp_path / "set/data.yaml").write_text("names:\n  0: nut\n  1: bolt\n")
    for labelled in (
        read(tmp_path / "set/data.yaml", photos),
        open_images(tmp_path / "set", "eval"),
    ):
        assert_objects(labelled, least=0.9)
        assert labelled.class_names()[int(labelled.truth(0).classes[20, 20])] == "nut"
    (tmp_path / "set/labels/val/a.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    with pytest.raises(InputError, match="only boxes"):
        read(tmp_path / "set", photos)


def test_imagej_rois(tmp_path, photos):
    rois = [roifile.ImagejRoi.frompoints(polygon(*disc), name=str(disc)) for disc in DISCS[1:]]
    box = {"left": 12, "top": 12, "right": 29, "bottom": 29}
    rois.append(roifile.ImagejRoi(roitype=roifile.ROI_TYPE.OVAL, name="oval", **box))
    roifile.roiwrite(tmp_path / "photos/a_RoiSet.zip", rois)
    assert_objects(read(tmp_path / "photos", photos), least=0.88)


def test_coco_categories_that_are_no_objects(tmp_path, photos):
    shapes = [(1, polygon(*disc)) for disc in DISCS]
    shapes += [(2, polygon(45, 45, 4)), (3, np.array([[0, 0], [128, 0], [128, 50], [0, 50]]))]
    document = {
        "images": [{"id": 1, "file_name": "a.png", "height": 96, "width": 128}],
        "categories": [{"id": n, "name": c} for n, c in enumerate(["x", "false", "background"], 1)],
        "annotations": [
            {"image_id": 1, "category_id": category, "segmentation": [points.ravel().tolist()]}
            for category, points in shapes
        ],
    }
    (tmp_path / "export").mkdir()
    (tmp_path / "export/result.json").write_text(json.dumps(document))
    labelled = read(tmp_path / "export", photos)
    assert_objects(labelled, least=0.9)
    assert labelled.class_names() == {1: "x"}
    assert labelled.truth(0).not_objects[45, 45]


def test_cellposes_pickles_are_named_and_never_opened(tmp_path, photos):
    shutil.copy(tmp_path / "photos/a.png", tmp_path / "photos/a_seg.npy")
    with pytest.raises(InputError, match="save its masks as PNG or TIFF"):
        read(tmp_path / "photos", photos)
