import nibabel
import numpy as np
import pytest
import torch

from unbraid.shared import InputError
from unbraid.shared.data import ResizeVolume, read_volume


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
