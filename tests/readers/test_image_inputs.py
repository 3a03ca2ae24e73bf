"""Each awkward image and mask file reads as its entry in expected.json says."""

import warnings

import numpy as np
import pytest
import torch
from PIL import Image

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import open_images, read_image, read_labels
from unbraid.shared.data.images.formats import _pillow

CAUSES = {"truncated": "truncated", "empty_file": "empty", "too_many_pixels": "over the limit"}


def names(images):
    return [images.name(i) for i in range(len(images))]


def painted(truth):
    return truth.instances.masked_fill(truth.ignore | truth.crowd, 255)


def open_coco(path):
    with pytest.warns(InputWarning) as caught:
        images = open_images(path)
    return images, " ".join(str(warning.message) for warning in caught)


@pytest.mark.filterwarnings("ignore:.*1 file.s. of other kinds are not read. 1 .txt")
@pytest.mark.cases("image")
def test_image(inputs, name, case):
    folder, _, inside = name.partition("/")
    listed = names(open_images(inputs / folder))
    if case.get("ignored"):
        assert inside not in listed
        return
    assert listed.count(inside) == 1
    if "error" in case:
        with pytest.raises(InputError, match=f"{inside}.*{CAUSES[case['error']]}"):
            read_image(inputs / name)
        return
    image = read_image(inputs / name)
    clean = np.array(Image.open(inputs / case.get("same_as", name)).convert("RGB"))
    assert image.dtype == torch.float32
    assert image.shape == (3, *clean.shape[:2])
    difference = np.abs(image.permute(1, 2, 0).numpy() * 255 - clean).mean()
    assert difference <= case.get("tolerance", 0) + 1e-4
    if "always_same_as" in case:
        assert torch.equal(image, read_image(inputs / case["always_same_as"]))


@pytest.mark.cases("labels")
def test_labels(inputs, name, case):
    clean = np.array(Image.open(inputs / case.get("same_as", name)))
    assert np.array_equal(read_labels(inputs / name), clean)


@pytest.mark.cases("coco_image")
def test_coco_picture(inputs, name, case):
    images, said = open_coco(inputs / case["annotations"])
    index = [n.rpartition("/")[2] for n in names(images)].index(name.rpartition("/")[2])
    truth = images.truth(index)
    wrong = painted(truth).numpy() != np.array(Image.open(inputs / case["same_as"]))
    assert wrong.sum() <= case["tolerance"]
    assert torch.equal(images[index], read_image(inputs / name))
    for label, category in enumerate(case.get("category_ids", []), 1):
        assert truth.classes[truth.instances == label].unique().tolist() == [category]
    if "warning" in case:
        assert ("only a box" if "box" in name else "fewer than three points") in said


@pytest.mark.cases("coco")
def test_coco_file(inputs, name, case):
    images, clean = (open_coco(inputs / file)[0] for file in (name, case.get("same_as", name)))
    assert names(images) == names(clean)
    assert len(images) == 9
    for i in range(9):
        assert torch.equal(images[i], clean[i])
        assert torch.equal(painted(images.truth(i)), painted(clean.truth(i)))


def test_heic_without_a_decoder_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(_pillow, "_enable_heic", lambda: False)
    (tmp_path / "phone.heic").write_bytes(b"not understood")
    with pytest.raises(InputError, match=r"phone\.heic.*pillow-heif"):
        read_image(tmp_path / "phone.heic")


def test_the_pixel_limit_is_ours_and_not_pillows(tmp_path, monkeypatch):
    Image.new("RGB", (30, 20)).save(tmp_path / "a.tif")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with warnings.catch_warnings(action="error"):
        assert read_image(tmp_path / "a.tif", max_pixels=600).shape == (3, 20, 30)
    with pytest.raises(InputError, match="--max-pixels"):
        read_image(tmp_path / "a.tif", max_pixels=599)
    assert Image.MAX_IMAGE_PIXELS == 100


def test_floats_outside_the_unit_range_are_stretched(tmp_path):
    Image.fromarray(np.array([[-100, 0, 300]], np.float32)).save(tmp_path / "a.tif")
    assert read_image(tmp_path / "a.tif")[0].tolist() == [[0, 0.25, 1]]


def test_a_stack_is_not_cut_short_in_silence(tmp_path):
    pages = [Image.new("L", (4, 4), shade) for shade in (255, 0)]
    pages[0].save(tmp_path / "stack.tif", save_all=True, append_images=pages[1:])
    with pytest.warns(InputWarning, match="only the first"):
        assert read_image(tmp_path / "stack.tif").min() == 1


def test_a_coloured_mask_is_refused(tmp_path):
    Image.new("RGB", (4, 4), "red").save(tmp_path / "mask.png")
    with pytest.raises(InputError, match="colours, not labels"):
        read_labels(tmp_path / "mask.png")
