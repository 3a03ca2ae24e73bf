"""Finding the objects that are most like one."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from unbraid.shared.data import ImageSet, open_images, write_table
from unbraid.shared.discovery._finder import Finder
from unbraid.shared.discovery.exports._collection import Collection, Match, contact_sheet, tile
from unbraid.shared.discovery.objects._instances import Instance
from unbraid.shared.discovery.objects._parse import Parse
from unbraid.shared.errors import InputError, Limits, warn
from unbraid.shared.outputs import Outputs
from unbraid.shared.report import PICTURE_SUFFIXES

_COLUMNS = ("id", "image", "similarity", "left", "top", "width", "height", "crop")


def search(
    folder: str | os.PathLike[str],
    photo: str | os.PathLike[str],
    at: tuple[int, int] | str,
    *,
    count: int,
    out: str | os.PathLike[str] | None,
    limits: Limits,
    overwrite: bool,
    reopen: Callable[[Mapping[str, Any], Path, ImageSet], Finder],
) -> list[Match]:
    """The objects in `folder` that are most like the one at a pixel of `photo`."""
    if count < 1:
        raise InputError(f"--count cannot be {count}: it should be at least 1.")
    objects = Collection(folder)
    if not len(objects):
        raise InputError(f"{objects.folder} holds no objects to search.")
    file, name = objects.locate(Path(photo).expanduser())
    sheet = None
    if out is not None:
        options: dict[str, Any] = {"beside": [".csv"], "sources": [file], "overwrite": overwrite}
        sheet = Outputs.file(out, PICTURE_SUFFIXES, **options)
    images = open_images(file, limits=limits)
    if len(images) > 1:
        raise InputError(f"{photo} holds {len(images)} images. Give one photo.")
    pixels = images.pixels(0)
    x, y = _pixel(at, pixels.shape[2], pixels.shape[1], file)

    if (index := objects.at(name, x, y)) is not None:
        vector, query = objects.vectors[index], objects.tile(index)
    else:  # a photo or a segment that the folder does not list
        model = reopen(
            objects.info.get("model", {}), objects.folder, objects.photos(limits) or images
        )
        parse = Parse(model, model.cache.compute(pixels, model.view), pixels)
        if not (held := [one for one in parse.objects if one.holds(x, y)]):
            warn(f"The pixel {x},{y} is on what was taken for background. That is searched for.")
            labels = parse.segments.labels
            held = [Instance.of((labels == labels[y, x]).numpy())]
        chosen = min(held, key=lambda one: one.area)
        vector = parse.vectors([chosen])[0].numpy()
        query = tile(Image.fromarray(parse.edges.photo[chosen.window]), chosen.mask)
    matches = objects.nearest(vector, count, but=index)
    if sheet is not None:
        rows = [
            [
                m.id,
                m.image,
                round(m.similarity, 4),
                *m.box,
                m.crop.relative_to(objects.folder).as_posix(),
            ]
            for m in matches
        ]
        tiles = [(f"id {m.id}: {m.similarity:.2f}", objects.tile(m.id - 1)) for m in matches]
        with sheet.writing_file() as path:
            write_table(path.with_suffix(".csv"), _COLUMNS, rows)
            contact_sheet([("searched for", query), *tiles]).save(path, quality=92)
    return matches


def _pixel(at: tuple[int, int] | str, width: int, height: int, file: Path) -> tuple[int, int]:
    try:
        x, y = (int(part) for part in (at.split(",") if isinstance(at, str) else at))
    except (ValueError, TypeError):
        raise InputError(f"--at: {at!r} is not a pixel, as 320,240.") from None
    if not (0 <= x < width and 0 <= y < height):
        raise InputError(
            f"--at: the pixel {x},{y} is outside {file}, which is {width} wide and {height} high. "
            "Give x,y from its top left corner, counting from 0."
        )
    return x, y
