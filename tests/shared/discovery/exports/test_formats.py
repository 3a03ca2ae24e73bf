"""Label TIFFs, ImageJ's ROIs and YOLO, through readers that did not write them."""

import cv2
import numpy as np
import pytest
import tifffile
import yaml
from PIL import Image
from skimage import draw, measure

from unbraid.shared.discovery import Instance
from unbraid.shared.discovery.exports._formats import write_label_tiff


@pytest.fixture
def labels():
    labels = np.zeros((60, 80), np.int32)
    labels[draw.disk((25, 25), 15)] = 1
    labels[40:, 60:] = 2
    labels[5, 70] = 3
    return labels


def export(given, labels, folder, names):
    for name in names:
        (folder / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", labels.shape[::-1]).save(folder / "in" / name)
    return given(labels).export(folder / "in", folder / "out", pixel_size=0.25) / "objects"


def test_the_label_tiff_opens_in_three_libraries_with_its_scale(given, labels, tmp_path):
    path = export(given, labels, tmp_path, ["a.png"]) / "labels/a.png.tif"
    for read in (tifffile.imread, Image.open, lambda p: cv2.imread(str(p), cv2.IMREAD_UNCHANGED)):
        assert np.array_equal(read(path), labels)
    assert Image.open(path).mode == "I;16"
    assert Image.open(path).info["dpi"][0] == pytest.approx(25_400 / 0.25)


def test_more_labels_than_16_bits_hold_are_all_kept(tmp_path):
    dot = np.ones((1, 1), bool)
    objects = [Instance(x, y, dot) for y in range(256) for x in range(257)]
    write_label_tiff(tmp_path / "a.tif", objects, (256, 257), None)
    assert tifffile.imread(tmp_path / "a.tif").ravel().tolist() == list(range(1, 256 * 257 + 1))


def test_the_rois_cover_the_objects_pixels(given, labels, tmp_path):
    read_roi = pytest.importorskip("read_roi")
    rois = read_roi.read_roi_zip(export(given, labels, tmp_path, ["a.png"]) / "rois/a.png.zip")
    assert list(rois) == ["0001", "0002", "0003"]
    for label, roi in enumerate(rois.values(), 1):
        assert roi["type"] == "polygon"
        # ImageJ's coordinates are those of pixels' corners, and it fills by their centres.
        corners = np.column_stack([roi["y"], roi["x"]]) - 0.5
        filled = measure.grid_points_in_poly(labels.shape, corners)
        true = labels == label
        assert (filled & true).sum() > 0.95 * (filled | true).sum()


def test_ultralytics_rule_finds_every_label(given, labels, tmp_path):
    names = ["a.png", "a.jpg", "images/b.png", "x/images/images/c.png", "_images/b.png"]
    yolo = export(given, labels, tmp_path / "images", names) / "yolo"
    pictures = list((yolo / yaml.safe_load((yolo / "data.yaml").read_text())["train"]).rglob("*.*"))
    assert len(pictures) == len(names)
    for picture in pictures:
        # It replaces the last /images/ of a picture's path, and then the suffix.
        label = "/labels/".join(picture.as_posix().rsplit("/images/", 1)).rsplit(".", 1)[0] + ".txt"
        assert len((tmp_path / label).read_text().splitlines()) == 3
