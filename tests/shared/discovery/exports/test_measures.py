"""The columns of objects/table.csv, against geometry and against scikit-image's regionprops."""

import math

import numpy as np
import pandas as pd
import pytest
import tifffile
from skimage import draw, measure

from unbraid.shared import InputError


@pytest.fixture
def labels():
    """A disc of radius 20, a slanting ellipse of 30 by 10, and a square in the corner."""
    labels = np.zeros((120, 160), np.int32)
    labels[draw.disk((40, 40), 20)] = 1
    labels[draw.ellipse(75, 110, 10, 30, rotation=0.5)] = 2
    labels[110:, :10] = 3
    return labels


@pytest.fixture
def stack():
    return np.random.default_rng(0).integers(1000, 4000, (2, 120, 160), np.uint16)


def write_ome(path, stack, height, width):
    metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "GFP"]}}
    metadata |= {"PhysicalSizeY": height, "PhysicalSizeX": width}
    tifffile.imwrite(path, stack, ome=True, metadata=metadata)
    return path


def table(out):
    return pd.read_csv(out / "objects/table.csv")


def test_sizes_are_in_micrometres_and_every_raw_channel_is_measured(given, labels, stack, tmp_path):
    photo = write_ome(tmp_path / "a.ome.tif", stack, 0.5, 0.5)
    rows = table(given(labels).export(photo, tmp_path / "out", channel=["DAPI"]))
    for row, region in zip(
        rows.itertuples(), measure.regionprops(labels, stack.transpose(1, 2, 0)), strict=True
    ):
        assert (row.label, row.area, row.area_um2) == (region.label, region.area, region.area / 4)
        lengths = [region.perimeter_crofton, region.axis_major_length, region.axis_minor_length]
        assert [row.perimeter, row.major_axis, row.minor_axis] == pytest.approx(lengths, rel=1e-5)
        assert [row.centre_y - 0.5, row.centre_x - 0.5] == pytest.approx(region.centroid, abs=1e-3)
        assert [row.mean_DAPI, row.mean_GFP] == pytest.approx(region.intensity_mean, rel=1e-5)
        assert [row.max_DAPI, row.max_GFP] == region.intensity_max.tolist()
        assert row.sum_GFP == stack[1][labels == row.label].sum()
    assert rows.perimeter_um[0] == pytest.approx(2 * math.pi * 10, rel=0.02)
    assert [rows.major_axis_um[1], rows.minor_axis_um[1]] == pytest.approx([30, 10], rel=0.02)
    assert rows.circularity[0] > 0.97 > 0.75 > rows.circularity[1]
    assert rows.touches_edge.tolist() == [0, 0, 1]


def test_oblong_pixels_make_a_disc_an_ellipse(given, labels, stack, tmp_path):
    photo = write_ome(tmp_path / "a.ome.tif", stack, 1.0, 0.5)
    disc = table(given(labels).export(photo, tmp_path / "out")).iloc[0]
    assert disc.area_um2 == disc.area / 2
    assert [disc.major_axis_um, disc.minor_axis_um] == pytest.approx([40, 20], rel=0.02)
    assert disc.perimeter_um == pytest.approx(96.88, rel=0.04)


def test_only_a_photo_with_a_scale_gets_micrometres(given, labels, stack, tmp_path):
    (tmp_path / "in").mkdir()
    write_ome(tmp_path / "in/a.ome.tif", stack, 0.5, 0.5)
    tifffile.imwrite(tmp_path / "in/b.tif", stack[0])
    model = given(labels)
    assert table(model.export(tmp_path / "in", tmp_path / "own")).area_um2.notna().sum() == 3
    rows = table(model.export(tmp_path / "in", tmp_path / "given", pixel_size=2))
    assert rows.area_um2.tolist() == (4 * rows.area).tolist()
    assert pd.read_csv(tmp_path / "given/objects/counts.csv").area_um2.sum() == rows.area_um2.sum()
    mixed = pd.read_csv(tmp_path / "own/objects/counts.csv")
    assert set(mixed.image[mixed.area_um2.isna()]) == {"b.tif"}
    with pytest.raises(InputError, match=r"b\.tif does not say how large.*--pixel-size"):
        model.export(tmp_path / "in", tmp_path / "refused", min_area="10um2")


@pytest.mark.parametrize(
    ("limits", "kept"),
    [({"min_area": 101}, [1, 2]), ({"max_area": "250um2"}, [2, 3]), ({"min_area": "1e4"}, [])],
)
def test_filters_by_size_apply_to_every_file(given, labels, stack, tmp_path, limits, kept):
    photo = write_ome(tmp_path / "a.ome.tif", stack, 0.5, 0.5)
    out = given(labels).export(photo, tmp_path / "out", **limits)
    assert table(out).area.tolist() == [(labels == label).sum() for label in kept]
    written = tifffile.imread(out / "objects/labels/a.ome.tif.tif")
    assert np.array_equal(written > 0, np.isin(labels, kept))


@pytest.mark.parametrize(
    "limits", [{"min_area": "big"}, {"min_area": 9, "max_area": 3}, {"pixel_size": 0}]
)
def test_senseless_limits_are_refused(given, labels, tmp_path, limits):
    with pytest.raises(InputError, match=r"--min-area|--pixel-size"):
        given(labels).export(np.zeros((1, 120, 160, 3), np.uint8), tmp_path, **limits)
