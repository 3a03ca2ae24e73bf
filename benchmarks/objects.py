"""How well `psa` finds objects: `python benchmarks/objects.py DATA [PART ...]`.

`DATA` holds `coco`, and `objects/` with `worms`, `particles`, `nuclei` and `nuts`. Every score is
of the default export, on the validation part. The parts are `find`, `threshold`, `untrained`,
`five`, `one`, `third`, `mosaic`, `large` and `sam`. By default all are run.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import tifffile
from PIL import Image
from pycocotools import mask as run_lengths
from scipy import stats
from sklearn.metrics import normalized_mutual_info_score

from unbraid import psa
from unbraid.psa.finding import Finder, ObjectNet
from unbraid.shared.data import evenly_spaced, open_images
from unbraid.shared.discovery import (
    THRESHOLDS,
    Instance,
    Photo,
    areas,
    as_region,
    detection_scores,
    instances_of,
    match_objects,
    overlaps,
    true_objects,
)
from unbraid.shared.training import seeded

FOUR = ("worms", "particles", "nuclei", "nuts")
MOSAIC_OBJECTS = 10_000
SAM = "facebook/sam2.1-hiera-tiny"
SAM_SIDE = 512  # at its own 1,024 it takes a minute a photo
SAM_PHOTOS = 3

Found = Sequence[Sequence[Instance]]


class Bench:
    """The validation part of one set, with a folder for what is made of it."""

    def __init__(self, name: str, data: Path, work: Path) -> None:
        self.name = name
        self.folder = data / ("coco" if name == "coco" else f"objects/{name}")
        self.work = work / name
        self.work.mkdir(parents=True, exist_ok=True)
        self.images = open_images(self.folder, "eval")
        self.indices = range(len(self.images))
        self.truth = [true_objects(self.images, index) for index in self.indices]
        self.crowds = [as_region(self.images.truth(index).crowd) for index in self.indices]

    def picture(self, index: int) -> np.ndarray:
        """One photo, `(H, W, 3)`."""
        return Photo(self.images, index).picture

    def found(self) -> Found:
        """The objects of `find`, which is run once."""
        if not (self.work / "find").exists():
            psa.find(self.images, self.work / "find")
        return exported(self.work / "find")

    def scores(self, found: Found, indices: Sequence[int] | None = None) -> dict[str, float]:
        """Of the objects that were found in some photos, or in all."""
        pairs = zip(found, indices or self.indices, strict=True)
        return detection_scores([match_objects(o, self.truth[i], self.crowds[i]) for o, i in pairs])

    def show(
        self, row: str, found: Found, indices: Sequence[int] | None = None, note: str = ""
    ) -> None:
        """Print one row of the table."""
        true = areas([each for index in indices or self.indices for each in self.truth[index]])
        ours = areas([each for objects in found for each in objects])
        median_ratio = np.median(ours) / np.median(true) if len(ours) else np.nan
        print_row(self.name, row, self.scores(found, indices), f"{median_ratio:.3f}", note)


def print_row(name: str, row: str, scores: dict[str, float], *more: str) -> None:
    """Print the cells that `main` names."""
    values = [
        f"{scores.get(key, np.nan):.3f}"
        for key in ("ap50", "f1", "relative_count_error", "area_ratio")
    ]
    print("|", " | ".join([name, row, *values, *more]), "|", flush=True)


def exported(out: Path) -> Found:
    """Each photo's objects, read back from `objects/coco.json`."""
    coco = json.loads((out / "objects/coco.json").read_text())
    found = {image["id"]: [] for image in coco["images"]}
    for entry in coco["annotations"]:
        mask = run_lengths.decode(entry["segmentation"]) > 0
        found[entry["image_id"]].append(Instance.of(mask, score=entry["score"]))
    return list(found.values())


def timed(work: Callable[[], object]) -> float:
    """The CPU seconds that some work takes."""
    start = time.process_time()
    work()
    return time.process_time() - start


def find(benches: dict[str, Bench]) -> None:
    """`find`, its trust against each photo's F1, and the nuts' groups against their classes."""
    psa.find(benches["nuts"].picture(0)[None], benches["nuts"].work / "imports")
    photos = []
    for bench in benches.values():
        seconds = timed(lambda bench=bench: psa.find(bench.images, bench.work / "find"))
        found = bench.found()
        table = pd.read_csv(bench.work / "find/objects/photos.csv")
        pooled = table.reason.fillna("").str.contains("slots").sum()
        bench.show("find", found, note=f"{seconds / len(found):.2f} s a photo; slots on {pooled}")
        f1 = [bench.scores([found[index]], [index]).get("f1") for index in bench.indices]
        photos.append(table.assign(f1=f1, set=bench.name).dropna(subset="f1"))
    photos = pd.concat(photos)
    poor = photos[photos.f1 < 0.3]
    good = photos[photos.f1 >= 0.7]
    within = {
        name: round(some.trust.corr(some.f1, "spearman"), 2) for name, some in photos.groupby("set")
    }
    print(
        f"Trust against F1, {len(photos)} photos: {stats.spearmanr(photos.trust, photos.f1)[0]:.3f}"
    )
    print(f"Within each set: {within}")
    print(f"Flagged: {poor.flagged.sum()} of {len(poor)} under an F1 of 0.3, and ", end="")
    print(f"{good.flagged.sum()} of {len(good)} from 0.7")

    nuts = benches["nuts"]
    kinds = np.array([
        np.bincount(nuts.images.truth(index).classes.numpy()[each.window][each.mask]).argmax()
        for index, objects in enumerate(nuts.found()) for each in objects
    ])  # fmt: skip
    groups = pd.read_csv(nuts.work / "find/objects/table.csv").group.to_numpy()
    score = normalized_mutual_info_score(kinds[kinds > 0], groups[kinds > 0])
    print(f"Groups of nuts: {len(set(groups))}, NMI {score:.3f}")


def threshold(benches: dict[str, Bench]) -> None:
    """Otsu's threshold, in whichever of its four variants does best on the validation part."""
    for bench in benches.values():
        pictures = [bench.picture(index) for index in bench.indices]
        variants = [[variant.objects(picture) for picture in pictures] for variant in THRESHOLDS]
        bench.show("threshold", max(variants, key=lambda found: bench.scores(found)["ap50"]))


def untrained(benches: dict[str, Bench]) -> None:
    """The net with random weights, on three photos of each set."""
    with seeded(0):
        finder = Finder(ObjectNet().eval(), psa.PRESETS["objects"], None, "fp32")
    finder.net_alone = True
    for bench in benches.values():
        chosen = evenly_spaced(len(bench.images), 3)
        found = [finder.detect(Photo(bench.images, index)).objects for index in chosen]
        bench.show("random weights", found, chosen)


def teach(benches: dict[str, Bench], row: str, photos: int, step: int = 1) -> None:
    """`train --labelled` with every `step`-th true mask of some evenly spaced training photos."""
    for bench in (benches[name] for name in FOUR):
        coco = json.loads((bench.folder / "annotations/instances_train.json").read_text())
        chosen = [coco["images"][index] for index in evenly_spaced(len(coco["images"]), photos)]
        ids = {image["id"] for image in chosen}
        outlined = [entry for entry in coco["annotations"] if entry["image_id"] in ids][::step]
        labels = bench.work / f"{row}.json"
        labels.write_text(json.dumps(coco | {"images": chosen, "annotations": outlined}))
        run = bench.work / f"{row} run"
        seconds = timed(lambda: psa.train(bench.folder / "train", run, labelled=str(labels)))  # noqa: B023
        model = psa.load(run)
        out = model.export(bench.images, bench.work / row)
        found = exported(out)
        note = (
            f"taught in {seconds:.0f} s; kept {'the taught net' if model.model.taught else 'find'}"
        )
        if model.classes:
            note += f"; classes right {_class_accuracy(bench, out, found):.2f}"
        bench.show(row, found, note=note)


def _class_accuracy(bench: Bench, out: Path, found: Found) -> float:
    given = iter(pd.read_csv(out / "objects/table.csv")["class"])
    names = bench.images.class_names()
    right = []
    for index, objects in enumerate(found):
        classes = [next(given) for _ in objects]
        truth = true_objects(bench.images, index, list(names))
        pairs = overlaps(objects, truth)
        for ours, true in zip(
            pairs.first[pairs.iou > 0.5], pairs.second[pairs.iou > 0.5], strict=True
        ):
            right.append(classes[ours] == list(names.values())[truth[true].category])
    return float(np.mean(right))


def five(benches: dict[str, Bench]) -> None:
    """Five corrected photos."""
    teach(benches, "five photos", 5)


def one(benches: dict[str, Bench]) -> None:
    """One corrected photo."""
    teach(benches, "one photo", 1)


def third(benches: dict[str, Bench]) -> None:
    """Five photos, with every third object outlined."""
    teach(benches, "a third outlined", 5, step=3)


def mosaic(benches: dict[str, Bench]) -> None:
    """The fluorescent nuclei of 256 px photos, alone and repeated side by side in one field."""
    bench = benches["nuclei"]
    chosen = [index for index in bench.indices if bench.picture(index).shape[:2] == (256, 256)]
    found = bench.found()
    bench.show("find, the mosaic's photos", [found[index] for index in chosen], chosen)
    per_photo = np.mean([len(bench.truth[index]) for index in chosen])
    across = int(np.ceil(np.sqrt(MOSAIC_OBJECTS / per_photo)))
    field = np.zeros((256 * across, 256 * across), np.uint8)
    truth = []
    order = np.random.default_rng(0).permutation(np.resize(chosen, across**2))
    for index, (row, column) in zip(order, np.ndindex(across, across), strict=True):
        top = 256 * row
        left = 256 * column
        field[top : top + 256, left : left + 256] = np.array(bench.images.raw(index).visible[0])
        truth += [
            each._replace(left=each.left + left, top=each.top + top) for each in bench.truth[index]
        ]
    tifffile.imwrite(bench.work / "mosaic.tif", field)

    out = bench.work / "mosaic"
    command = [sys.executable, "-m", "unbraid.psa", "find", bench.work / "mosaic.tif", "--out", out]
    subprocess.run(command, check=True, capture_output=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    # Decoding 10,000 run lengths at the field's size would take longer than finding them did.
    labels = tifffile.imread(out / "objects/labels/mosaic.tif.tif")
    scores = pd.read_csv(out / "objects/table.csv", index_col="label").score
    present = np.flatnonzero(np.bincount(labels.ravel())[1:]) + 1
    objects = [
        each._replace(score=scores[label])
        for label, each in zip(present, instances_of(labels), strict=True)
    ]
    note = (
        f"{len(truth)} objects in {len(field)} px; {usage.ru_utime + usage.ru_stime:.0f} s, "
        f"{usage.ru_maxrss / 1e6:.2f} GB"
    )
    print_row("nuclei", "find, mosaic", detection_scores([match_objects(objects, truth)]), "", note)


def large(benches: dict[str, Bench]) -> None:
    """The CPU time for a photo of nuts and one of COCO, enlarged to 12 megapixels with noise."""
    for name in ("nuts", "coco"):
        bench = benches[name]
        psa.find(bench.picture(1)[None], bench.work / "warm")
        enlarged = cv2.resize(bench.picture(0), (4000, 3000), interpolation=cv2.INTER_CUBIC)
        noise = np.random.default_rng(0).integers(8, size=enlarged.shape, dtype=np.uint8)
        Image.fromarray(cv2.add(enlarged, noise)).save(bench.work / "large.jpg", quality=92)
        seconds = timed(lambda: psa.find(bench.work / "large.jpg", bench.work / "large"))  # noqa: B023
        print(f"12 megapixels of {name}: {seconds:.2f} s")


def sam(benches: dict[str, Bench]) -> None:
    """SAM 2.1 tiny, which was trained on people's masks, beside `find` on a few photos."""
    from transformers import AutoImageProcessor, Sam2Config, Sam2Model, pipeline

    config = Sam2Config.from_pretrained(SAM)
    config.prompt_encoder_config.image_size = SAM_SIDE
    config.vision_config.backbone_feature_sizes = [[SAM_SIDE // n] * 2 for n in (4, 8, 16)]
    size = {"height": SAM_SIDE, "width": SAM_SIDE}
    generator = pipeline(
        "mask-generation",
        Sam2Model.from_pretrained(SAM, config=config),
        image_processor=AutoImageProcessor.from_pretrained(SAM, size=size),
        device="cpu",
    )
    # Its default filters keep hardly any nuclei. Masks of over half the photo are its ground.
    filters = {"pred_iou_thresh": 0.7, "stability_score_thresh": 0.85}
    for bench in (benches[name] for name in FOUR):
        chosen = evenly_spaced(len(bench.images), SAM_PHOTOS)
        found = []
        start = time.process_time()
        for index in chosen:
            photo = Image.fromarray(bench.picture(index))
            made = generator(photo, points_per_batch=64, points_per_crop=16, **filters)
            masks = zip(map(np.asarray, made["masks"]), made["scores"].tolist(), strict=True)
            found.append([Instance.of(m, score=score) for m, score in masks if 0 < m.mean() < 0.5])
        seconds = (time.process_time() - start) / len(chosen)
        bench.show(f"SAM, {len(chosen)} photos", found, chosen, f"{seconds:.1f} s a photo")
        ours = [result.objects for result in psa.find(bench.images.subset(chosen))]
        bench.show("find, the same", ours, chosen)


def main(data: str, *parts: str, work: str | None = None) -> None:
    """Print the table."""
    every = (find, threshold, untrained, five, one, third, mosaic, large, sam)
    by_name = {part.__name__: part for part in every}
    print("| set | row | mask AP50 | F1 | count error | area of matches | median area | note |")
    with tempfile.TemporaryDirectory() as scratch:
        benches = {name: Bench(name, Path(data), Path(work or scratch)) for name in (*FOUR, "coco")}
        for name in parts or by_name:
            by_name[name](benches)


if __name__ == "__main__":
    main(*sys.argv[1:])
