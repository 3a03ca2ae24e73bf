"""The report of `find` and `segment`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from unbraid.shared.data import evenly_spaced
from unbraid.shared.discovery._settings import ExportSettings
from unbraid.shared.discovery.exports import _measures
from unbraid.shared.discovery.exports._collection import Collection
from unbraid.shared.discovery.exports._objects import WrittenPhoto
from unbraid.shared.discovery.scoring._trust import add_verdicts
from unbraid.shared.progress import log
from unbraid.shared.report import Report, add_skipped

_PHOTOS_SHOWN = 12
_WORST_SHOWN = 6
_PHOTO_SIDE = 384
_GROUPS_SHOWN = 40
_SHOWN_PER_GROUP = 8


def write_report(
    folder: Path,
    origin: str,
    method: str,
    photos: Sequence[WrittenPhoto],
    skipped: Sequence[str],
    settings: ExportSettings,
) -> None:
    """Show some photos' objects, how far to trust them, and the crops of each group of objects."""
    objects = Collection(folder)
    report = Report(
        f"The objects of {origin}",
        f"{len(objects)} object(s) in {len(photos)} photo(s). objects/table.csv measures each.",
    )
    shown = [photos[index] for index in evenly_spaced(len(photos), _PHOTOS_SHOWN)]
    _add_overlays(report, "Objects", shown, "The photos are evenly spaced, not chosen.")
    if len(photos) > _WORST_SHOWN:
        worst = sorted(photos, key=lambda photo: photo.verdict.trust)[:_WORST_SHOWN]
        _add_overlays(report, "The least trustworthy photos", worst)
    problems = add_verdicts(report, [photo.verdict for photo in photos])
    report.warnings += problems
    for problem in problems:
        log.warning(problem)
    _add_groups(report, objects)
    add_skipped(report, skipped)
    report.methods += [method, _measures.METHOD, _scale_sentence(photos, settings)]
    for name, limit in {"smaller": settings.min_area, "larger": settings.max_area}.items():
        if limit is not None:
            unit = "" if str(limit).endswith("um2") else " pixels"
            report.methods.append(f"Objects {name} than {limit}{unit} were left out.")
    report.save(folder / "report.html")


def _add_overlays(
    report: Report, title: str, photos: Sequence[WrittenPhoto], note: str = ""
) -> None:
    rows = []
    for photo in photos:
        verdict = photo.verdict
        caption = f"{verdict.name}: {verdict.count} object(s), trust {verdict.trust:.2f}"
        rows.append((caption, [_thumbnail(photo.copy), _thumbnail(photo.overlay)]))
    report.gallery(title, ["photo", "objects"], rows, note)


def _thumbnail(path: Path) -> Image.Image:
    with Image.open(path, formats=["JPEG"]) as picture:
        picture.thumbnail((_PHOTO_SIDE, _PHOTO_SIDE), reducing_gap=1)
        return picture.copy()


def _add_groups(report: Report, objects: Collection) -> None:
    sizes = np.bincount(objects.groups)
    rows = []
    for group, size in enumerate(sizes[:_GROUPS_SHOWN]):
        members = np.flatnonzero(objects.groups == group)
        vectors = objects.vectors[members]
        typical_first = members[np.argsort(-vectors @ vectors.mean(0))]
        shown = typical_first[evenly_spaced(size, _SHOWN_PER_GROUP)]
        rows.append((f"group {group}: {size} object(s)", [objects.tile(index) for index in shown]))
    if rows:
        note = (
            f"The {len(rows)} largest of {len(sizes)} groups. Each row runs from the most typical "
            "object to the least. objects/table.csv gives every object's group."
        )
        report.gallery("Groups of like objects", [""] * _SHOWN_PER_GROUP, rows, note)


def _scale_sentence(photos: Sequence[WrittenPhoto], settings: ExportSettings) -> str:
    sizes = [photo.pixel_size for photo in photos if photo.pixel_size is not None]
    if settings.pixel_size is not None:
        return f"The pixel size was given as {settings.pixel_size:g} µm."
    if not sizes:
        return "Sizes are in pixels, since neither the files nor --pixel-size give a scale."
    span = f"{min(sizes):g}" if min(sizes) == max(sizes) else f"{min(sizes):g} to {max(sizes):g}"
    return f"The pixel size was read from {len(sizes)} of {len(photos)} files as {span} µm."
