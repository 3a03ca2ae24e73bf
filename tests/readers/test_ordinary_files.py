"""The commonest ways in which saved files differ from clean ones. These need no sample data."""

import json

import numpy as np
import pandas as pd
import pytest
import tifffile
import torch
from PIL import Image

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import check_images, open_images, read_image, read_table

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


def test_a_labelling_tools_coco_file_with_ids_as_text(tmp_path):
    Image.fromarray(CLEAN).save(tmp_path / "a.png")
    image = {"id": "7", "file_name": "a.png", "height": 24, "width": 32}
    square = {"id": "1", "image_id": "7", "category_id": 1, "iscrowd": "0"}
    square["segmentation"] = [[4, 4, 14, 4, 14, 10, 4, 10]]
    coco = {"images": [image], "annotations": [square], "categories": [{"id": 1, "name": "x"}]}
    (tmp_path / "result.json").write_text(json.dumps(coco), "utf-8-sig")
    assert open_images(tmp_path / "result.json").truth(0).instances.count_nonzero() == 60


TABLE = pd.DataFrame({"id": ["007", "010", "123"], "Aβ42": [1.5, np.nan, -2.25], "n": [1, 2, 3]})
WRITTEN = {
    "excel.csv": {"encoding": "utf-8-sig", "lineterminator": "\r\n"},
    "german.csv": {"sep": ";", "decimal": ","},
    "unicode.tsv": {"sep": "\t", "encoding": "utf-16"},
    "r.csv.gz": {"na_rep": "NA"},
}


@pytest.mark.parametrize("name", [*WRITTEN, "titled.xlsx"])
def test_a_table_reads_as_its_clean_twin(tmp_path, name):
    if name in WRITTEN:
        TABLE.to_csv(tmp_path / name, index=False, **WRITTEN[name])
    else:
        TABLE.to_excel(tmp_path / name, index=False, startrow=2, startcol=1)
    found = read_table(tmp_path / name)
    assert found["id"].tolist() == ["007", "010", "123"]
    np.testing.assert_array_equal(found[["Aβ42", "n"]], TABLE[["Aβ42", "n"]])


@pytest.mark.parametrize("ending", ["Total,,6,15\n", "Mean,,2,5\nSD,,1,1\n"])
def test_rows_of_totals_are_no_samples(tmp_path, ending):
    rows = "id,group,a,b\np1,ill,1,4\np2,ill,2,5\nSD,total,3,6\n"
    (file := tmp_path / "sheet.csv").write_text(rows + ending)
    with pytest.warns(InputWarning, match=r"from line 5, the rows .* are left out"):
        assert read_table(file)["a"].tolist() == [1, 2, 3]
