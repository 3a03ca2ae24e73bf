"""Each tool answers alike whatever the gain, offset, bit depth and company of an image."""

import numpy as np
import pydicom
import pytest
import tifffile
import torch
from PIL import Image
from scipy import ndimage

from unbraid import coda, psa, sepclr
from unbraid.shared import InputError

pytestmark = pytest.mark.usefixtures("no_report")


def nuclei(seed, count=4, peak=120, side=32):
    random = np.random.default_rng(seed)
    centres = np.zeros((side, side))
    centres[tuple(random.integers(5, side - 5, (2, count)))] = 1
    discs = ndimage.distance_transform_edt(centres == 0) < 4
    glow = ndimage.gaussian_filter(1.0 * discs, 0.7)
    return (20 + peak * glow + random.normal(0, 2, glow.shape)).round()


def tiff(change):
    return lambda path, values: tifffile.imwrite(path.with_suffix(".tif"), change(values))


def dicom(gain, bits):
    def save(path, values):
        file = pydicom.Dataset()
        file.SOPClassUID = pydicom.uid.CTImageStorage
        file.set_pixel_data(np.uint16(gain * values), "MONOCHROME2", bits)
        file.save_as(path.with_suffix(".dcm"), enforce_file_format=True)

    return save


DEPTHS = {
    "10 bits": tiff(lambda values: np.uint16(4 * values)),
    "8 bits": tiff(np.uint8),
    "16 bits": tiff(lambda values: np.uint16(257 * values)),
    "floats": tiff(lambda values: np.float32(values / 255)),
    "12-bit DICOM": dicom(16, 12),
    "16-bit DICOM": dicom(257, 16),
}
CAMERAS = {
    "an offset": tiff(lambda values: np.uint16(values + 1100)),
    "a gain": tiff(lambda values: np.uint16(25 * values)),
}


def write(folder, images, save=DEPTHS["10 bits"]):
    folder.mkdir(parents=True)
    for number, values in enumerate(images):
        save(folder / str(number), values)
    return folder


def every_form(folder, values):
    """One image in each form, and last another with a saturated speck."""
    folder.mkdir()
    for name, save in (DEPTHS | CAMERAS).items():
        save(folder / name, values)
    specked = np.uint16(nuclei(99))
    specked[:3, :3] = 65535
    tifffile.imwrite(folder / "z.tif", specked)
    return folder


def assert_same_slots(model, tmp_path):
    (alone,) = model.segment(write(tmp_path / "alone", [nuclei(50)]))
    *found, _ = model.segment(every_form(tmp_path / "forms", nuclei(50)))
    assert len(found) == len(DEPTHS | CAMERAS)
    for one in found:
        torch.testing.assert_close(one.slots, alone.slots, atol=2e-3, rtol=2e-3)
    (other,) = model.segment(write(tmp_path / "other", [nuclei(51)]))
    assert not torch.allclose(other.slots, alone.slots, atol=2e-3, rtol=2e-3)


def test_a_psa_run(tmp_path):
    data = write(tmp_path / "data", map(nuclei, range(6)))
    settings = {"preset": "scenes-cpu", "steps": 1, "batch_size": 2, "image_size": 16}
    psa.train(data, tmp_path / "run", precision="fp32", **settings)
    assert_same_slots(psa.load(tmp_path / "run"), tmp_path)


def test_a_coda_run(tmp_path, pipeline):
    data = write(tmp_path / "data", map(nuclei, range(6)))
    settings = {"pipeline": pipeline, "steps": 1, "batch_size": 2, "image_size": 16}
    coda.train(data, tmp_path / "run", precision="fp32", **settings)
    assert_same_slots(coda.load(tmp_path / "run"), tmp_path)


def test_psa_find(tmp_path, tiny_dinov2):
    values = nuclei(0, count=12, side=128)
    wanted = ndimage.label(values > 80)[1]
    forms = every_form(tmp_path / "forms", values)
    # In bfloat16, the last bit of a scaled value can move an outline by a pixel.
    for precision, tolerance in (("fp32", 0), ("bf16", 1)):
        *found, _ = psa.find(forms, backbone=tiny_dinov2, precision=precision)
        assert len({len(photo.objects) for photo in found}) == 1
        assert wanted <= len(found[0].objects) <= 12
        boxes = np.array([[one.box for one in photo.objects] for photo in found])
        to_nearest = abs(boxes[:, :, None] - boxes[0]).max(-1).min(-1)
        assert to_nearest.max() <= tolerance


def test_sepclr_keeps_brightness_as_a_signal_or_refuses(tmp_path):
    cases = [nuclei(seed, peak=200) for seed in range(8)]
    write(tmp_path / "data/case", cases)
    write(tmp_path / "data/control", [nuclei(seed, peak=80) for seed in range(8, 16)])
    settings = {"preset": "photos-cpu", "steps": 1, "batch_size": 4, "score": False}
    sepclr.train(tmp_path / "data", tmp_path / "run", precision="fp32", **settings)
    model = sepclr.load(tmp_path / "run")

    def codes(name, images, *save):
        return model.embed(write(tmp_path / name, images, *save)).filter(like="salient").to_numpy()

    wanted = codes("twin", cases[:2])
    dimmer = abs(codes("dim", [nuclei(seed, peak=80) for seed in range(2)]) - wanted).max()
    for name, save in DEPTHS.items():
        assert abs(codes(name, cases[:2], save) - wanted).max() < 0.02 * dimmer, name
    for name, save in CAMERAS.items():
        with pytest.raises(InputError, match="bit depth, gain or offset"):
            codes(name, cases[:2], save)


def test_retouch_leaves_a_grey_photo_in_its_own_brightness(tmp_path, pipeline):
    data = write(
        tmp_path / "data", [nuclei(seed, 1, side=48) for seed in range(4)], DEPTHS["8 bits"]
    )
    settings = {"pipeline": pipeline, "steps": 1, "batch_size": 2, "image_size": 16}
    model = coda.train(data, tmp_path / "run", sampling_steps=10, **settings)
    photo = tifffile.imread(data / "0.tif")
    row, column = np.unravel_index(photo.argmax(), photo.shape)
    model.retouch(data / "0.tif", tmp_path / "out.png", remove=[(int(column), int(row))])
    assert (np.array(Image.open(tmp_path / "out.png"))[..., 0] == photo).mean() > 0.5
