import ctypes
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from unbraid.psa.cli import main
from unbraid.shared import InputError, cache
from unbraid.shared.data import Resize, open_images
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.ops._compiled import library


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


def test_the_users_own_folders_are_never_touched(tmp_path, monkeypatch):
    monkeypatch.setenv("UNBRAID_CACHE", str(tmp_path))
    theirs = [tmp_path / kind / f"{'a' * 64}.npz" for kind in cache.KINDS]
    for file in theirs:
        file.parent.mkdir()
        file.write_text("mine")
        os.utime(file, (1e9, 1e9))
    mode, ours = tmp_path.stat().st_mode, old_entries(2)
    cache.set_limit(1e-9)
    assert main(["cache", "--clear"]) == 0
    assert all(file.exists() for file in theirs)
    assert not any(file.exists() for file in ours)
    assert tmp_path.stat().st_mode == mode


def test_it_is_private(root):
    root.chmod(0o755)
    assert cache.cache_folder("frames").parent.stat().st_mode & 0o777 == 0o700


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_a_damaged_kernel_is_built_again(root, monkeypatch):
    monkeypatch.setattr(
        library, "ctypes", SimpleNamespace(CDLL=Path)
    )  # loading half a library ends the process
    whole = (path := library.build((), ("vectors.h",))).read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    assert library.build((), ("vectors.h",)).read_bytes() == whole
    assert ctypes.cdll.LoadLibrary(str(path))
