"""Nothing in a file runs, or reaches outside its folder. Every reader is watched for pickles."""

import pickle
import shutil
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from unbraid import coda, psa, sepclr, sta
from unbraid.shared import InputError, Limits, data
from unbraid.shared.encoders import Backbone
from unbraid.shared.report import write_animation

FIXTURES = Path(__file__).parents[2] / "fixtures/format-2"
READERS = {
    "image": data.read_image,
    "images": lambda path: data.open_images(path)[0],
    "table": data.read_table,
    "volume": data.read_volume,
    "footage": lambda path: data.open_footage(path, size=8),
    "keypoints": lambda path: data.read_keypoints(path, Limits()),
    "anndata": lambda path: data.read_anndata(path, None, Limits()),
    "cifar": lambda path: data.read_cifar10(path.parent),
    "cohort": lambda path: sepclr.check(path, path.parent / ".page"),
    "recordings": lambda path: sta.check(path, path.parent / ".page"),
}
LOADED = []
sys.addaudithook(lambda event, facts: event == "pickle.find_class" and LOADED.append(facts))


class Planted:
    def __init__(self, folder):
        self.sign = str(folder / "ran")

    def __reduce__(self):
        return open, (self.sign, "w")


@pytest.fixture
def planted(tmp_path):
    """A pickle that leaves a file when it is loaded. No class at all may be loaded meanwhile."""
    LOADED.clear()
    yield pickle.dumps(Planted(tmp_path), 0)
    assert not (tmp_path / "ran").exists()
    assert LOADED == []


def poses(animals):
    levels = [["model"], *[["b", "a"]] * animals, ["nose", "größe"], ["x", "y", "likelihood"]]
    columns = pd.MultiIndex.from_product(levels)
    table = pd.DataFrame(np.random.default_rng(0).random((9, len(columns))), columns=columns)
    return table.astype({columns[1]: np.float32})  # which pandas stores apart


@pytest.mark.parametrize("layout", ["fixed", "table"])
@pytest.mark.parametrize("animals", [False, True])
def test_deeplabcut_is_read_whatever_its_attributes_hold(tmp_path, layout, animals, request):
    (table := poses(animals)).to_hdf(path := tmp_path / "a.h5", key="poses", format=layout)
    payload = request.getfixturevalue("planted")
    with h5py.File(path, "r+") as file:
        for item in (file, file["poses"], *file["poses"].values()):
            item.attrs["note"] = np.bytes_(payload)
    (found,) = data.read_keypoints(path, Limits())
    values = table.to_numpy().reshape(9, -1, 2, 3).swapaxes(0, 1)
    assert found.names == ("nose", "größe")
    assert np.array_equal(found.points, values[..., :2])
    assert np.array_equal(found.likelihood, values[..., 2])


@pytest.mark.parametrize("attribute", ["non_index_axes", "values_block_0_kind"])
def test_column_names_that_would_run_are_refused(tmp_path, attribute, request):
    poses(False).to_hdf(path := tmp_path / "a.h5", key="poses", format="table")
    payload = request.getfixturevalue("planted")
    with h5py.File(path, "r+") as file:
        owner = file["poses" if attribute in file["poses"].attrs else "poses/table"]
        owner.attrs[attribute] = np.bytes_(payload)
    with pytest.raises(InputError, match="never loaded"):
        data.read_keypoints(path, Limits())


@pytest.mark.filterwarnings("ignore::unbraid.shared.InputWarning")
@pytest.mark.parametrize("reader", READERS)
def test_no_reader_unpickles_any_kind_of_file(tmp_path, planted, reader):
    objects = np.array([Planted(tmp_path)] * 4, object)
    np.save(tmp_path / "objects.npy", objects)
    np.savez(tmp_path / "objects.npz", images=objects, sequences=objects, labels=objects)
    suffixes = data.ARRAY_SUFFIXES | {".h5ad", ".slp", ".parquet", ".xlsx", ".nii", ".png", ".pkl"}
    for name in ("data_batch_1", *(f"bare{suffix}" for suffix in suffixes)):
        (tmp_path / name).write_bytes(planted)
    for suffix in (".h5", ".h5ad", ".slp"):
        with h5py.File(tmp_path / f"attributes{suffix}", "w") as file:
            for name in ("pandas_type", "table_type", "nblocks", "json"):
                file.require_group("metadata").attrs[name] = np.bytes_(planted)
    refused = 0
    for path in (paths := sorted(tmp_path.iterdir())):
        try:
            READERS[reader](path)
        except InputError:
            refused += 1
    assert refused >= len(paths) // 3  # a pickle of protocol 0 is text, and may pass for a table


@pytest.mark.parametrize("name", ["psa", "coda", "sepclr", "sta"])
def test_no_file_of_a_run_is_unpickled(tmp_path, planted, name):
    method = {"psa": psa, "coda": coda, "sepclr": sepclr, "sta": sta}[name]
    run = shutil.copytree(FIXTURES / name, tmp_path / "run")
    for file in [*run.rglob("*.safetensors")]:
        whole = file.read_bytes()
        for path in (file, file.with_suffix(".bin")):
            path.write_bytes(planted)
        with suppress(InputError):
            getattr(method.load(run), "decoder", None)
        file.write_bytes(whole)
    assert method.load(run).run.step == 4


def test_a_backbone_is_not_unpickled(tmp_path, planted):
    folder = shutil.copytree(FIXTURES / "vit", tmp_path / "vit")
    (folder / "model.safetensors").unlink()
    torch.save(Planted(tmp_path), folder / "pytorch_model.bin")
    assert zipfile.is_zipfile(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="--backbone"):
        Backbone(str(folder))


@pytest.mark.parametrize("kind", ["link", "virtual", "raw"])
def test_hdf5_reads_nothing_outside_its_folder(tmp_path, kind):
    (folder := tmp_path / "given").mkdir()
    images = np.full((2, 8, 8, 3), 255, np.uint8)
    for place in (tmp_path, folder):
        with h5py.File(place / "other.h5", "w") as file:
            file["images"] = images

    def written(other):
        with h5py.File(folder / "a.h5", "w") as file:
            if kind == "link":
                file["images"] = h5py.ExternalLink(other, "images")
            elif kind == "raw":
                file.create_dataset("images", images.shape, "u1", external=[(other, 0, 384)])
            else:
                layout = h5py.VirtualLayout(images.shape, "u1")
                layout[:] = h5py.VirtualSource(other, "images", images.shape)
                file.create_virtual_dataset("images", layout)
        return folder / "a.h5"

    for other in ("../other.h5", str(tmp_path / "other.h5")):
        with pytest.raises(InputError, match=r"leads out|another file"):
            data.open_images(written(other))
    if kind != "raw":
        assert data.open_images(written("other.h5"))[1].min() == 1


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_animation(tmp_path / "private.mp4", [Image.new("RGB", (16, 16))] * 4, 10)
    (tmp_path / "given.mp4").write_text("ffconcat version 1.0\nfile private.mp4\n")
    with pytest.raises(InputError, match=r"given\.mp4"):
        list(data.read_video(tmp_path / "given.mp4", fps=10))


def test_postscript_is_not_run(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "photo.jpg", "EPS")
    with pytest.raises(InputError, match="holds EPS"):
        data.read_image(tmp_path / "photo.jpg")
