"""Applying a model to many images, and writing what it finds."""

import csv
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unbraid.shared.data import ImageSet
from unbraid.shared.discovery._finder import Finder, to_labels
from unbraid.shared.errors import InputError
from unbraid.shared.progress import track
from unbraid.shared.report import CocoWriter, paint_labels, to_picture, write_mask
from unbraid.shared.storage import atomic

_COLUMNS = (
    *("image", "image_id", "slot", "area", "area_fraction", "centre_x", "centre_y"),
    *("left", "top", "width", "height", "score"),
)


def segment_to_folder(
    model: Finder, images: ImageSet, out: Path, *, skipped: Sequence[str] = ()
) -> None:
    """Write `masks/`, `overlays/`, `objects.csv`, `slots.npy` and `instances.json` into `out`.

    They replace any that are there. `skipped.txt` lists the reasons in `skipped`, if any.
    """
    if Path(images.origin).resolve().is_relative_to(out.resolve()) and Path(images.origin).exists():
        raise InputError(f"--out: {out} holds the images themselves. Choose another folder.")
    for old in ("instances.json", "objects.csv", "slots.npy", "skipped.txt"):
        (out / old).unlink(missing_ok=True)
    for folder in ("masks", "overlays"):
        shutil.rmtree(out / folder, ignore_errors=True)
    if skipped:
        (out / "skipped.txt").write_text("\n".join([*skipped, ""]), "utf-8", "surrogateescape")
    with (
        CocoWriter(out / "instances.json") as coco,
        atomic(out / "slots.npy") as slots_path,
        atomic(out / "objects.csv") as table_path,
        table_path.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file,
    ):
        table = csv.writer(file)
        table.writerow(_COLUMNS)
        for index in track(range(len(images)), "Segmenting", len(images)):
            name, pixels = images.name(index), images.pixels(index)
            found = model.find(model.cache.get(images, index, model.view))
            labels = to_labels(found.masks, pixels.shape[1:]).cpu()
            _write_pictures(out, name, pixels, labels)
            if index == 0:
                shape = (len(images), *found.slots.shape)
                slots = np.lib.format.open_memmap(slots_path, "w+", np.float32, shape)
            slots[index] = found.slots.cpu().numpy()
            image = coco.add_image(name, *labels.shape)
            for row in _objects(coco, image, labels, found.masks.cpu()):
                table.writerow([name, image, *row])
        slots.flush()
        del slots


def _write_pictures(out: Path, name: str, pixels: Tensor, labels: Tensor) -> None:
    # A COCO file may name its images by absolute paths, or by ones that climb out of the folder.
    inside = "/".join("__" if p == ".." else p for p in PurePosixPath(name).parts)
    inside = inside.lstrip("/")
    write_mask(out / "masks" / f"{inside}.png", labels)
    overlay = out / "overlays" / f"{inside}.jpg"
    overlay.parent.mkdir(parents=True, exist_ok=True)
    paint_labels(labels, to_picture(pixels)).save(overlay, quality=90)


def _objects(coco: CocoWriter, image: int, labels: Tensor, masks: Tensor) -> Iterator[list[float]]:
    """Add each slot that won a pixel to `coco`, and yield the rest of its row in the table."""
    _, rows, columns = masks.shape
    for slot in labels.flatten().bincount().nonzero()[:, 0].tolist():
        mask = labels == slot
        profiles = [torch.from_numpy(np.count_nonzero(mask.numpy(), axis)) for axis in (0, 1)]
        area = int(profiles[0].sum())
        x, y = (float((p * torch.arange(len(p))).sum()) / area + 0.5 for p in profiles)
        share = functional.adaptive_avg_pool2d(mask[None].float(), (rows, columns))[0]
        score = round(float((masks[slot] * share).sum() / share.sum()), 4)
        box = coco.add_object(image, mask, slot=slot, score=score)
        yield [slot, area, round(area / mask.numel(), 6), round(x, 2), round(y, 2), *box, score]
