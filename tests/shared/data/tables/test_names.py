import pytest

from unbraid.shared.data import bare_name


@pytest.mark.parametrize(
    ("name", "bare"),
    [
        ("DLC_runs/m1DLC_resnet50_ofMay1shuffle1_5000.csv", "DLC_runs/m1"),
        ("DLC_shuffle1/m2.csv", "DLC_shuffle1/m2"),
        ("reads.sorted.2024/S1.bam", "reads.sorted.2024/S1"),
        ("m1_DLC_3D.h5", "m1"),
        ("m1_superanimal_topviewmouse_hrnet_w32.h5", "m1"),
        ("D:\\runs\\S01.raw", "D:\\runs\\S01"),
        ("plate1.D", "plate1.D"),
    ],
)
def test_only_a_files_own_name_loses_its_ending(name, bare):
    assert bare_name(name) == bare
