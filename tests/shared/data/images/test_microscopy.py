"""Channels, z-stacks, positions and pixel sizes, as microscopes and scanners save them."""

import json
import struct
import uuid

import numpy as np
import pydicom
import pytest
import tifffile
import torch
from PIL import Image
from scipy import ndimage

from unbraid.shared import InputError
from unbraid.shared.data import ImageFiles, ImageReading, check_images, open_images
from unbraid.shared.data.images.formats._tiff import open_tiff
from unbraid.shared.errors import USUAL_LIMITS


def random(*shape):
    return np.random.default_rng(0).integers(4096, size=(*shape, 12, 16), dtype=np.uint16)


def opened(path, **reading):
    return open_images(path, reading=ImageReading(**reading))


def raw_values(images):
    return np.stack([images.raw(index).values for index in range(len(images))])


def test_the_sample_stacks_equal_their_twin(inputs):
    folder = inputs / "labelling/fluorescence"
    twin = opened(folder / "twin.tif")[0]
    for channel in ("4", "dapi"):
        assert torch.equal(opened(folder / "nuclei_in_channel_4.tif", channel=channel)[0], twin)
    assert torch.equal(opened(folder / "z_stack.tif", plane=3)[0], twin)
    for name in ("nuclei_in_channel_4.tif", "z_stack.tif"):
        assert ndimage.label(opened(folder / name)[0].mean(0) > 0.5)[1] == 9
    with pytest.raises(InputError, match=r"no channel Cy7\. Choose from 1 .*4 \(DAPI\)"):
        opened(folder / "nuclei_in_channel_4.tif", channel="Cy7")[0]


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize(
    ("axes", "kind"), [("TZCYX", "imagej"), ("CZTYX", "ome"), ("ZTCYX", "ome"), ("TZCYX", "plain")]
)
def test_a_hyperstack_gives_the_projection_of_each_time(tmp_path, axes, kind, compression):
    values, path = random(2, 3, 5), tmp_path / "a.tif"
    stored = values.transpose(["TZCYX".index(axis) for axis in axes])
    options = {"imagej": kind == "imagej", "ome": kind == "ome", "compression": compression}
    tifffile.imwrite(path, stored, metadata={"axes": axes}, photometric="minisblack", **options)
    images = opened(tmp_path)
    assert [images.name(0), images.name(1)] == ["a#1.tif", "a#2.tif"]
    assert images.group(0) == images.group(1)
    assert len(set(check_images(images, skip_bad=False).digests.values())) == 2
    assert np.array_equal(raw_values(images), values.max(1))
    assert np.array_equal(raw_values(opened(path, plane=2)), values[:, 1])
    assert len(opened(path, plane="each")) == 6
    with pytest.raises(InputError, match=r"has 3 plane\(s\), and no plane 4"):
        opened(path, plane=4)[0]
    with pytest.raises(InputError, match=r"holds 2 times.*one image is needed"):
        ImageFiles(tmp_path, ["a.tif"])[0]


@pytest.mark.parametrize("writer", ["pillow", "appended", "gif"])
def test_plain_pages_are_images_unless_they_are_projected(tmp_path, writer):
    values = (random(5) >> 4).astype(np.uint8)
    path = tmp_path / ("a.gif" if writer == "gif" else "a.tif")
    if writer == "appended":
        for page in values:
            tifffile.imwrite(path, page, append=True)
    else:
        first, *others = map(Image.fromarray, values)
        first.save(path, save_all=True, append_images=others)
    assert [raw.tolist() for raw in values] == [
        opened(path).raw(index).values[0].tolist() for index in range(5)
    ]
    assert np.array_equal(opened(path, plane="max").raw(0).values[0], values.max(0))
    assert np.array_equal(opened(path, plane=4).raw(0).values[0], values[3])


def write_ome(folder, values, file_of):
    """`values` are (position, T, C, H, W), and `file_of(position, t, c)` names each page's file."""
    positions, times, channels, height, width = values.shape
    pages, images = {}, ""
    for position in range(positions):
        data = "".join(f'<Channel Name="dye {c}" SamplesPerPixel="1"/>' for c in range(channels))
        for t, c in np.ndindex(times, channels):
            name = file_of(position, t, c)
            own = pages.setdefault(name, [])
            data += (
                f'<TiffData FirstT="{t}" FirstC="{c}" IFD="{len(own)}" PlaneCount="1"><UUID '
                f'FileName="{name}">{uuid.uuid5(uuid.NAMESPACE_OID, name).urn}</UUID></TiffData>'
            )
            own.append(values[position, t, c])
        images += (
            f'<Image Name="p{position}"><Pixels DimensionOrder="XYCZT" Type="uint16" SizeZ="1" '
            f'SizeX="{width}" SizeY="{height}" SizeC="{channels}" SizeT="{times}" '
            f'PhysicalSizeX="{position + 1}">{data}</Pixels></Image>'
        )
    for name, own in pages.items():
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="{uuid.uuid5(uuid.NAMESPACE_OID, name).urn}">{images}</OME>'
        )
        options = {"description": xml, "metadata": None, "photometric": "minisblack"}
        tifffile.imwrite(folder / name, np.stack(own), ome=False, **options)


@pytest.mark.parametrize("split", ["all", "{0}", "{0}_{1}", "{0}_c{2}", "{0}_{1}_c{2}"])
def test_ome_files_give_each_image_once(tmp_path, split):
    values = random(3, 2, 2)
    write_ome(tmp_path, values, lambda *place: f"{split.format(*place)}.ome.tif")
    images = opened(tmp_path)
    assert np.array_equal(raw_values(images), values.reshape(6, 2, 12, 16))
    assert images.raw(5).channels == ("dye 0", "dye 1")
    assert images.raw(5).pixel_size == (3, 3)


def test_a_channel_whose_file_is_lost_is_not_read_as_black(tmp_path):
    write_ome(tmp_path, random(1, 1, 2), lambda *place: f"c{place[2]}.ome.tif")
    with pytest.raises(InputError, match=r"begins in c0\.ome\.tif"):
        opened(tmp_path / "c1.ome.tif")[0]
    (tmp_path / "c1.ome.tif").unlink()
    with pytest.raises(InputError, match="channels are in other files"):
        opened(tmp_path)[0]


def write_micro_manager(path, values, positions, declared_times):
    """Those `positions` of `values` (position, T, C, H, W), in Micro-Manager's stack format."""
    count, times, channels, height, width = values.shape
    summary = {"MicroManagerVersion": "2.0", "Prefix": "run", "Positions": count, "Slices": 1}
    summary |= {"Frames": declared_times, "Channels": channels, "PixelSize_um": 0.65}
    summary = json.dumps(summary | {"ChNames": ["DAPI", "GFP"]}).encode()
    places = [(t, p, c) for t in range(times) for p in positions for c in range(channels)]
    notes, pixels = b'{"Camera": "x"}\0', 2 * height * width
    first = 40 + len(summary) + 8 + 20 * len(places)
    offsets = [first + n * (162 + pixels + len(notes)) for n in range(len(places))]
    header = (first, 54773648, 40 + len(summary), 483765892, 0, 99384722, 0, 2355492, len(summary))
    data = (
        b"II*\0" + struct.pack("<9I", *header) + summary + struct.pack("<2I", 3453623, len(places))
    )
    for (t, p, c), offset in zip(places, offsets, strict=True):
        data += struct.pack("<5I", c, 0, t, p, offset)
    for (t, p, c), offset, following in zip(places, offsets, [*offsets[1:], 0], strict=True):
        tags = {254: 0, 256: width, 257: height, 258: 16, 259: 1, 262: 1, 273: offset + 162}
        tags |= {277: 1, 278: height, 279: pixels, 284: 1, 296: 1}
        data += struct.pack("<H", 13)
        data += b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
        data += struct.pack("<HHIII", 51123, 2, len(notes), offset + 162 + pixels, following)
        data += values[p, t, c].tobytes() + notes
    path.write_bytes(data)


@pytest.mark.filterwarnings("ignore:.*lacks 5 of the 9 planes")
@pytest.mark.parametrize("declared_times", [4, 9])
@pytest.mark.parametrize("files", [[[0], [1], [2]], [[0, 1, 2]]])
def test_micro_manager_positions_stay_apart(tmp_path, files, declared_times):
    values = random(3, 4, 2)
    paths = [tmp_path / f"run_MMStack_Pos{positions[0]}.ome.tif" for positions in files]
    for path, positions in zip(paths, files, strict=True):
        write_micro_manager(path, values, positions, declared_times)
    with tifffile.TiffFile(paths[0]) as file:
        assert file.series[0].kind == "mmstack"
    images = opened(tmp_path, channel="GFP")
    assert np.array_equal(raw_values(images), values.reshape(12, 2, 12, 16))
    raw = images.raw(0)
    assert (raw.channels, raw.chosen, raw.pixel_size) == (("DAPI", "GFP"), (1,), (0.65, 0.65))
    with open_tiff(paths[-1], USUAL_LIMITS, len(files[-1]) - 1) as video:
        assert (video.positions, video.frames) == (len(files[-1]), 4)
        assert np.array_equal([video.picture(t)[..., 1] for t in range(4)], values[2, :, 1])


@pytest.mark.parametrize(
    ("options", "size"),
    [
        ({"imagej": True, "resolution": (4, 2), "metadata": {"unit": "micron"}}, (0.5, 0.25)),
        ({"imagej": True, "resolution": (0.1, 0.1), "metadata": {"unit": "nm"}}, (0.01, 0.01)),
        ({"imagej": True, "resolution": (1, 1), "metadata": {"unit": "pixel"}}, None),
        ({"ome": True, "metadata": {"PhysicalSizeX": 80, "PhysicalSizeXUnit": "nm"}}, (0.08, 0.08)),
        ({"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}, (0.5, 0.5)),
        ({"resolution": (300 / 2.54, 300 / 2.54), "resolutionunit": "centimeter"}, None),
        ({"resolution": (300, 300), "resolutionunit": "inch"}, None),
        ({}, None),
    ],
)
def test_the_pixel_size_is_in_micrometres(tmp_path, options, size):
    tifffile.imwrite(tmp_path / "a.tif", random(), **options)
    assert opened(tmp_path).raw(0).pixel_size == (size and pytest.approx(size))


def test_raw_values_are_the_stored_ones_under_a_lookup_table(tmp_path):
    values = (random() >> 4).astype(np.uint8)
    green = np.outer([0, 257, 0], np.arange(256)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", values, imagej=True, colormap=green)
    tifffile.imwrite(tmp_path / "b.tif", values, photometric="miniswhite")
    images = opened(tmp_path, brightness="stored")
    assert np.array_equal(raw_values(images)[:, 0], [values, values])
    assert np.array_equal(images.pixels(1)[0], 255 - values)


def write_dicom(path, values, **attributes):
    file = pydicom.Dataset()
    file.SOPClassUID = pydicom.uid.CTImageStorage
    file.set_pixel_data(values, "MONOCHROME2", 12)
    file.update(attributes)
    file.save_as(path, enforce_file_format=True)


def lookup_table(entries, **more):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [len(entries), 0, 16])
    table.add_new("LUTData", "US", entries.tolist())
    table.update(more)
    return [table]


def test_dicom_lookup_tables(tmp_path):
    values, root = random(), (65535 * np.sqrt(np.arange(4096) / 4095)).astype(int)
    window = {"WindowCenter": 1000, "WindowWidth": 800}
    units = {"RescaleSlope": 2, "RescaleIntercept": -1024, "PixelSpacing": [0.5, 0.25]}
    write_dicom(tmp_path / "a.dcm", values, **window, **units)
    write_dicom(tmp_path / "b.dcm", values, **window, VOILUTFunction="SIGMOID")
    write_dicom(tmp_path / "c.dcm", values, VOILUTSequence=lookup_table(root))
    write_dicom(tmp_path / "d.dcm", values, ModalityLUTSequence=lookup_table(root))
    images = opened(tmp_path, brightness="stored")
    assert np.array_equal(images.raw(0).values[0], 2.0 * values - 1024)
    assert images.raw(0).pixel_size == (500, 250)
    assert np.array_equal(images.raw(3).values[0], root[values])
    wanted = [
        ((2.0 * values - 1024 - 999.5) / 799 + 0.5).clip(0, 1),
        1 / (1 + np.exp(-4 * (values - 1000.0) / 800)),
        root[values] / 65535,
    ]
    for index, shown in enumerate(wanted):
        np.testing.assert_allclose(images[index][0], shown, atol=1e-6)
