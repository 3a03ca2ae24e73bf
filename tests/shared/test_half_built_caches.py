"""Every kind of cache entry, cut short as a crash might leave it, is built again."""

import json

import numpy as np
import pytest
import torch

from unbraid.shared.data import Resize, _archives, open_footage, open_images
from unbraid.shared.encoders import FeatureCache


def features(photos):
    return FeatureCache(None).fill(open_images(photos), [Resize(8, 8)]).batch(range(12))


def frames(photos):
    np.save(file := photos.parent / "clips.npy", np.arange(640, dtype=np.uint8).reshape(10, 8, 8))
    return lambda: open_footage(file, size=8).videos[0].read(0, 10)


def arrays(photos):
    np.savez_compressed(file := photos.parent / "a.npz", images=np.full((2, 8, 8), 7, np.uint8))
    return lambda: open_images(file)[1]


def annotations(photos):
    image = {"id": 1, "file_name": "1.png", "height": 42, "width": 61}
    thing = {"image_id": 1, "category_id": 1, "segmentation": [[0, 0, 30, 0, 30, 30]]}
    (file := photos / "a.json").write_text(json.dumps({"images": [image], "annotations": [thing]}))
    return lambda: open_images(file, "eval").truth(0).instances


@pytest.mark.parametrize(
    ("prepare", "suffix"),
    [
        (lambda photos: lambda: features(photos), "npy"),
        (frames, "rgb"),
        (frames, "npz"),
        (arrays, "npy"),
        (annotations, "sqlite"),
    ],
    ids=["features", "frames", "index of frames", "arrays", "annotations"],
)
def test_it_is_never_trusted(prepare, suffix, photo_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("UNBRAID_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(_archives, "_LOADED_WHOLE", 0)
    read = prepare(photo_folder)
    whole, entries = read(), list((tmp_path / "cache").rglob(f"*.{suffix}"))
    assert entries
    assert whole.any()
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[: entry.stat().st_size * 3 // 4])
    assert torch.equal(read(), whole)
