"""Each layout of images is recognised, and gives its own masks."""

import json
import pickle
import shutil
import tracemalloc
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from pycocotools.coco import COCO
from torch.utils.data import TensorDataset

from unbraid.shared import InputError, InputWarning
from unbraid.shared.data import (
    OUTPUT_MARKER,
    _archives,
    check_images,
    open_images,
)


def names(images):
    return [images.name(i) for i in range(len(images))]


def save_picture(path, shade=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (7, 5), (shade,) * 3).save(path)


@pytest.fixture
def stack():
    random = np.random.default_rng(0)
    return random.integers(256, size=(4, 6, 8, 3), dtype=np.uint8), random.integers(
        6, size=(4, 6, 8)
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_coco_masks_equal_pycocotools(material):
    root = material / "data/coco"
    images, coco = open_images(root, "eval"), COCO(root / "annotations/instances_val2017.json")
    assert names(images) == [image["file_name"] for image in coco.dataset["images"]]
    crowds = 0
    for index, image in enumerate(coco.dataset["images"]):
        truth, label, cover = images.truth(index), 0, 0
        parts = ("instances", "classes", "crowd", "ignore")
        truth = SimpleNamespace(**{name: np.asarray(getattr(truth, name)) for name in parts})
        for annotation in coco.imgToAnns[image["id"]]:
            mask = np.ascontiguousarray(coco.annToMask(annotation), bool)
            if annotation["iscrowd"]:
                crowds += 1
                assert truth.crowd[mask].all()
                continue
            label, cover = label + 1, cover + mask.view(np.uint8)
            assert np.array_equal((truth.instances == label) & ~truth.ignore, mask & ~truth.ignore)
            assert (truth.classes[mask & ~truth.ignore] == annotation["category_id"]).all()
        assert (truth.ignore == (cover > 1)).all()
    assert crowds


def test_training_on_coco_never_opens_its_annotations(tmp_path):
    for name in ("train2017/a.jpg", "val2017/b.jpg"):
        save_picture(tmp_path / name)
    (tmp_path / "annotations").mkdir()
    for split in ("train", "val"):
        (tmp_path / f"annotations/instances_{split}2017.json").write_text("{broken")
    images = open_images(tmp_path, "train")
    assert (names(images), images.has_truth) == (["a.jpg"], False)
    assert names(open_images(tmp_path)) == ["train2017/a.jpg", "val2017/b.jpg"]
    with pytest.raises(InputError, match=r"instances_val2017\.json is not valid"):
        open_images(tmp_path, "eval")


def test_a_coco_file_is_streamed(tmp_path):
    save_picture(tmp_path / "a.png")
    annotation = {"image_id": 1, "category_id": 0, "segmentation": [[0, 0, 6, 0, 6, 4] * 40]}
    others = [annotation | {"image_id": 2}] * 1500
    image = {"id": 1, "file_name": "a.png", "height": 5, "width": 7}
    small = annotation | {"segmentation": [[0, 0, 6, 0, 6, 4]]}
    path = tmp_path / "labels.json"
    path.write_text(
        json.dumps(
            {
                "images": [image, image | {"id": 2, "file_name": "b.png"}],
                "annotations": [*others, small],
            }
        )
    )
    open_images(shutil.copy(path, tmp_path / "warm.json"))
    tracemalloc.start()
    images = open_images(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 3
    assert images.truth(0).classes.unique().tolist() == [0, 1]  # category 0 is not background


def test_voc(material):
    root = material / "data/voc_sample"
    with pytest.warns(InputWarning, match="no validation part"):
        images = open_images(root, "eval")
    assert names(images) == names(open_images(root, "train")) == ["2007_000063.jpg"]
    truth = images.truth(0)
    for mask, kind in ((truth.instances, "Object"), (truth.classes, "Class")):
        raw = np.array(Image.open(root / f"VOCdevkit/VOC2012/Segmentation{kind}/2007_000063.png"))
        assert np.array_equal(mask.masked_fill(truth.ignore, 255), raw)
    assert len(open_images(root)) == 4


def test_clevr(material):
    root = material / "data/clevr_sample"
    images = open_images(root, "train")
    assert names(images) == ["CLEVR_image_0.png", "CLEVR_image_1.png"]
    for k in range(11):
        mask = np.array(Image.open(root / f"CLEVR_mask_1_{k}.png").convert("L")) > 127
        assert np.array_equal(images.truth(1).instances == k, mask)


def test_movi(tmp_path):
    mask = np.arange(35, dtype=np.uint8).reshape(5, 7) % 3
    for frame in ("train/0/0", "train/0/1", "validation/9/0"):
        save_picture(tmp_path / f"{frame}.jpg")
        Image.fromarray(mask).save(tmp_path / f"{frame}_mask.png")
        (tmp_path / f"{frame}_instances.json").write_text('{"category": [4, 0]}')
    assert names(open_images(tmp_path, "train")) == ["0/0.jpg", "0/1.jpg"]
    truth = open_images(tmp_path, "eval").truth(0)
    assert np.array_equal(truth.instances, mask)
    assert np.array_equal(truth.classes, np.array([0, 5, 1])[mask])


@pytest.mark.parametrize("form", ["npz", "mapped npz", "hdf5", "one-hot", "channels first"])
def test_array_files(tmp_path, monkeypatch, stack, form):
    images, masks = stack
    path = tmp_path / ("data.h5" if form == "hdf5" else "data.npz")
    if form == "hdf5":
        with h5py.File(path, "w") as file:
            file.update(image=images, mask=masks[..., None], num_actual_objects=np.ones(4))
    elif form == "one-hot":
        np.savez(path, image=images, mask=255 * (masks[:, None] == np.c_[:6][..., None])[..., None])
    elif form == "channels first":
        np.savez(path, images=images.transpose(0, 3, 1, 2) / 255, masks=masks)
    else:
        np.savez_compressed(path, images=images, masks=masks)
    if form == "mapped npz":
        monkeypatch.setattr(_archives, "_LOADED_WHOLE", 0)
    opened = open_images(path, background_labels=4)
    assert isinstance(opened.images, np.memmap) == (form == "mapped npz")
    opened = pickle.loads(pickle.dumps(opened))
    np.testing.assert_allclose(opened[2].permute(1, 2, 0), images[2] / 255, atol=1e-6)
    assert np.array_equal(opened.truth(2).instances, np.array([0, 0, 0, 0, 1, 2])[masks[2]])
    assert list(tmp_path.iterdir()) == [path]


def test_python_objects(stack):
    images, masks = stack
    tensor = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    forms = [
        (images, False),
        (tensor, False),
        ((images, masks), True),
        ([Image.fromarray(image) for image in images], False),
        (TensorDataset(tensor, torch.arange(4)), False),
        (TensorDataset(tensor, torch.from_numpy(masks)), True),
        ([{"image": image, "mask": mask} for image, mask in zip(images, masks, strict=True)], True),
    ]
    for data, masked in forms:
        opened = open_images(data)
        torch.testing.assert_close(torch.stack(list(opened)), tensor)
        assert opened.has_truth == masked
        assert not masked or np.array_equal(opened.truth(1).instances, masks[1])
    with pytest.raises(InputError, match="without normalising"):
        open_images(tensor * 2 - 1)[0]
    with pytest.raises(InputError, match="batch axis"):
        open_images(tensor[0])


def test_parts_need_both_train_and_val(tmp_path):
    for name in ("train/10.png", "train/9.png", "car/1.png"):
        save_picture(tmp_path / name)
    assert names(open_images(tmp_path, "train")) == ["car/1.png", "train/9.png", "train/10.png"]
    (tmp_path / "car").rename(tmp_path / "val")
    assert names(open_images(tmp_path, "train")) == ["9.png", "10.png"]
    assert names(open_images(tmp_path, "eval")) == ["1.png"]
    with pytest.raises(InputError, match="Choose from train, val"):
        open_images(tmp_path, split="test")


def test_masks_are_not_taken_for_photos(tmp_path):
    for name in ("images/a.png", "masks/a.png", "b.tif", "b_mask.tif", "gas_mask.png"):
        save_picture(tmp_path / name)
    with pytest.warns(InputWarning, match="masks/ is taken for masks|b_mask.tif look like labels"):
        assert names(open_images(tmp_path)) == ["b.tif", "gas_mask.png", "images/a.png"]


def test_a_partly_annotated_folder_is_whole_except_for_scoring(tmp_path):
    for name in ("a.png", "b.png"):
        save_picture(tmp_path / name)
    image = {"id": 1, "file_name": "a.png", "height": 5, "width": 7}
    (tmp_path / "labels.json").write_text(json.dumps({"images": [image], "annotations": []}))
    assert [len(open_images(tmp_path, purpose)) for purpose in ("train", "all", "eval")] == [
        2,
        2,
        1,
    ]


def test_binary_masks_without_a_background_are_all_objects(stack):
    masks = stack[1][:, None] == np.arange(1, 6)[:, None, None]
    assert np.array_equal(open_images((stack[0], masks)).truth(0).instances, stack[1][0])


def test_a_link_that_loops_is_followed_once(tmp_path):
    save_picture(tmp_path / "a/1.png")
    (tmp_path / "a/again").symlink_to(tmp_path)
    assert names(open_images(tmp_path)) == ["a/1.png"]


@pytest.mark.filterwarnings("ignore:.*of other kinds")
def test_unknown_data_is_refused(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        open_images(tmp_path / "nowhere")
    with pytest.raises(InputError, match="is empty"):
        open_images(tmp_path)
    (tmp_path / "notes.txt").write_text("hello")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(InputError, match=r"Known layouts.*COCO.*VOC"):
            open_images(path)
    np.savez(tmp_path / "a.npz", pictures=np.zeros((2, 4, 4)))
    with pytest.raises(InputError, match="it holds pictures"):
        open_images(tmp_path / "a.npz")
    np.savez(tmp_path / "b.npz", images=np.array([{}], dtype=object))
    with pytest.raises(InputError, match="cannot be read"):
        open_images(tmp_path / "b.npz")


def test_broken_files_are_refused_or_skipped(photo_folder):
    whole = check_images(open_images(photo_folder), skip_bad=False)
    (photo_folder / "bad.jpg").write_bytes(b"junk")
    with pytest.raises(InputError, match=r"(?s)bad\.jpg.*--skip-bad"):
        check_images(open_images(photo_folder), skip_bad=False)
    with pytest.warns(InputWarning, match=r"bad\.jpg"):
        checked = check_images(open_images(photo_folder), skip_bad=True)
    assert names(checked.images) == names(whole.images)
    assert checked.fingerprint == whole.fingerprint
    assert len(checked.skipped) == 1


def test_a_mask_of_another_size_is_refused(stack):
    with pytest.raises(InputError, match="is 8x6 but its mask is 5x6"):
        check_images(open_images((stack[0], stack[1][..., :5])), skip_bad=False, masks=True)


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
def test_coco(reading, more, name, says):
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


def test_flags_saved_as_text_and_annotations_of_no_image(reading, more, tmp_path):
    coco = json.loads((more / "coco/clean.json").read_bytes())
    for entry in coco["annotations"]:
        entry |= {"iscrowd": "0", "category_id": "cell"}
    coco["annotations"].append(coco["annotations"][0] | {"image_id": 99})
    shutil.copytree(more / "coco/images", tmp_path / "images")
    (tmp_path / "a.json").write_text(json.dumps(coco))
    images = reading(open_images, tmp_path / "a.json", says="1 annotation(s) with an image_id")
    twin = open_images(more / "coco/clean.json")
    assert torch.equal(images.truth(0).instances, twin.truth(0).instances)


def test_labels_are_no_photos_and_other_files_are_counted(reading, more, tmp_path):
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


def test_parts_inside_a_folder_of_images(more, tmp_path):
    for part in ("train", "val", "test"):
        shutil.copytree(more / "coco/images", tmp_path / "images" / part)
    assert open_images(tmp_path, "train").origin.endswith("train")
    assert open_images(tmp_path, "eval").origin.endswith("val")


def test_voc_prefers_trainaug_and_says_when_it_is_absent(reading, tmp_path):
    (lists := tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    (tmp_path / "JPEGImages").mkdir()
    (lists / "train.txt").write_text("\n".join(map(str, range(1464))))
    assert len(reading(open_images, tmp_path, "train", says="only 1,464")) == 1464
    (lists / "train_aug.txt").write_text("a\nb\n")
    assert len(open_images(tmp_path, "train")) == 2


def test_a_labelling_tools_coco_file_with_ids_as_text(tmp_path):
    Image.new("RGB", (32, 24), "olive").save(tmp_path / "a.png")
    image = {"id": "7", "file_name": "a.png", "height": 24, "width": 32}
    square = {"id": "1", "image_id": "7", "category_id": 1, "iscrowd": "0"}
    square["segmentation"] = [[4, 4, 14, 4, 14, 10, 4, 10]]
    coco = {"images": [image], "annotations": [square], "categories": [{"id": 1, "name": "x"}]}
    (tmp_path / "result.json").write_text(json.dumps(coco), "utf-8-sig")
    assert open_images(tmp_path / "result.json").truth(0).instances.count_nonzero() == 60


def test_label_images_among_photos_are_left_out_whatever_they_are_called(photo_folder, reading):
    labels = np.zeros((40, 60), np.uint16)
    labels[5:15, 5:15], labels[20:35, 30:50] = 1, 2
    tifffile.imwrite(photo_folder / "result.tif", labels)
    tifffile.imwrite(photo_folder / "photons.tif", np.random.default_rng(0).poisson(0.1, (40, 60)))
    checked = reading(check_images, open_images(photo_folder), skip_bad=False, says="left out")
    assert checked.skipped == ["result.tif is a label image."]
    assert len(checked.images) == 13


def test_our_own_results_are_never_photos(photo_folder):
    save_picture(photo_folder / "found/overlays/a.jpg")
    save_picture(photo_folder / "found/objects/crops/a.jpg")
    for name in (OUTPUT_MARKER, "objects/coco.json"):
        (photo_folder / "found" / name).write_text("{}")
    assert len(open_images(photo_folder)) == 12
    with pytest.raises(InputError, match="that Unbraid wrote"):
        open_images(photo_folder / "found")


def test_a_dark_photo_with_a_flat_ground_is_no_label_image(tmp_path):
    random = np.random.default_rng(0)
    dark = np.full((64, 64), 2, np.uint8)
    dark[20:36, 20:36] = random.integers(60, size=(16, 16))
    dark[20, 20] = 0
    Image.fromarray(dark).save(tmp_path / "dark.png")
    for name in ("a.png", "b.png"):
        Image.fromarray(random.integers(256, size=(64, 64), dtype=np.uint8)).save(tmp_path / name)
    assert len(check_images(open_images(tmp_path), skip_bad=False).images) == 3
