"""Files as labs and tools save them read as their clean twins do, or say why not."""

import json
import shutil
import warnings

import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from PIL import Image

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import (
    ResizeVolume,
    VolumeFiles,
    check_images,
    open_footage,
    open_images,
    read_image,
    read_rows,
    read_table,
    read_video,
    read_volume,
    write_table,
)


@pytest.fixture(scope="module")
def more(inputs):
    return inputs / "more"


def reading(function, *arguments, says="", **options):
    """The result, which must come with a warning that `says` so, or else with none."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = function(*arguments, **options)
    said = " ".join(str(w.message) for w in caught if issubclass(w.category, InputWarning))
    assert says in said if says else not said
    return result


def close(image, twin):
    return image.shape == twin.shape and (image - twin).abs().mean() <= 3 / 255


@pytest.mark.parametrize(
    ("name", "says"),
    [
        *[(f"{name}.json", "") for name in ("all_ids_text", "image_id_text", "flat_polygon")],
        *[(f"{name}.json", "") for name in ("category_null", "ids_from_zero", "server_paths")],
        *[(name, "") for name in ("part_folders", "train_and_val_json", "json_per_image")],
        ("brush_all_crowd.json", "every annotation is marked as a crowd"),
        ("default_subset", "no validation part"),
    ],
)
def test_coco(more, name, says):
    images = reading(open_images, more / "coco" / name, "eval", says=says)
    twin = open_images(more / "coco/clean.json")
    assert len(images) == 4
    for index in range(4):
        assert torch.equal(images[index], twin[index])
        assert torch.equal(images.truth(index).instances, twin.truth(index).instances)
    assert (images.truth(0).classes is None) == ("null" in name)
    assert ("val.json" in images.origin) == (name == "train_and_val_json")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("image_ids_repeat.json", "image ids repeat"),
        ("exif/stored_frame.json", "EXIF rotation"),
        ("exif/sizes_swapped.json", "EXIF rotation"),
    ],
)
def test_coco_that_cannot_be_read(more, name, cause):
    with pytest.raises(InputError, match=cause):
        check_images(open_images(more / "coco" / name), skip_bad=False, masks=True)


def test_flags_saved_as_text_and_annotations_of_no_image(more, tmp_path):
    coco = json.loads((more / "coco/clean.json").read_bytes())
    for entry in coco["annotations"]:
        entry |= {"iscrowd": "0", "category_id": "cell"}
    coco["annotations"].append(coco["annotations"][0] | {"image_id": 99})
    shutil.copytree(more / "coco/images", tmp_path / "images")
    (tmp_path / "a.json").write_text(json.dumps(coco))
    images = reading(open_images, tmp_path / "a.json", says="1 annotation(s) with an image_id")
    twin = open_images(more / "coco/clean.json")
    assert torch.equal(images.truth(0).instances, twin.truth(0).instances)


def test_labels_are_no_photos_and_other_files_are_counted(more, tmp_path):
    assert len(reading(open_images, more / "coco/masks_suffix", says="look like labels")) == 4
    shutil.copytree(more / "coco/images", tmp_path / "a")
    for name in ("x.CR2", "y.cr2", "README.md", "Thumbs.db"):
        (tmp_path / name).write_text("")
    reading(open_images, tmp_path, says="2 file(s) of other kinds are not read: 2 .cr2.")
    for number in range(4):
        Image.fromarray(np.eye(32, dtype=np.uint8) * (number + 1)).save(
            tmp_path / f"a/{number}.png"
        )
    reading(check_images, open_images(tmp_path / "a"), skip_bad=False, says="as masks do")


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
def test_image(more, name, twin, says):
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


def test_brightness_is_one_scale_for_a_data_set(more, tmp_path):
    assert close(*open_images(more / "images/exposure"))
    ramp = np.linspace(0, 1, 32 * 32).reshape(32, 32)
    for name, peak in (("a", 4000), ("b", 1000)):
        tifffile.imwrite(tmp_path / f"{name}.tif", (peak * ramp).astype("u2"), compression="lzw")
    peaks = [float(image.max()) for image in open_images(tmp_path, brightness="fit")]
    assert peaks == pytest.approx([4000 / 4095, 1000 / 4095])
    assert open_images(tmp_path, brightness="each")[1].max() == pytest.approx(1000 / 1023)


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


def test_parts_inside_a_folder_of_images(more, tmp_path):
    for part in ("train", "val", "test"):
        shutil.copytree(more / "coco/images", tmp_path / "images" / part)
    assert open_images(tmp_path, "train").origin.endswith("train")
    assert open_images(tmp_path, "eval").origin.endswith("val")


def test_voc_prefers_trainaug_and_says_when_it_is_absent(tmp_path):
    (lists := tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    (tmp_path / "JPEGImages").mkdir()
    (lists / "train.txt").write_text("\n".join(map(str, range(1464))))
    assert len(reading(open_images, tmp_path, "train", says="only 1,464")) == 1464
    (lists / "train_aug.txt").write_text("a\nb\n")
    assert len(open_images(tmp_path, "train")) == 2


@pytest.mark.parametrize(
    ("name", "says"),
    [("qform_only.nii.gz", ""), ("brain.mgz", "")]
    + [(f"{name}.nii.gz", "left and right") for name in ("forms_disagree", "no_orientation")],
)
def test_volume(more, name, says):
    volume = reading(read_volume, more / "volumes" / name, says=says)
    assert says or torch.equal(volume, read_volume(more / "volumes/clean.nii.gz"))


def test_volumes_keep_their_proportions_and_lose_their_padding(more):
    names = ["clean", "thin_slices", "long_field", "ct", "ct_padded"]
    volumes = VolumeFiles(more / "volumes", [f"{name}.nii.gz" for name in names])
    clean, thin, long, ct = (ResizeVolume(16)(volumes.pixels(index))[0] for index in range(4))
    assert torch.allclose(thin, clean)

    def extents(volume):
        return np.ptp((volume > 0.2).nonzero().numpy(), axis=0) + 1

    assert extents(long) == pytest.approx(extents(clean) / 2, abs=1)
    assert torch.equal(ResizeVolume(16)(reading(volumes.pixels, 4, says="padding"))[0], ct)
    volumes.set_brightness("each")
    assert volumes.pixels(2).shape == (1, 16, 16, 32)


def test_nan_voxels_are_counted(tmp_path):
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


@pytest.mark.parametrize(
    ("name", "twin", "says"),
    [
        *[(n, "clean", "") for n in ("r_write_csv.csv", "r_write_table_tab.txt", "sep_line.csv")],
        *[(n, "clean", "") for n in ("r_write_table.txt", "table.csv.gz", "merged_banner.xlsx")],
        *[(n, "clean", "header rows") for n in ("survey_three_headers.csv", "two_headers.csv")],
        *[(f"{code}.csv", f"{code}_as_utf8", "") for code in ("cp1250", "cp1251", "gbk")],
        ("merged_two_rows.xlsx", "clean", "2 header rows"),
        ("participants_age_capped.tsv", "clean", "89+"),
        ("null_error_few.xlsx", "few_missing", ""),
        ("participants_na.tsv", "few_missing", ""),
        ("not_available.tsv", "many_missing", ""),
        ("last_heading_missing.xlsx", "features_only", ""),
        ("merged_values.xlsx", "paired_ages", ""),
    ],
)
def test_table(more, name, twin, says):
    table = reading(read_table, more / "tables" / name, says=says)
    clean = pd.read_csv(more / f"tables/{twin}.csv")
    pd.testing.assert_frame_equal(table[list(clean)], clean, check_dtype=False)


def test_tables_that_need_a_flag_or_a_spreadsheet(more, inputs):
    clean = read_table(more / "tables/clean.csv")
    assert read_table(more / "tables/features_in_rows.csv", transpose=True).equals(clean)
    assert list(read_table(more / "tables/fid_iid.tsv").select_dtypes("number")) == list(clean)[2:]
    assert "vìk" in read_table(more / "tables/cp1250.csv", encoding="cp1252")
    assert "Aβ42" in read_table(inputs / "cohorts/utf8_1.csv")
    with pytest.raises(InputError, match="Open the workbook"):
        read_table(more / "tables/formulas_not_cached.xlsx")
    with pytest.raises(InputError, match="not text in utf-8"):
        read_table(more / "tables/gbk.csv", encoding="utf-8")


def test_a_missing_last_heading_shifts_nothing(tmp_path):
    (tmp_path / "a.csv").write_text("age,f1\n40,1.5,7\n40,2.5,8\n")
    table = reading(read_table, tmp_path / "a.csv", says="the last column has no name")
    assert table["age"].tolist() == [40, 40]


def test_formulas_are_escaped_in_text_and_exact_elsewhere(tmp_path, monkeypatch):
    names = ["=1+1.png", "-5", "@a", "plain"]
    reading(write_table, tmp_path / "a.csv", ["id"], zip(names), says="=1+1.png")
    written = pd.read_csv(tmp_path / "a.csv", dtype=str)["id"].tolist()
    assert written == ["'=1+1.png", "-5", "'@a", "plain"]
    assert [row["id"] for row in read_rows(tmp_path / "a.csv")] == names
    for suffix in (".xlsx", ".parquet"):
        write_table(tmp_path / f"a{suffix}", ["id"], zip(names))
        assert read_table(tmp_path / f"a{suffix}")["id"].tolist() == names
    monkeypatch.setattr("unbraid.shared.data.tables._writing._LAST_ROW", 4)
    with pytest.raises(InputError, match="a sheet holds"):
        write_table(tmp_path / "b.xlsx", ["id"], zip(names))
    assert not list(tmp_path.glob("*b.xlsx"))


def frames(path, **options):
    footage = open_footage(path, size=24, fps=10, **options)
    return [recording.read(0, recording.length) for recording in footage.recordings]


@pytest.mark.parametrize(
    "name",
    [
        *("pi.h264", "interlaced.MTS", "wide_pixels.mp4", "timecode.mp4", "joined.mts"),
        *("size_changes.mts", "starts_between_keyframes.mts", "grey10.mkv", "grey16.mkv"),
        *("grey12_frames", "header_says_600.avi", "webcam.wmv", "stack.tif", "named_by_seconds"),
    ],
)
def test_video(more, name):
    (video,), (twin,) = frames(more / "videos" / name), frames(more / "videos/clean.mp4")
    assert close(video, twin)


def test_a_wrong_header_and_a_jumping_clock(more):
    (twin,) = frames(more / "videos/clean.mp4")
    for name in ("header_says_60.avi", "clock_jumps.mkv"):
        assert close(frames(more / "videos" / name, frame_rate=10)[0], twin)
    reading(frames, more / "videos/clock_jumps.mkv", says="by 120.1 s at 0.9 s")


@pytest.mark.parametrize(
    ("name", "twin", "says"),
    [("mixed_folder", "plain_folder", ""), ("stacks", "plain_folder", "")]
    + [
        (name, "channel_folders", "2 videos") for name in ("channel_then_time", "time_then_channel")
    ],
)
def test_folder_of_videos(more, name, twin, says):
    videos, twins = (
        reading(frames, more / "videos" / name, says=says),
        frames(more / "videos" / twin),
    )
    assert all(close(*pair) for pair in zip(videos, twins, strict=True))


def test_times_of_day_in_names_are_no_channels(tmp_path):
    for minute in range(3):
        for second in range(4):
            Image.new("L", (8, 8), minute).save(tmp_path / f"cam_12-{minute:02}-{second:02}.png")
    assert [len(video) for video in frames(tmp_path)] == [12]


def write_video(path, pictures, times, codec="ffv1", layout="gray"):
    import av

    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, width=16, height=16, pix_fmt=layout)
        for picture, time in zip(pictures, times, strict=True):
            frame = av.VideoFrame.from_ndarray(picture, format=layout)
            frame.pts = time
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def test_a_dropped_frame_is_the_one_that_was_on_screen(tmp_path):
    times = [0, 1, 2, 12, 13]
    write_video(tmp_path / "a.mkv", [np.full((16, 16), 10 * t, np.uint8) for t in times], times)
    shown = [
        round(25.5 * float(frame.mean())) for _, frame in read_video(tmp_path / "a.mkv", fps=10)
    ]
    assert shown == [0, 1, *[2] * 10, 12, 13]


def test_twelve_bits_in_a_video_of_sixteen(tmp_path):
    pictures = [np.full((16, 16), value, np.uint16) for value in (1000, 4095)]
    write_video(tmp_path / "a.mkv", pictures, [0, 1], layout="gray16le")
    levels = [float(frame.mean()) for _, frame in read_video(tmp_path / "a.mkv", fps=10)]
    assert levels == pytest.approx([1000 / 4095, 1], abs=0.004)
