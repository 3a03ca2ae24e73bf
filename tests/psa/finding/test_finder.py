"""The pretrained finder: what it must not depend on, and fields of any size."""

import cv2
import numpy as np
import pytest
import tifffile

from unbraid import psa
from unbraid.psa.finding import _pyramid, _scales
from unbraid.psa.finding._pooling import pool
from unbraid.psa.finding.net import WEIGHTS
from unbraid.psa.finding.scenes import draw_scene
from unbraid.shared.discovery import Instance, detection_scores, instances_of, match_objects


def nuclei(seed, side=160, pitch=32, radius=8):
    """Blurred, noisy ellipses with values from about 0 to 150, and their labels."""
    random = np.random.default_rng(seed)
    labels = np.zeros((side, side), np.int32)
    for label, place in enumerate(np.ndindex(side // pitch, side // pitch), 1):
        centre = (np.add(place, 0.5) + random.uniform(-0.1, 0.1, 2)) * pitch
        axes = 2 * radius * random.uniform(0.8, 1.2, 2)
        cv2.ellipse(labels, (centre.tolist(), axes.tolist(), random.uniform(0, 180)), label, -1)
    brightness = np.r_[0, random.uniform(80, 120, labels.max())]
    photo = cv2.GaussianBlur(brightness[labels], (0, 0), 1) + random.normal(15, 3, labels.shape)
    return photo.clip(0).round(), labels


def scores(found, labels):
    return detection_scores([match_objects(found.objects, instances_of(labels))])


def speck(photo):
    values = (photo + 1100).astype(np.uint16)
    values[0, :2] = 65535
    return values


FORMS = {
    "offset": lambda photo: (photo + 1100).astype(np.uint16),
    "12 bits": lambda photo: (photo * 16).astype(np.uint16),
    "16 bits": lambda photo: (photo * 257).astype(np.uint16),
    "small floats": lambda photo: (photo * 1e-4 - 0.5).astype(np.float32),
    "grey as RGB": lambda photo: np.dstack([photo] * 3).astype(np.uint8),
    "speck": speck,
}


@pytest.mark.parametrize("seed", [0, 1])
def test_gain_offset_bit_depth_and_other_files_change_nothing(tmp_path, seed):
    photo, labels = nuclei(seed)
    tifffile.imwrite(tmp_path / "plain.tif", photo.astype(np.uint8))
    (alone,) = psa.find(tmp_path / "plain.tif", precision="fp32")
    assert scores(alone, labels)["f1"] == 1
    for name, convert in FORMS.items():
        tifffile.imwrite(tmp_path / f"{name}.tif", convert(photo))
    for other in psa.find(tmp_path, precision="fp32"):
        same = scores(other, alone.labels.numpy())
        assert same["f1"] == 1, other.name
        assert same["pq"] > (0.97 if other.name == "speck.tif" else 0.999), other.name


def test_a_colour_photo_may_have_any_gain_and_offset(tmp_path):
    photo = np.dstack([nuclei(0)[0] * gain for gain in (1, 0.5, 0.2)]).round()
    tifffile.imwrite(tmp_path / "8.tif", photo.astype(np.uint8))
    tifffile.imwrite(tmp_path / "16.tif", (7 * photo + 900).astype(np.uint16), photometric="rgb")
    first, second = psa.find(tmp_path, precision="fp32")
    assert scores(first, second.labels.numpy())["pq"] > 0.999


def test_missing_pixels_and_other_channels_are_passed_over(tmp_path):
    photo, labels = nuclei(0)
    photo[:3] = np.nan
    stack = np.stack([np.flip(nuclei(1, pitch=20, radius=4)[0]), photo]).astype(np.float32)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "CYX"})
    (found,) = psa.find(tmp_path, channel=["2"])
    assert scores(found, labels)["f1"] == 1


def test_tiles_and_probes_find_small_objects_in_a_large_field_once_each(monkeypatch):
    monkeypatch.setattr(_pyramid, "_TILE", 256)
    monkeypatch.setattr(_scales, "_BUDGET", 100**2)
    photo, labels = nuclei(0, side=320, pitch=20, radius=3.5)
    (found,) = psa.find(photo[None, ..., None].astype(np.uint8))
    assert len(found.objects) == labels.max() == 256
    assert scores(found, labels)["f1"] == 1


def test_a_large_photo_of_large_things_is_read_only_coarsely(monkeypatch):
    monkeypatch.setattr(_scales, "_BUDGET", 200**2)
    level = _scales.Reader.level
    read = []
    monkeypatch.setattr(_scales.Reader, "level", lambda self, s: read.append(s) or level(self, s))
    photo, labels = nuclei(0, side=480, pitch=160, radius=45)
    (found,) = psa.find(photo[None, ..., None].astype(np.uint8))
    assert scores(found, labels)["f1"] == 1
    assert max(read) < 0.5


@pytest.mark.parametrize("size", [(2, 2), (2, 300), (700, 3), (31, 17)])
def test_any_shape_of_photo_is_read(size, tiny_dinov2):
    photo = np.random.default_rng(0).integers(256, size=(1, *size, 3), dtype="u1")
    (found,) = psa.find(photo, backbone=tiny_dinov2, image_size=28)
    assert found.labels.shape == size


def test_the_shipped_net_is_small_and_has_learned_its_scenes(monkeypatch):
    monkeypatch.setattr("unbraid.psa.finding._survey._EXPLAINED", 0)
    assert WEIGHTS.stat().st_size < 1_000_000
    random = np.random.default_rng(12345)
    scenes = [draw_scene(random) for _ in range(16)]
    found = psa.find(np.stack([scene.photo for scene in scenes]))
    matchings = [
        match_objects(result.objects, instances_of(scene.labels))
        for result, scene in zip(found, scenes, strict=True)
    ]
    assert detection_scores(matchings)["f1"] > 0.6


def test_a_segment_that_holds_many_objects_is_not_one():
    cells = [Instance(10 * n, 0, np.ones((8, 8), bool), 0.9) for n in range(10)]
    group = Instance(0, 0, np.ones((10, 100), bool), 0.95)
    thing = Instance(0, 20, np.ones((30, 30), bool), 0.95)
    repeat = Instance(2, 20, np.ones((30, 30), bool), 0.8)
    pooled = pool(cells, [group, repeat, thing])
    assert [each.box for each in pooled] == [each.box for each in (thing, *cells)]
