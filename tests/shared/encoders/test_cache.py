"""Frozen features are computed once, and never served for other inputs."""

import os
from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image
from torch.testing import assert_close

from unbraid.shared import InputError
from unbraid.shared.data import Resize, open_images
from unbraid.shared.encoders import Backbone, FeatureCache

VIEWS = [Resize(28, 42), Resize(28, 42, flip=True)]


@pytest.fixture
def counted(tiny_dinov2, tmp_path, monkeypatch):
    monkeypatch.setenv("UNBRAID_CACHE", str(tmp_path / "cache"))
    backbone, calls = Backbone(tiny_dinov2), []
    backbone.register_forward_hook(lambda _, images, __: calls.extend(images[0]))
    return backbone, calls


def test_the_backbone_runs_once_per_image_and_view(counted, photo_folder):
    backbone, calls = counted
    images = open_images(photo_folder)
    features = FeatureCache(backbone).fill(images, VIEWS)
    moved = open_images(photo_folder.rename(photo_folder.with_name("moved")))
    again = FeatureCache(backbone)
    again.fill(moved, VIEWS)
    assert torch.equal(again.get(moved, 5, VIEWS[1]), features[11])
    assert len(calls) == len(features) == 24
    direct = backbone(VIEWS[1](moved.pixels(5))[None])
    assert_close(features.batch([11]), direct, atol=1e-3, rtol=1e-3)


def test_a_changed_file_is_noticed_even_with_its_size_and_date_kept(counted, tmp_path):
    backbone, calls = counted
    cache, path = FeatureCache(backbone), tmp_path / "a.bmp"
    Image.new("RGB", (9, 9), "red").save(path)
    before, status = cache.get(open_images(path), 0, VIEWS[0]), path.stat()
    Image.new("RGB", (9, 9), "blue").save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not torch.equal(cache.get(open_images(path), 0, VIEWS[0]), before)
    assert len(calls) == 2


def test_other_weights_or_preprocessing_get_entries_of_their_own(counted, photo_folder, tmp_path):
    backbone, _ = counted
    images = open_images(photo_folder)
    torch.manual_seed(1)
    config = transformers.AutoConfig.from_pretrained(backbone.name)
    transformers.Dinov2Model(config).save_pretrained(tmp_path / "other")
    results = [
        FeatureCache(backbone).get(images, 0, VIEWS[0]),
        FeatureCache(backbone).get(images, 0, Resize(28, 42, crop=True)),
        FeatureCache(Backbone(backbone.name, ["keys"])).get(images, 0, VIEWS[0]),
        FeatureCache(Backbone(str(tmp_path / "other"))).get(images, 0, VIEWS[0]),
    ]
    assert len({result.numpy().tobytes() for result in results}) == 4


def test_an_entry_that_was_cut_short_is_made_again(counted, photo_folder):
    cache, images = FeatureCache(counted[0]), open_images(photo_folder)
    before = cache.get(images, 0, VIEWS[0])
    (entry,) = Path(os.environ["UNBRAID_CACHE"]).rglob("*.npy")
    entry.write_bytes(entry.read_bytes()[:-20])
    assert torch.equal(cache.get(images, 0, VIEWS[0]), before)


def test_sixteen_bits_change_features_by_rounding_and_have_their_own_entries(
    tiny_dinov2, photo_folder
):
    images, found = open_images(photo_folder), []
    for precision in ("fp32", "bf16", "fp32"):
        cache = FeatureCache.of(tiny_dinov2, torch.device("cpu"))
        cache.match_precision(None, precision)
        found.append(cache.get(images, 0, VIEWS[0]))
    assert 0 < (found[1] - found[0]).norm() / found[0].norm() < 0.02
    assert torch.equal(found[0], found[2])


def test_batches_give_what_single_images_do(tiny_dinov2, photo_folder, monkeypatch, tmp_path):
    monkeypatch.setenv("UNBRAID_CACHE", str(tmp_path / "cache"))
    images, cache = open_images(photo_folder), FeatureCache(Backbone(tiny_dinov2))
    singles = [cache.compute(images.pixels(i), view) for i in range(12) for view in VIEWS]
    cache.get(images, 3, VIEWS[0])
    sizes, cache.batch_size = [], 5
    cache.backbone.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    assert_close(
        cache.fill(images, VIEWS).batch(range(24)), torch.stack(singles), atol=5e-3, rtol=0
    )
    assert sizes == [9, 10, 4]
    images.path(6).write_bytes(b"broken")
    ahead = cache.ahead(images, [6, 7], [view := Resize(28, 28)])
    with pytest.raises(InputError, match="not an image"):
        cache.get(images, next(ahead), view)
    assert cache.get(images, next(ahead), view).shape == (24, 2, 2)
    assert sizes[3:] == [1]
