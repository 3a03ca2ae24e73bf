"""How well `psa` finds objects: `python benchmarks/objects.py DATA [PART ...]`.

`DATA` holds `objects/nuts`, `objects/nuclei` and `coco`. Every score is of the default export, on
the validation part. The parts are `find`, `mosaic`, `train`, `labelled` and `sam`; all by default.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from pycocotools import mask as rle
from scipy import stats
from sklearn.metrics import normalized_mutual_info_score

from unbraid import psa
from unbraid.shared.data import ImageSet, evenly_spaced, open_images
from unbraid.shared.discovery import Instance, as_photo
from unbraid.shared.discovery.scoring._detection import (
    Entries,
    detection_scores,
    found_entries,
    true_entries,
)

SETS = {"nuts": "objects/nuts", "nuclei": "objects/nuclei", "coco": "coco"}
SEEDS, CORRECTED, PEER_PHOTOS, MOSAIC_SIDE = (0, 1, 2), (1, 5, 20), 12, 2000
PEER, PEER_SIDE = "facebook/sam2.1-hiera-tiny", 512  # at its own 1,024 it takes a minute a photo


class Bench:
    """One set of photos, with a folder for what is made of it."""

    def __init__(self, name: str, folder: Path, work: Path) -> None:
        self.name, self.folder, self.work = name, folder, work / name
        self.images = open_images(folder, "eval")
        self.truth = [_truth(self.images, index) for index in range(len(self.images))]

    def export(self, row: str, write: Callable[..., Any], truth: Any = None) -> list[Entries]:
        """Print the scores of what `write` exports, and give each photo's objects."""
        start, out = time.process_time(), self.work / row
        write(self.images, out, judge=0)
        seconds, found = (time.process_time() - start) / len(self.images), _exported(out)
        self.show(row, truth or self.truth, found, f"{seconds:.2f} s of CPU a photo")
        return found

    def show(self, row: str, truth: list[Entries], found: list[Entries], more: str = "") -> None:
        """Print one row of the table."""
        scores = detection_scores(truth, found)
        cells = self.name, row, f"{scores['ap50']:.3f}", f"{scores['f1']:.3f}", more
        print("|", " | ".join(cells), "|", flush=True)


def _truth(images: ImageSet, index: int) -> Entries:
    return true_entries(images.object_masks(index), images.truth(index).crowd)


def _exported(out: Path) -> list[Entries]:
    coco = json.loads((out / "objects/coco.json").read_text())
    keys, listed = ("segmentation", "score", "iscrowd"), coco["annotations"]
    return [
        [{key: one[key] for key in keys} for one in listed if one["image_id"] == image["id"]]
        for image in coco["images"]
    ]


def find(benches: Iterable[Bench]) -> None:
    """`find`, its trust against each photo's F1, and the nuts' groups against their classes."""
    pairs = []
    for bench in benches:
        found = bench.export("find", psa.find)
        trust = pd.read_csv(bench.work / "find/objects/photos.csv")["trust"]
        for true, ours, value in zip(bench.truth, found, trust, strict=True):
            if true:
                pairs.append((value, detection_scores([true], [ours])["f1"] if ours else 0))
        if bench.name == "nuts":
            groups = pd.read_csv(bench.work / "find/objects/table.csv")["group"].to_numpy()
            classes = np.array([
                bench.images.truth(index).classes.numpy()[rle.decode(one["segmentation"]) > 0]
                for index, ours in enumerate(found) for one in ours
            ], object)  # fmt: skip
            kinds = np.array([np.bincount(under).argmax() for under in classes])
            score = normalized_mutual_info_score(kinds[kinds > 0], groups[kinds > 0])
            print(f"Groups of nuts: {len(set(groups))}, NMI {score:.3f}")
    print(f"Trust against F1, {len(pairs)} photos: {stats.spearmanr(pairs).statistic:.3f}")


def mosaic(benches: Iterable[Bench]) -> None:
    """The nuclei that fit side by side in one large photo, alone and in it."""
    bench = next(bench for bench in benches if bench.name == "nuclei")
    canvas, objects, used = np.zeros((MOSAIC_SIDE, MOSAIC_SIDE, 3), np.uint8), [], []
    left = top = bottom = 0
    for index in range(len(bench.images)):
        height, width = (photo := as_photo(bench.images.pixels(index))).shape[:2]
        left, top = (0, bottom) if left + width > MOSAIC_SIDE else (left, top)
        if top + height <= MOSAIC_SIDE:
            canvas[top : top + height, left : left + width] = photo
            masks = bench.images.object_masks(index)
            objects += [Instance.of(mask.numpy(), left, top) for mask in masks if mask.any()]
            left, bottom, used = left + width, max(bottom, top + height), [*used, index]
    alone = _exported(psa.find(bench.images, bench.work / "find", judge=0))
    bench.show("find, the mosaic's photos", *([s[i] for i in used] for s in (bench.truth, alone)))
    found = _exported(psa.find(canvas[None], bench.work / "mosaic", judge=0))
    bench.show("find, mosaic", [found_entries(objects, canvas.shape[:2])], found)


def train(benches: Iterable[Bench]) -> None:
    """`train` with no labels, and the same heads with each pixel given to its nearest seed."""
    for bench in benches:
        for seed in SEEDS:
            model = psa.train(bench.folder, bench.work / f"run-{seed}", seed=seed)
            bench.export(
                f"train, seed {seed}{', as find' * (not model.model.active)}", model.export
            )
            if model.model.active:
                model.config = model.config.replace(sharing="nearest")
                bench.export(f"train, seed {seed}, nearest seed", model.export)


def labelled(benches: Iterable[Bench]) -> None:
    """`train --labelled` with the true masks of a few training photos; of coco, its people."""
    for bench in benches:
        coco = json.loads(next(bench.folder.glob("annotations/*train*.json")).read_text())
        truth = None
        if bench.name == "coco":
            coco["annotations"] = [one for one in coco["annotations"] if one["category_id"] == 1]
            truth = [_people(bench.images, index) for index in range(len(bench.images))]
        shown = {one["image_id"] for one in coco["annotations"]}
        photos = [image for image in coco["images"] if image["id"] in shown]
        for count in CORRECTED:
            chosen = [photos[index] for index in evenly_spaced(len(photos), count)]
            ids = {image["id"] for image in chosen}
            own = [one for one in coco["annotations"] if one["image_id"] in ids]
            (path := bench.work / f"{count}.json").parent.mkdir(exist_ok=True)
            path.write_text(json.dumps(coco | {"images": chosen, "annotations": own}))
            model = psa.train(bench.folder, bench.work / f"taught-{count}", labelled=str(path))
            bench.export(f"{len(chosen)} corrected", model.export, truth)
            if truth is not None and count == CORRECTED[-1]:
                model.config = model.config.replace(sharing="nearest")
                bench.export(f"{len(chosen)} corrected, nearest seed", model.export, truth)


def _people(images: ImageSet, index: int) -> Entries:
    truth = images.truth(index)
    masks = [m for m in images.object_masks(index) if m.any() and truth.classes[m].mode()[0] == 1]
    return true_entries(masks, truth.crowd)


def sam(benches: Iterable[Bench]) -> None:
    """SAM 2.1 tiny's automatic masks, which were trained on labels, beside `find` on a dozen."""
    from transformers import AutoImageProcessor, Sam2Config, Sam2Model, pipeline

    config = Sam2Config.from_pretrained(PEER)
    config.prompt_encoder_config.image_size = PEER_SIDE
    config.vision_config.backbone_feature_sizes = [[PEER_SIDE // n] * 2 for n in (4, 8, 16)]
    size = {"height": PEER_SIDE, "width": PEER_SIDE}
    peer = pipeline(
        "mask-generation",
        Sam2Model.from_pretrained(PEER, config=config),
        image_processor=AutoImageProcessor.from_pretrained(PEER, size=size),
        device="cpu",
    )
    for bench in benches:
        chosen, found = evenly_spaced(len(bench.images), PEER_PHOTOS), []
        start = time.process_time()
        for index in chosen:
            photo = Image.fromarray(as_photo(bench.images.pixels(index)))
            made = peer(photo, points_per_batch=64, points_per_crop=16)
            pairs = zip(made["masks"], made["scores"].tolist(), strict=True)
            masks = [Instance.of(np.asarray(m), score=score) for m, score in pairs if m.any()]
            found.append(found_entries(masks, photo.size[::-1]))
        seconds, truth = (time.process_time() - start) / len(chosen), bench.truth
        bench.show("SAM, a dozen", [truth[i] for i in chosen], found, f"{seconds:.1f} s of CPU")
        ours = _exported(psa.find(bench.images, bench.work / "find", judge=0))
        bench.show("find, a dozen", *([some[i] for i in chosen] for some in (truth, ours)))


def main(data: str, *parts: str) -> None:
    """Print the table: set, row, mask AP50, F1 at an IoU of 0.5, and time."""
    every = {part.__name__: part for part in (find, mosaic, train, labelled, sam)}
    with tempfile.TemporaryDirectory() as work:
        benches = [Bench(name, Path(data) / place, Path(work)) for name, place in SETS.items()]
        for name in parts or every:
            every[name](benches)


if __name__ == "__main__":
    main(*sys.argv[1:])
