"""Volumes are upright, in proportion, and put together from their slices."""

import shutil

import nibabel
import numpy as np
import pydicom
import pytest
import torch

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import ImageReading, ResizeVolume, VolumeFiles, read_volume
from unbraid.shared.data.images._stored_runs import StoredScale


@pytest.mark.cases("volume")
def test_volume(inputs, name, case):
    clean = nibabel.load(inputs / case.get("same_as", name)).get_fdata()
    volume = read_volume(inputs / name)
    assert (volume.shape, volume.dtype) == ((1, 12, 10, 8), torch.float32)
    np.testing.assert_allclose(volume[0], clean, atol=1e-4)


def test_real_volumes(material, tmp_path):
    folder = material / "data/nifti_sample"
    volume = read_volume(folder / "anatomical.nii")  # stored LAS, big-endian
    assert np.array_equal(volume[0].flip(0), nibabel.load(folder / "anatomical.nii").get_fdata())
    torch.testing.assert_close(
        ResizeVolume(16)(volume), ResizeVolume(16)(3 * volume + 7), atol=1e-4, rtol=0
    )
    with pytest.raises(InputError, match="128x96x24x2"):
        read_volume(folder / "example4d.nii.gz")
    (tmp_path / "cut.nii").write_bytes((folder / "anatomical.nii").read_bytes()[:5000])
    with pytest.raises(InputError, match=r"cut\.nii"):
        read_volume(tmp_path / "cut.nii")


@pytest.mark.parametrize(
    ("name", "says"),
    [("qform_only.nii.gz", ""), ("brain.mgz", "")]
    + [(f"{name}.nii.gz", "left and right") for name in ("forms_disagree", "no_orientation")],
)
def test_a_volumes_header(reading, more, name, says):
    volume = reading(read_volume, more / "volumes" / name, says=says)
    assert says or torch.equal(volume, read_volume(more / "volumes/clean.nii.gz"))


def test_volumes_keep_their_proportions_and_lose_their_padding(reading, more):
    names = ["clean", "thin_slices", "long_field", "ct", "ct_padded"]
    volumes = VolumeFiles(more / "volumes", [f"{name}.nii.gz" for name in names])
    clean, thin, long, ct = (ResizeVolume(16)(volumes.pixels(index))[0] for index in range(4))
    assert torch.allclose(thin, clean)

    def extents(volume):
        return np.ptp((volume > 0.2).nonzero().numpy(), axis=0) + 1

    assert extents(long) == pytest.approx(extents(clean) / 2, abs=1)
    assert torch.equal(ResizeVolume(16)(reading(volumes.pixels, 4, says="padding"))[0], ct)
    volumes.set_reading(ImageReading(brightness=StoredScale("each")))
    assert volumes.pixels(2).shape == (1, 16, 16, 32)


def test_nan_voxels_are_counted(reading, tmp_path):
    voxels = np.ones((4, 4, 4), np.float32)
    voxels[0, 0, :3] = np.nan
    nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(tmp_path / "a.nii")
    reading(read_volume, tmp_path / "a.nii", says="3 NaN")


def test_a_dicom_series_is_ordered_by_position_and_turned_to_ras(tmp_path):
    import pydicom

    ras = np.random.default_rng(0).integers(2000, size=(5, 6, 7)).astype(np.uint16)
    for name, height in enumerate(np.random.default_rng(0).permutation(7).tolist()):
        file = pydicom.Dataset()
        file.SOPClassUID, file.SeriesInstanceUID = pydicom.uid.CTImageStorage, "1.2.3"
        file.set_pixel_data(np.ascontiguousarray(ras[::-1, ::-1, height].T), "MONOCHROME2", 12)
        file.ImagePositionPatient, file.PixelSpacing = [0, 0, 3 * height], [2, 1]
        file.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
        file.RescaleSlope, file.RescaleIntercept = 1, -1000
        file.save_as(tmp_path / f"IM{name}", enforce_file_format=True)
    assert np.array_equal(read_volume(tmp_path)[0], ras - 1000.0)
    assert VolumeFiles(tmp_path, ["."]).geometry(0)["voxel size (pixdim, in mm)"] == [1, 2, 3]


def test_interleaved_series_are_not_one_volume(instruments, tmp_path):
    for path in min((instruments / "dicom/clean/case").iterdir()).iterdir():
        (file := pydicom.dcmread(path)).save_as(tmp_path / f"a{path.stem}.dcm")
        file.SeriesInstanceUID = "1.2.3"
        file.ImagePositionPatient[2] += 1
        file.save_as(tmp_path / f"b{path.stem}.dcm")
    with pytest.raises(InputError, match="several series"):
        read_volume(tmp_path)


def test_a_second_echo_is_left_out_and_jpeg_ls_is_read(instruments, tmp_path):
    import imagecodecs

    clean = min((instruments / "dicom/clean/case").iterdir())
    for path in clean.iterdir():
        file = pydicom.dcmread(path)
        values, file.EchoNumbers = file.pixel_array, 2
        file.PixelData = (values // 2).tobytes()
        file.save_as(tmp_path / f"a{path.stem}.dcm")
        file.EchoNumbers, file.file_meta.TransferSyntaxUID = 1, pydicom.uid.JPEGLSLossless
        file.PixelData = pydicom.encaps.encapsulate([imagecodecs.jpegls_encode(values.view("u2"))])
        file["PixelData"].VR, file["PixelData"].is_undefined_length = "OB", True
        file.save_as(tmp_path / f"b{path.stem}.dcm")
    with pytest.warns(InputWarning, match="no slices of its volume"):
        assert torch.equal(read_volume(tmp_path), read_volume(clean))


def test_a_lost_slice_is_interpolated(instruments, reading, tmp_path):
    clean = min((instruments / "dicom/clean/case").iterdir())
    files = sorted(clean.iterdir(), key=lambda path: pydicom.dcmread(path).ImagePositionPatient[2])
    for path in [*files[:2], *files[3:]]:
        shutil.copy(path, tmp_path)
    wanted = read_volume(clean)
    wanted[..., 2] = (wanted[..., 1] + wanted[..., 3]) / 2
    torch.testing.assert_close(reading(read_volume, tmp_path, says="interpolated"), wanted)
