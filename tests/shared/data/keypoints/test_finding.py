"""Which files of a folder are read as recordings, and what is said of the others."""

import pytest

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data.keypoints import find_keypoints, keypoint_files
from unbraid.shared.outputs import Outputs

SCORER = "DLC_resnet50_arenaMar3shuffle1"


def folder_of(path, *names):
    for name in names:
        (path / name).parent.mkdir(exist_ok=True)
        (path / name).write_text("nose.x,nose.y,tail.x,tail.y\n")
    return path


@pytest.mark.parametrize(
    "form",
    [
        f"DLC_results/m{{}}{SCORER}_500.csv",
        "DLCproject_shuffle1/m{}.csv",
        "DLC_3D/m{}_DLC_3D.csv",
        "DLC_runs/m{}_full.csv",
        f"OF_DLC_m{{}}{SCORER}_500.csv",
        "m{}_superanimal_topviewmouse_hrnet_w32.csv",
    ],
)
def test_dlc_in_a_name_merges_no_recordings(tmp_path, form):
    names = [form.format(number) for number in range(3)]
    assert list(keypoint_files(folder_of(tmp_path, *names))) == names


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("5000", "200000"),
        ("5000_filtered", "200000"),
        ("snapshot_090", "snapshot_200"),
        ("detector_250_snapshot_090", "detector_100_snapshot_200"),
        ("snapshot_200", "snapshot_best-150"),
    ],
)
def test_the_later_snapshot_is_read(tmp_path, earlier, later):
    names = [f"m1{SCORER}_{snapshot}.csv" for snapshot in (earlier, later)]
    with pytest.warns(InputWarning, match="earlier snapshot"):
        assert list(keypoint_files(folder_of(tmp_path, *names))) == names[1:]


def test_two_models_of_one_video_are_refused(tmp_path):
    folder_of(tmp_path, f"m1{SCORER}_500.csv", "m1DLC_resnet50_otherJan1shuffle2_500.csv")
    with pytest.raises(InputError, match="as two models tracked it"):
        keypoint_files(tmp_path)


@pytest.mark.parametrize(
    "name", [f"m1{SCORER}_500.csv", "m1_DLC_3D.csv", "m1_superanimal_quadruped_hrnet.csv"]
)
def test_keypoints_are_matched_to_the_video_beside_them(tmp_path, name):
    folder_of(tmp_path, name, "m1.mp4", "m10.mp4", f"m1{SCORER}_500_p60_labeled.mp4")
    assert find_keypoints(tmp_path).videos_beside() == {name: "m1.mp4"}
    with pytest.warns(InputWarning, match=r"1 file\(s\), such as m10.mp4, are videos without"):
        assert list(keypoint_files(tmp_path)) == [name]


def test_a_table_of_unknown_purpose_is_named_and_our_own_outputs_are_not(tmp_path):
    folder_of(tmp_path, "m1.csv", "CollectedData_me.csv")
    (tmp_path / "labels.csv").write_text("video,start,end,label\n")
    with Outputs(tmp_path, ["overlay.mp4", "figures/a.csv"], False).writing() as stage:
        folder_of(stage, "overlay.mp4", "figures/a.csv")
    assert list(keypoint_files(tmp_path)) == ["m1.csv"]
    assert not find_keypoints(tmp_path).videos
    (tmp_path / "m2.csv").write_text("1.5,2.5,3.5,4.5\n")
    with pytest.warns(InputWarning, match="m2.csv, hold no keypoints in a known form"):
        keypoint_files(tmp_path)
