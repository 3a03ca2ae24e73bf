"""An input past a limit is refused before it is loaded, and its flag lets it in."""

import json

import nibabel
import numpy as np
import openpyxl
import pytest
from PIL import Image

from unbraid.shared import InputError, InputWarning, Limits
from unbraid.shared.data import (
    check_images,
    open_footage,
    open_images,
    read_table,
    read_volume,
)
from unbraid.shared.data.tables.formats import delimited, workbook
from unbraid.shared.data.video import VideoSettings, _frame_cache


def test_a_volume_is_refused_from_its_header(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(4))
    with pytest.raises(InputError, match=r"2000x2000x2000, over the limit.*--max-voxels"):
        read_volume(tmp_path / "huge.nii")
    nibabel.Nifti1Image(np.ones((4, 5, 6), np.float32), np.eye(4)).to_filename(tmp_path / "a.nii")
    assert read_volume(tmp_path / "a.nii", max_voxels=120).shape == (1, 4, 5, 6)
    with pytest.raises(InputError, match="--max-voxels"):
        read_volume(tmp_path / "a.nii", max_voxels=119)


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xlsx"])
def test_a_table_is_refused_before_it_is_parsed(name, tmp_path, monkeypatch):
    rows = [["a", "b", "c"], *([i, 2.5, "x"] for i in range(99))]
    if name.endswith("xlsx"):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(tmp_path / name)
    else:
        mark = "," if name.endswith("csv") else "\t"
        (tmp_path / name).write_text("".join(mark.join(map(str, row)) + "\n" for row in rows))
    assert read_table(tmp_path / name, max_cells=300).shape == (99, 3)
    monkeypatch.delattr(workbook, "read_grid")
    monkeypatch.delattr(delimited, "read_grid")
    with pytest.raises(InputError, match=r"more than 299 cells.*--max-cells"):
        read_table(tmp_path / name, max_cells=299)


def test_annotations_are_refused_by_their_size(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    images = [{"id": 1, "file_name": "a.png", "height": 90_000, "width": 90_000}]
    (tmp_path / "a.json").write_text(json.dumps({"images": images}) + " " * 1_200_000)
    with pytest.raises(InputError, match=r"1.2 MB, over the limit of 1 MB.*--max-annotation-mb"):
        open_images(tmp_path / "a.json", limits=Limits(max_annotation_mb=1))
    with pytest.raises(InputError, match=r"90000x90000.*--max-pixels"):
        open_images(tmp_path / "a.json", limits=Limits(max_annotation_mb=2)).truth(0)


@pytest.mark.parametrize("shape", [(2, 3, 20, 30), (2, 20, 30, 3), (2, 20, 30)])
def test_arrays_are_refused_from_their_headers(shape, tmp_path, monkeypatch):
    file = tmp_path / "a.npz"
    np.savez_compressed(file, images=np.zeros(shape, np.uint8), frames=np.zeros(shape, np.uint8))
    assert len(open_images(file, limits=Limits(max_pixels=600))) == 2
    monkeypatch.delattr(np.lib.format, "read_array")
    for read in (
        open_images,
        lambda *given, **limit: open_footage(*given, size=8, settings=VideoSettings(**limit)),
    ):
        with pytest.raises(InputError, match="30x20, over the limit of 599 pixels"):
            read(file, limits=Limits(max_pixels=599))


@pytest.fixture
def frame_folders(tmp_path):
    for folder, side in (("a", 30), ("b", 8)):
        (tmp_path / folder).mkdir()
        for number in range(2):
            Image.new("RGB", (side, side)).save(tmp_path / folder / f"{number}.png")
    return tmp_path


def test_footage_past_the_limit_is_refused_before_the_rest_is_decoded(frame_folders, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(_frame_cache, "frame_bytes")
        with pytest.raises(InputError, match=r"30x30.*--max-pixels.*--skip-bad"):
            open_footage(
                frame_folders, size=8, settings=VideoSettings(limits=Limits(max_pixels=100))
            )
    with pytest.warns(InputWarning, match="30x30"):
        footage = open_footage(
            frame_folders,
            size=8,
            settings=VideoSettings(limits=Limits(max_pixels=100), skip_bad=True),
        )
    assert [recording.name for recording in footage.videos] == ["b"]


def test_images_past_the_limit_are_refused_or_left_out(frame_folders):
    images = open_images(frame_folders, limits=Limits(max_pixels=100))
    with pytest.raises(InputError, match=r"30x30.*--max-pixels.*--skip-bad"):
        check_images(images, skip_bad=False)
    with pytest.warns(InputWarning, match="30x30"):
        assert len(check_images(images, skip_bad=True).images) == 2


def test_a_full_cache_is_not_taken_for_a_bad_video(frame_folders, monkeypatch):
    whole = _frame_cache.frame_bytes

    def fill_the_disk(pixels, size):
        if pixels.shape[-1] == 8:
            raise OSError("No space left on device")
        return whole(pixels, size)

    monkeypatch.setattr(_frame_cache, "frame_bytes", fill_the_disk)
    with pytest.raises(InputError, match="Cannot write to the cache"):
        open_footage(frame_folders, size=8, settings=VideoSettings(skip_bad=True))
