"""Runs before format 4 read their images as they were trained to."""

import json

import numpy as np
import pydicom
import pytest
import tifffile

from unbraid.shared import InputError
from unbraid.shared.data import (
    ImageFiles,
    ImageReading,
    open_images,
)
from unbraid.shared.data.images._stored_runs import StoredScale


def stored(levels):
    return ImageReading(brightness=StoredScale(levels))


def close(image, twin):
    return image.shape == twin.shape and (image - twin).abs().mean() <= 3 / 255


def test_brightness_is_one_scale_for_a_data_set(more, tmp_path):
    assert close(*open_images(more / "images/exposure"))
    ramp = np.linspace(0, 1, 32 * 32).reshape(32, 32)
    for name, peak in (("a", 4000), ("b", 1000)):
        tifffile.imwrite(tmp_path / f"{name}.tif", (peak * ramp).astype("u2"), compression="lzw")
    peaks = [float(image.max()) for image in open_images(tmp_path, reading=stored("fit"))]
    assert peaks == pytest.approx([4000 / 4095, 1000 / 4095])
    assert open_images(tmp_path, reading=stored("each"))[1].max() == pytest.approx(1000 / 1023)


def test_a_run_that_scaled_dicom_in_its_units_still_does(instruments):
    path = min((instruments / "dicom/xray").rglob("*.dcm"))
    images = ImageFiles(path.parent, [path.name])
    images.set_reading(stored((0, 8191)))
    np.testing.assert_allclose(images[0][0], pydicom.dcmread(path).pixel_array / 8191, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*only the first")
def test_a_stored_run_reads_the_first_plane_and_three_bands_unstretched(tmp_path):
    values = np.random.default_rng(0).integers(40, 90, (2, 4, 12, 16), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", values, imagej=True, metadata={"axes": "ZCYX"})
    kept = ImageReading.from_record(json.loads(json.dumps(stored((0, 1023)).record())))
    assert kept == stored((0, 1023))
    assert np.array_equal(open_images(tmp_path, reading=kept).pixels(0), values[0, :3])
    with pytest.raises(InputError, match="--channel and --plane need a run"):
        kept.override(channel=("4",))
