"""Applying a model to many images, and writing what it finds."""

import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from unbraid.shared.cache import cache_folder
from unbraid.shared.data import ImageSet, describe_error, evenly_spaced, raise_or_skip, write_table
from unbraid.shared.discovery._finder import Finder
from unbraid.shared.discovery.exports._analysis import Analysis
from unbraid.shared.discovery.exports._objects import ObjectWriter, inside_path
from unbraid.shared.discovery.exports._report import write_report
from unbraid.shared.discovery.exports._runs import LabelRuns
from unbraid.shared.discovery.objects._edges import as_photo
from unbraid.shared.discovery.objects._instances import class_names, painted, true_objects
from unbraid.shared.discovery.objects._parse import Parse
from unbraid.shared.discovery.scoring._stability import JUDGED, Verdict, judge
from unbraid.shared.errors import InputError
from unbraid.shared.outputs import Outputs
from unbraid.shared.places import hide_folders, references
from unbraid.shared.progress import track
from unbraid.shared.report import (
    CocoWriter,
    write_jpeg,
    write_mask,
)
from unbraid.shared.storage import digest_of
from unbraid.shared.training import keeping_memory, output_folder

_COLUMNS = (
    *("image", "image_id", "slot", "area", "area_fraction", "centre_x", "centre_y"),
    *("left", "top", "width", "height", "score"),
)


_FILES = (
    *("objects/coco.json", "objects/table.csv", "objects/vectors.npy", "report.html"),
    *("objects/counts.csv", "objects/photos.csv"),
    *("instances.json", "objects.csv", "slots.npy", "skipped.txt"),
)


def segment_outputs(out: str | os.PathLike[str], overwrite: bool) -> Outputs:
    """Claim the folder of `find` or `segment`."""
    return output_folder(out, "segment", overwrite, _FILES)


def segment_to_folder(
    model: Finder,
    images: ImageSet,
    outputs: Outputs,
    *,
    skipped: Sequence[str] = (),
    skip_bad: bool = False,
    polygons: bool = False,
    reseeded: Finder | None = None,
    judged: int = JUDGED,
    record: Mapping[str, Any] | None = None,
    keep_features: bool = True,
    identity: str | None = None,
    classes: Sequence[str] = (),
    own_masks: bool = False,
) -> None:
    """Write the masks, tables, objects and report of `images` in place of the last ones.

    Args:
        model: What finds the objects.
        images: They have been checked.
        outputs: From `segment_outputs`.
        skipped: Why each file that is not among them was left out.
        skip_bad: Also go on without a file that cannot be read when its turn comes.
        polygons: Give the objects in `objects/coco.json` polygons, and not run lengths.
        reseeded: The model under another seed, to judge its masks by.
        judged: How many photos to judge.
        record: What `objects/coco.json` says of the model.
        keep_features: Leave the model's inputs in the cache.
        identity: Text that changes with the model. With it, the same call goes on after a kill.
        classes: The names of the objects' categories, if they have any.
        own_masks: Take the true masks of `images` for the objects.
    """
    source, skipped, out = images.folder or Path(images.origin), list(skipped), outputs.folder
    if source.resolve().is_relative_to(out.resolve()) and source.exists():
        raise InputError(f"--out: {out} holds the images themselves. Choose another folder.")
    count, verdicts, chosen = len(images), list[Verdict](), set(evenly_spaced(len(images), judged))
    photos = images.folder or out / "images"
    names = [images.name(i) if images.folder else _copy_name(images.name(i)) for i in range(count)]
    info = {"image_roots": references(photos, out / "objects"), "model": dict(record or {})}
    own = (inside_path(images.name(index)) for index in range(count))
    outputs.check(file for name in own for file in (f"masks/{name}.png", f"overlays/{name}.jpg"))
    progress: list[Path] = []
    own_classes = class_names(images) if own_masks else {}
    classes = list(own_classes.values()) or classes

    def analysed(index: int, pixels: Tensor) -> Analysis:
        facts = (identity, images.digest(index), images.brightness(), index in chosen, pixels.shape)
        path = cache_folder("progress") / f"{digest_of(*map(repr, facts))}.npz"
        if resumes := identity is not None and images.repeatable and not own_masks:
            progress.append(path)
            if (kept := Analysis.load(path, images.name(index))) is not None:
                return kept
        inputs = model.cache.get(images, index, model.view, pixels, keep=keep_features)
        parse = Parse(model, inputs, pixels)
        if own_masks:
            parse.candidates = true_objects(images, index, list(own_classes))
        verdict = judge(images.name(index), parse, reseeded or model) if index in chosen else None
        analysis = Analysis.of(parse, verdict)
        if resumes:
            analysis.save(path)
        return analysis

    with outputs.writing() as stage:
        found: list[NDArray[np.float32]] = []
        rows: list[list[Any]] = []
        with (
            CocoWriter(stage / "instances.json", {"image_roots": references(photos, out)}) as coco,
            ObjectWriter(stage / "objects", names, info, polygons, classes) as objects,
            ThreadPoolExecutor(1) as helper,
            keeping_memory(),
        ):
            for index in track(
                model.cache.ahead(images, range(count), [model.view]), "Segmenting", count
            ):
                try:
                    name, pixels = images.name(index), images.pixels(index)
                    analysis = analysed(index, pixels)
                except InputError as error:
                    skipped.append(describe_error(error, skip_bad=skip_bad))
                    left = count if found else count - index
                    raise_or_skip(skipped[-1:], left, images.origin, skip_bad=skip_bad)
                    continue
                (masks, vectors), labels, photo = analysis.slots, analysis.labels, as_photo(pixels)
                found.append(vectors.numpy().copy())
                written = [
                    helper.submit(write_mask, stage / "masks" / f"{inside_path(name)}.png", labels),
                    helper.submit(
                        _overlay, stage / f"overlays/{inside_path(name)}.jpg", photo, analysis
                    ),
                ]
                if images.folder is None:
                    _save(stage / "images" / names[index], Image.fromarray(photo))
                image = coco.add_image(name, *photo.shape[:2])
                rows += [
                    [name, image, *row] for row in _objects(coco, image, LabelRuns(labels), masks)
                ]
                objects.add(names[index], photo, analysis)
                verdicts += filter(None, [analysis.verdict])
                for job in written:
                    job.result()
            objects.finish(seed=0)
        np.save(stage / "slots.npy", np.stack(found, dtype=np.float32))
        if skipped:
            text = hide_folders("\n".join([*skipped, ""]))
            (stage / "skipped.txt").write_text(text, "utf-8", "surrogateescape")
        write_table(stage / "objects.csv", _COLUMNS, rows, quote_text=False)
        write_report(stage, images.origin, verdicts, skipped)
    for path in progress:
        path.unlink(missing_ok=True)


def _copy_name(name: str) -> str:
    """The file that is written for an image that has none."""
    return inside_path(name) + ("" if name.endswith((".jpg", ".png")) else ".png")


def _save(path: Path, picture: Image.Image) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    picture.save(path, quality=90)


def _overlay(path: Path, photo: NDArray[np.uint8], analysis: Analysis) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_jpeg(path, painted(photo, analysis.objects), 90)


def _objects(coco: CocoWriter, image: int, runs: LabelRuns, masks: Tensor) -> Iterator[list[float]]:
    """Add each slot that won a pixel to `coco`, and yield the rest of its row in the table."""
    for slot in runs.present:
        (area, x, y), share = runs.moments(slot), runs.shares(slot, masks.shape[1:])
        score = round(float((masks[slot].numpy() * share).sum() / share.sum()), 4)
        box = coco.add_code(image, runs.code(slot), slot=slot, score=score)
        fraction = round(area / (runs.height * runs.width), 6)
        yield [slot, area, fraction, round(x, 2), round(y, 2), *box, score]
