"""Gain, offset, bit depth and the other files in a folder change no picture that a model sees."""

import numpy as np
import pydicom
import pytest
import tifffile
import torch
from PIL import Image
from scipy import ndimage

from unbraid.shared import InputError
from unbraid.shared.data import ImageReading, check_images, open_images


def nuclei(seed, count=12, peak=120, side=96):
    """Counts from about 20 to 20 + `peak`, with noise."""
    random = np.random.default_rng(seed)
    centres = np.zeros((side, side))
    centres[tuple(random.integers(8, side - 8, (2, count)))] = 1
    discs = ndimage.distance_transform_edt(centres == 0) < 5 if count else centres
    return (
        20 + peak * ndimage.gaussian_filter(1.0 * discs, 1) + random.normal(0, 2, discs.shape)
    ).round()


def write_dicom(path, values, bits):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.CTImageStorage
    file.set_pixel_data(values.astype(np.uint16), "MONOCHROME2", bits)
    file.save_as(path.with_suffix(".dcm"), enforce_file_format=True)


def tiff(change):
    return lambda path, values: tifffile.imwrite(path.with_suffix(".tif"), change(values))


def png(change):
    return lambda path, values: Image.fromarray(change(values)).save(path.with_suffix(".png"))


SAVED = {
    "8 bits": png(np.uint8),
    "8 bits as RGB": png(lambda v: np.dstack([np.uint8(v)] * 3)),
    "10 bits": tiff(lambda v: np.uint16(4 * v)),
    "16 bits": png(lambda v: np.uint16(257 * v)),
    "a camera offset": tiff(lambda v: np.uint16(v + 1100)),
    "signed": tiff(lambda v: np.int16(7 * v - 600)),
    "faint floats": tiff(lambda v: np.float32(v / 65535)),
    "large floats": tiff(lambda v: np.float32(v * 1e4 - 3e5)),
    "12-bit DICOM": lambda path, values: write_dicom(path, 16 * values, 12),
    "16-bit DICOM": lambda path, values: write_dicom(path, 257 * values, 16),
}


def with_speck(values, side=6):
    values = np.uint16(4 * values)
    values[:side, :side] = 65535
    return values


def assert_alike(image, twin, tolerance=1e-4):
    torch.testing.assert_close(image, twin, atol=tolerance, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_an_image_is_the_same_in_every_form_and_any_company(tmp_path, seed):
    values = nuclei(seed)
    for name, save in SAVED.items():
        save(tmp_path / name, values)
    tifffile.imwrite(tmp_path / "z.tif", with_speck(nuclei(9)))
    *images, _ = open_images(tmp_path)
    images += [open_images(stack[None])[0] for stack in (np.uint16(values), values / 4000)]
    low, high = np.percentile(values, [0.1, 99.9])
    wanted = torch.tensor((values - low) / (high - low)).clamp(0, 1).float().expand(3, -1, -1)
    assert len(images) == len(SAVED) + 2
    for image in images:
        assert_alike(image, wanted)


@pytest.mark.parametrize("side", [1, 6, 18])
def test_a_speck_leaves_the_rest_of_its_own_image(side):
    clean, specked = open_images(np.stack([np.uint16(4 * nuclei(0)), with_speck(nuclei(0), side)]))
    assert_alike(specked[:, side:], clean[:, side:], 0.01)


def test_noise_stays_flat_and_a_lone_object_stands_out():
    empty, lone = open_images(np.uint16([nuclei(0, 0, side=400), nuclei(0, 1, side=400)]))
    assert empty.std() < 0.07
    assert lone.max() - lone.median() > 0.45
    assert ndimage.label(lone[0] > 0.9)[1] == 1


def test_a_colour_photo_keeps_its_colours_and_a_grey_one_can_be_had_as_stored(tmp_path):
    grey = np.uint8(nuclei(0))
    Image.fromarray(np.dstack([grey, grey // 2, grey])).save(tmp_path / "a.png")
    Image.fromarray(grey).save(tmp_path / "b.png")
    images = open_images(tmp_path)
    assert np.array_equal(images.pixels(0)[0], grey)
    assert np.array_equal(images.unstretched(1)[0], grey)


COHORT = [nuclei(seed, peak=60 if seed % 2 else 160) for seed in range(8)]


def cohort(folder, *forms, reading=None):
    folder.mkdir()
    for number, values in enumerate(COHORT):
        SAVED[forms[number * len(forms) // len(COHORT)]](folder / str(number), values)
    images = open_images(folder, reading=reading or ImageReading(brightness="checked"))
    return check_images(images, skip_bad=False).images


@pytest.mark.parametrize(
    "forms",
    [
        *[[form] for form in SAVED],
        *(["8 bits", "16 bits"], ["12-bit DICOM", "16-bit DICOM"], ["10 bits", "16 bits"]),
        ["16 bits", "16 bits", "16 bits", "8 bits"],
    ],
    ids=" and ".join,
)
def test_a_cohort_keeps_its_differences_in_every_form(tmp_path, forms):
    twin = torch.stack(list(cohort(tmp_path / "twin", "10 bits")))
    assert twin[1::2].amax() < 0.5 < 0.9 < twin[::2].amax((1, 2, 3)).min()
    assert_alike(torch.stack(list(cohort(tmp_path / "a", *forms))), twin, 0.01)


def test_a_speck_in_one_file_leaves_the_cohorts_scale(tmp_path):
    twin = cohort(tmp_path / "a", "10 bits")[0]
    tifffile.imwrite(tmp_path / "a/z.tif", with_speck(nuclei(9), 30))
    images = open_images(tmp_path / "a", reading=ImageReading(brightness="shared"))
    assert_alike(images[0], twin, 0.01)


@pytest.mark.parametrize("form", SAVED)
def test_new_images_get_a_runs_scale_or_are_refused(tmp_path, form):
    trained = cohort(tmp_path / "trained", "10 bits")
    kept = ImageReading.from_record(trained.reading().record())
    if form in ("signed", "faint floats", "large floats", "a camera offset"):
        with pytest.raises(InputError, match="bit depth, gain or offset seems to differ"):
            cohort(tmp_path / "new", form, reading=kept)
    else:
        assert_alike(cohort(tmp_path / "new", form, reading=kept)[0], trained[0], 0.01)


def test_two_gains_in_one_cohort_are_refused_but_an_empty_field_is_not(tmp_path):
    stack = np.uint16([*COHORT, nuclei(9, 0), np.zeros_like(COHORT[0])])
    checked = ImageReading(brightness="checked")
    assert len(check_images(open_images(stack, reading=checked), skip_bad=False).images) == 10
    stack[:2] *= 4
    with pytest.raises(InputError, match="--brightness own"):
        check_images(open_images(stack, reading=checked), skip_bad=False)
    forced = open_images(stack, reading=ImageReading(brightness="shared"))
    assert forced[0].mean() > 2 * forced[2].mean()
