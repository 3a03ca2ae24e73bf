"""Applying a model to many photos, and writing what it finds."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

from unbraid.shared.cache import cache_folder
from unbraid.shared.data import (
    CheckedImages,
    ImageSet,
    describe_error,
    evenly_spaced,
    raise_or_skip,
)
from unbraid.shared.discovery._settings import ExportSettings
from unbraid.shared.discovery.exports._analysis import Analysis, SlotResult
from unbraid.shared.discovery.exports._coco import CocoWriter
from unbraid.shared.discovery.exports._measures import within_size
from unbraid.shared.discovery.exports._objects import ObjectWriter
from unbraid.shared.discovery.exports._paths import inside_path, new_file
from unbraid.shared.discovery.exports._report import write_report
from unbraid.shared.discovery.exports._slots import SLOT_FILES, SlotWriter
from unbraid.shared.discovery.objects._photo import Photo
from unbraid.shared.discovery.scoring._trust import JUDGED, agreement_with_other_tries
from unbraid.shared.errors import InputError
from unbraid.shared.outputs import Outputs
from unbraid.shared.places import hide_folders, references
from unbraid.shared.progress import track
from unbraid.shared.storage import digest_of
from unbraid.shared.training import keeping_memory, output_folder

if TYPE_CHECKING:
    from unbraid.shared.discovery._detector import Detector

_FILES = (
    *("objects/coco.json", "objects/table.csv", "objects/vectors.npy", "report.html"),
    *("objects/counts.csv", "objects/photos.csv", "skipped.txt", *SLOT_FILES),
)
_COPY_QUALITY = 90


def segment_outputs(out: str | os.PathLike[str], settings: ExportSettings) -> Outputs:
    """Claim the folder of `find` or `segment`."""
    return output_folder(out, "segment", settings.overwrite, _FILES)


@keeping_memory()
def export_folder(
    model: "Detector", checked: CheckedImages, outputs: Outputs, settings: ExportSettings
) -> None:
    """Write the objects, tables and report of some photos, in place of the last ones.

    Args:
        model: What finds the objects.
        checked: The photos.
        outputs: From `segment_outputs`.
        settings: What to write.
    """
    images = checked.images
    source = images.folder or Path(images.origin)
    if source.resolve().is_relative_to(outputs.folder.resolve()) and source.exists():
        raise InputError(
            f"--out: {outputs.folder} holds the images themselves. Choose another folder."
        )
    model = model.at_score(settings.min_score).for_photos(images)
    analyser = _Analyser(model, images, settings)
    names = [_listed_name(images, index) for index in range(len(images))]
    classes = model.classes or ["object"]
    photo_folder = images.folder or outputs.folder / "images"
    info = {
        "image_roots": references(photo_folder, outputs.folder / "objects"),
        "model": model.record(outputs.folder / "objects"),
        "preprocessing": {"reading": images.reading().record()},
    }
    skipped = list(checked.skipped)
    # The user's own files are refused now, and not after all the work.
    outputs.check(_correctable_files(images, names, analyser.with_slots))

    with outputs.writing() as stage, ExitStack() as files:
        coco = files.enter_context(CocoWriter(new_file(stage, "objects/coco.json"), info, classes))
        objects = ObjectWriter(stage, coco, names, classes, settings)
        slot_info = {"image_roots": references(photo_folder, outputs.folder)}
        slot_coco = files.enter_context(CocoWriter(stage / "instances.json", slot_info, ["object"]))
        slots = SlotWriter(stage, slot_coco)
        for photo in track(model.photos(images), "Finding objects", len(images)):
            try:
                photo.read()
            except InputError as error:
                skipped.append(describe_error(error, skip_bad=settings.skip_bad))
                left = len(images) if objects.photos else len(images) - photo.index
                raise_or_skip(skipped[-1:], left, images.origin, skip_bad=settings.skip_bad)
                continue
            analysis = analyser.analyse(photo)
            objects.add(names[photo.index], photo, analysis)
            if analysis.slots is not None:
                slots.add(photo.name, analysis.slots)
            if images.folder is None:
                copy = new_file(stage / "images", names[photo.index])
                Image.fromarray(photo.picture).save(copy, quality=_COPY_QUALITY, compress_level=1)
            photo.forget()
        objects.finish()
        if analyser.with_slots:
            slots.finish()
        if skipped:
            text = hide_folders("\n".join([*skipped, ""]))
            (stage / "skipped.txt").write_text(text, "utf-8", "surrogateescape")
        write_report(stage, images.origin, model.method(), objects.photos, skipped, settings)
    analyser.clear()


class _Analyser:
    """Applies a model to photos, and keeps each result so that a killed command can go on."""

    def __init__(self, model: "Detector", images: ImageSet, settings: ExportSettings) -> None:
        self.with_slots = settings.slots or model.made_of_slots
        self._model = model
        self._settings = settings
        judged = settings.judge
        if judged is None:
            judged = JUDGED if model.made_of_slots else 0
        self._judged = set(evenly_spaced(len(images), judged))
        self._identity = model.identity()
        self._kept: list[Path] = []

    def analyse(self, photo: Photo) -> Analysis:
        if self._identity is None or not photo.images.repeatable:
            return self._compute(photo)
        is_judged = photo.index in self._judged
        facts = repr((self._settings, photo.images.reading(), is_judged, photo.size))
        key = digest_of(self._identity, photo.images.digest(photo.index), facts)
        path = cache_folder("progress") / f"{key}.npz"
        self._kept.append(path)
        analysis = Analysis.load(path)
        if analysis is None:
            analysis = self._compute(photo)
            analysis.save(path)
        return analysis

    def clear(self) -> None:
        """Delete the kept results."""
        for path in self._kept:
            path.unlink(missing_ok=True)

    def _compute(self, photo: Photo) -> Analysis:
        detection = within_size(self._model.detect(photo), photo, self._settings)
        vectors = self._model.vectors(photo, detection.objects).numpy()
        agreement = None
        if photo.index in self._judged:
            agreement = agreement_with_other_tries(self._model, photo)
        slots = None
        if self.with_slots:
            parse = self._model.parse(photo)
            slots = SlotResult(parse.labels, parse.found)
        return Analysis(detection, vectors, agreement, slots)


def _listed_name(images: ImageSet, index: int) -> str:
    """The photo's own name, or for one that has no file, that of the copy in `images/`."""
    name = images.name(index)
    if images.folder is not None:
        return name
    return inside_path(name) if name.endswith((".jpg", ".png")) else f"{inside_path(name)}.png"


def _correctable_files(images: ImageSet, names: Sequence[str], with_slots: bool) -> list[str]:
    """The files of single photos that a user is likely to have made or changed."""
    files = []
    for index, name in enumerate(names):
        own_name = inside_path(images.name(index))
        files += [f"objects/labels/{inside_path(name)}.tif", f"overlays/{own_name}.jpg"]
        if with_slots:
            files.append(f"masks/{own_name}.png")
    return files
