"""Each awkward image and mask file reads as its entry in expected.json says."""

import warnings

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import check_images, open_images, read_image, read_labels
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


def close(image, twin):
    return image.shape == twin.shape and (image - twin).abs().mean() <= 3 / 255


RAMP = np.linspace(0, 255, 24 * 32).reshape(24, 32)
CLEAN = np.stack([RAMP, RAMP[::-1], np.full_like(RAMP, 90)], -1).round().astype(np.uint8)


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(CLEAN)).save(path, exif=exif, quality=98)


SAVED = {
    "phone.JPG": turned,
    "print.jpg": lambda path: Image.fromarray(CLEAN).convert("CMYK").save(path, quality=98),
    "palette.png": lambda path: Image.fromarray(CLEAN).quantize().save(path),
    "opaque.webp": lambda path: Image.fromarray(CLEAN).convert("RGBA").save(path, lossless=True),
    "deep.tif": lambda path: tifffile.imwrite(path, CLEAN.astype(np.uint16) * 257),
    "planar.tif": lambda path: tifffile.imwrite(
        path, np.moveaxis(CLEAN, -1, 0), photometric="rgb", planarconfig="separate"
    ),
    "misnamed.jpg": lambda path: Image.fromarray(CLEAN).save(path, "png"),
}


@pytest.mark.parametrize(
    ("name", "twin", "says"),
    [
        *[(name, "grey.png", "") for name in ("white_is_zero_8.tif", "hot_pixel.tif", "slice.dcm")],
        *[(f"rgb{name}.tif", "colour.png", "") for name in ("16", "16_planar", "12_in_16")],
        *[(f"{n}.tif", "colour.png", "") for n in ("rgb_float", "three_channel_pages", "rgb_nir")],
        *[(name, "colour.png", "") for name in ("drone.jpg", "turned.avif", "turned.heic")],
        ("rgb_nir_tagged_alpha.tif", "colour.png", "hardly a pixel is opaque"),
    ],
)
def test_a_scientific_image(reading, more, name, twin, says):
    images = open_images(more / "images" / name)
    assert close(reading(images.__getitem__, 0, says=says), read_image(more / "images" / twin))


def test_a_hole_leaves_the_rest_as_it_was(more):
    image, twin = (read_image(more / f"images/heights{end}.tif") for end in ("_nodata", ""))
    known = torch.from_numpy(tifffile.imread(more / "images/heights_nodata.tif") > 0)
    assert torch.equal(image[:, known], twin[:, known])


def test_a_folder_of_several_formats(more):
    images, twin = (open_images(more / f"images/{kind}_folder") for kind in ("mixed", "plain"))
    assert len(images) == 4
    assert close(images[0], twin[0])
    assert len(check_images(images, skip_bad=False).images) == 4


@pytest.mark.parametrize("turn", range(1, 9))
def test_a_tiff_is_turned_as_a_png_is(tmp_path, turn):
    grey = np.random.default_rng(0).integers(256, size=(6, 9), dtype=np.uint8)
    for name, values in (("a", grey), ("b", grey / np.float32(255))):
        tifffile.imwrite(tmp_path / f"{name}.tif", values, extratags=[(274, "H", 1, turn)])
    (exif := Image.Exif())[274] = turn
    Image.fromarray(grey).save(tmp_path / "c.png", exif=exif)
    assert all(
        close(read_image(tmp_path / f"{n}.tif"), read_image(tmp_path / "c.png")) for n in "ab"
    )


@pytest.mark.parametrize("name", SAVED)
def test_a_photo_reads_as_its_clean_twin(tmp_path, name):
    SAVED[name](tmp_path / name)
    gap = read_image(tmp_path / name) - torch.from_numpy(CLEAN).permute(2, 0, 1) / 255
    assert gap.abs().mean() < 3 / 255


def test_litter_is_passed_over_and_a_cut_off_photo_is_named(tmp_path):
    for name in ("a.jpg", "b.jpg"):
        Image.fromarray(CLEAN).resize((320, 240)).save(tmp_path / name)
    (tmp_path / "._a.jpg").write_bytes(b"resource fork")
    (tmp_path / "b.jpg").write_bytes((tmp_path / "b.jpg").read_bytes()[:1200])
    (tmp_path / "c.cr2").write_bytes(b"raw")
    with pytest.warns(InputWarning, match="cr2"):
        images = open_images(tmp_path)
    assert len(images) == 2
    with pytest.raises(InputError, match=r"b\.jpg"):
        check_images(images, skip_bad=False)
