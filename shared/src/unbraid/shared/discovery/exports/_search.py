"""Finding the objects that are most like one."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unbraid.shared.config import FileSettings
from unbraid.shared.data import ImageSet, open_images, write_table
from unbraid.shared.discovery._detector import Detector
from unbraid.shared.discovery.exports._collection import Collection, Match, contact_sheet, tile
from unbraid.shared.discovery.objects._instances import Instance
from unbraid.shared.discovery.objects._photo import Photo
from unbraid.shared.errors import InputError, warn
from unbraid.shared.outputs import Outputs
from unbraid.shared.report import PICTURE_SUFFIXES

_COLUMNS = ("id", "image", "similarity", "left", "top", "width", "height", "crop")
# The side of the square that stands in for an object, as a share of the photo's.
_SQUARE_SHARE = 0.1


@dataclass(frozen=True)
class Query:
    """The object to search for, and how many like it."""

    photo: Path
    """One of the collection's photos, by path or by name, or any other photo."""
    at: tuple[int, int] | str
    """A pixel of the object, as x and y."""
    count: int


def search(
    objects: Collection,
    query: Query,
    out: str | os.PathLike[str] | None,
    files: FileSettings,
    reopen: Callable[[ImageSet], Detector],
) -> list[Match]:
    """Find the objects of a collection that are most like the one at a pixel.

    Args:
        objects: What `find` or `segment` wrote.
        query: What to search for.
        out: A picture for the contact sheet. The table goes beside it.
        files: How to read and write.
        reopen: Opens the model that found the objects, given their photos. It is called only for
            an object that the collection does not list.

    Returns:
        The nearest objects, nearest first.
    """
    if query.count < 1:
        raise InputError(f"--count cannot be {query.count}: it should be at least 1.")
    if not len(objects):
        raise InputError(f"{objects.folder} holds no objects to search.")
    file, name = objects.locate(query.photo.expanduser())
    sheet = None
    if out is not None:
        sheet = Outputs.file(
            out, PICTURE_SUFFIXES, beside=[".csv"], sources=[file], overwrite=files.overwrite
        )
    images = open_images(file, limits=files.limits(), reading=objects.reading)
    if len(images) > 1:
        raise InputError(f"{query.photo} holds {len(images)} images. Give one photo.")
    photo = Photo(images, 0)
    x, y = _pixel(query.at, photo.size, file)

    index = objects.at(name, x, y)
    if index is not None:
        vector = objects.vectors[index]
        picture = objects.tile(index)
    else:
        model = reopen(objects.photos(files.limits()) or images)
        vector, picture = _unlisted_object(model, photo, x, y)
    if len(vector) != objects.vectors.shape[1]:
        raise InputError(
            f"{objects.folder} was written by another model. Export its objects again."
        )
    matches = objects.nearest(vector, query.count, but=index)
    if sheet is not None:
        _write_sheet(sheet, objects, picture, matches)
    return matches


def _unlisted_object(
    model: Detector, photo: Photo, x: int, y: int
) -> tuple[NDArray[np.float32], Image.Image]:
    """The vector and the tile of the object at a pixel, even if it scores too low for an export."""
    held = [instance for instance in model.detect(photo).objects if instance.holds(x, y)]
    if not held:
        doubtful = model.at_score(0).detect(photo).objects
        held = [instance for instance in doubtful if instance.holds(x, y)]
    if not held:
        warn(f"No object was found at {x},{y}, so the square around that pixel is searched for.")
        reach = round(_SQUARE_SHARE * min(photo.size) / 2)
        square = np.zeros(photo.size, bool)
        square[max(y - reach, 0) : y + reach + 1, max(x - reach, 0) : x + reach + 1] = True
        held = [Instance.of(square)]
    chosen = min(held, key=lambda instance: instance.area)
    picture = tile(Image.fromarray(photo.picture[chosen.window]), chosen.mask)
    return model.vectors(photo, [chosen])[0].numpy(), picture


def _write_sheet(
    sheet: Outputs, objects: Collection, query: Image.Image, matches: Sequence[Match]
) -> None:
    rows = []
    tiles = [("searched for", query)]
    for match in matches:
        crop = match.crop.relative_to(objects.folder).as_posix()
        rows.append([match.id, match.image, round(match.similarity, 4), *match.box, crop])
        tiles.append((f"id {match.id}: {match.similarity:.2f}", objects.tile(match.id - 1)))
    with sheet.writing_file() as path:
        write_table(path.with_suffix(".csv"), _COLUMNS, rows)
        contact_sheet(tiles).save(path, quality=92)


def _pixel(at: tuple[int, int] | str, size: tuple[int, int], file: Path) -> tuple[int, int]:
    height, width = size
    try:
        x, y = map(int, at.split(",") if isinstance(at, str) else at)
    except (ValueError, TypeError):
        raise InputError(f"--at: {at!r} is not a pixel, as 320,240.") from None
    if not (0 <= x < width and 0 <= y < height):
        raise InputError(
            f"--at: the pixel {x},{y} is outside {file}, which is {width} wide and {height} high. "
            "Give x,y from its top left corner, counting from 0."
        )
    return x, y
