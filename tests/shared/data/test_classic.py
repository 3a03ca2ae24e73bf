import gzip
import pickle
import tarfile
from collections import OrderedDict

import numpy as np
import pytest

from unbraid.shared import InputError
from unbraid.shared.data import read_cifar10, read_mnist


def test_mnist_with_both_parts(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(5, 28, 28), dtype=np.uint8)
    labels = np.arange(5, dtype=np.uint8)
    for name, array in (("images-idx3", images), ("labels-idx1", labels)):
        for prefix, part in (("train", array[:3]), ("t10k", array[3:])):
            data = (
                bytes([0, 0, 8, part.ndim]) + np.array(part.shape, ">u4").tobytes() + part.tobytes()
            )
            path = tmp_path / f"{prefix}-{name}-ubyte{'.gz' * (prefix == 'train')}"
            path.write_bytes(gzip.compress(data) if prefix == "train" else data)
    train, test = read_mnist(tmp_path)
    assert np.array_equal(train.images, images[:3])
    assert test.labels.tolist() == [3, 4]


@pytest.mark.parametrize("form", ["binary", "python", "archive"])
def test_cifar_in_its_native_files(tmp_path, form):
    planes = np.random.default_rng(0).integers(256, size=(3, 2, 3072), dtype=np.uint8)
    (folder := tmp_path / "raw/batches").mkdir(parents=True)
    for label, name in enumerate(["data_batch_1", "data_batch_2", "test_batch"]):
        if form == "binary":
            (folder / f"{name}.bin").write_bytes(np.insert(planes[label], 0, label, 1).tobytes())
        else:
            (folder / name).write_bytes(
                pickle.dumps({b"data": planes[label], b"labels": [label] * 2}, 3)
            )
    if form == "archive":
        (tmp_path / "packed").mkdir()
        with tarfile.open(tmp_path / "packed/cifar-10-python.tar.gz", "w:gz") as archive:
            archive.add(folder, "cifar-10-batches-py")
    train, test = read_cifar10(tmp_path / ("packed" if form == "archive" else "raw"))
    assert (train.labels.tolist(), test.labels.tolist()) == ([0, 0, 1, 1], [2, 2])
    assert test.images[1, 2, 5].tolist() == planes[2, 1, 2 * 32 + 5 :: 1024].tolist()


def test_a_batch_may_hold_nothing_but_arrays(tmp_path):
    (tmp_path / "data_batch_1").write_bytes(pickle.dumps(OrderedDict()))
    with pytest.raises(InputError, match="not just arrays"):
        read_cifar10(tmp_path)


def test_a_lone_part_gives_up_its_last_fifth(material):
    mnist, cifar = read_mnist(material / "data"), read_cifar10(material / "data")
    assert [len(part.labels) for part in (*mnist, *cifar)] == [8000, 2000, 4000, 1000]
    assert mnist.train.labels[:5].tolist() == [7, 2, 1, 0, 4]
