import os

import pytest
import torch

from unbraid.psa.cli import main
from unbraid.shared import InputError, cache
from unbraid.shared.data import Resize, open_images
from unbraid.shared.encoders import FeatureCache


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("UNBRAID_CACHE", str(tmp_path / "cache"))
    return cache.cache_folder()


def old_entries(count):
    paths = [cache.cache_folder("features") / f"{age}.npy" for age in range(count)]
    for age, path in enumerate(paths):
        path.write_bytes(bytes(1000))
        os.utime(path, (1e9 - age, 1e9 - age))
    return paths


def test_the_least_recently_used_go_first_and_those_in_use_stay(root):
    paths = old_entries(5)
    cache.touch(paths[4])
    cache.set_limit(3000 / 1e9)
    assert [path.exists() for path in paths] == [True, True, False, False, True]
    assert cache.clear() == 1000
    assert [path.exists() for path in paths] == [False] * 4 + [True]


def test_the_verb_shows_and_clears_only_what_is_ours(root, capsys):
    old_entries(3)
    (root / "mine.txt").write_text("kept")
    assert main(["cache"]) == 0
    assert " 3 " in capsys.readouterr().out
    assert main(["cache", "--clear"]) == 0
    assert [path.name for path in root.glob("[!.]*")] == ["mine.txt"]


def test_what_cannot_fit_is_refused_at_once_and_can_do_without(root, photo_folder, monkeypatch):
    images, features, views = open_images(photo_folder), FeatureCache(None), [Resize(32, 32)]
    monkeypatch.setenv("UNBRAID_CACHE_GB", "0.00002")
    with pytest.raises(InputError, match="--no-cache"):
        features.fill(images, views)
    features.on_disk = False
    computed = features.fill(images, views).batch(range(12))
    assert len(list(cache.entries("features"))) == 1
    monkeypatch.delenv("UNBRAID_CACHE_GB")
    assert torch.equal(FeatureCache(None).fill(images, views).batch(range(12)), computed)
