"""COCO files, streamed once into an index in the cache, so that they are never in memory."""

import codecs
import hashlib
import json
import sqlite3
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from unbraid.shared.cache import building, cache_folder, touch
from unbraid.shared.errors import InputError, require
from unbraid.shared.storage import atomic, file_stamp

_RECIPE = 3  # raise this when the index changes
_FIRST_NAMED_ID = 100_000  # beyond any usual category id
_SCHEMA = """
CREATE TABLE images (id PRIMARY KEY, name, height, width);
CREATE TABLE objects (image, category, crowd, shape);
CREATE TABLE categories (id PRIMARY KEY, name);
CREATE TABLE notes (text);
"""


def stream(path: Path, key: str) -> Iterator[Any]:
    """The items of one list of a JSON file."""
    ijson = require("ijson", "coco")
    with path.open("rb") as file:
        if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            file.seek(0)
        try:
            yield from ijson.items(file, f"{key}.item", use_float=True)
        except (ijson.JSONError, UnicodeError) as error:
            cause = str(error).splitlines()[0].rstrip(".")
            raise InputError(
                f"{path} is not valid UTF-8 JSON: {cause}. Export it again."
            ) from error


def index_of(files: Sequence[Path]) -> Path:
    """The SQLite file that holds the images, objects, categories and notes of all `files`."""
    stamps = f"{_RECIPE}{[file_stamp(file) for file in files]}".encode(errors="backslashreplace")
    index = cache_folder("coco") / f"{hashlib.sha256(stamps).hexdigest()}.sqlite"
    with building(index):
        if _is_whole(index):
            touch(index)
            return index
        try:
            with atomic(index) as scratch, closing(sqlite3.connect(scratch)) as database, database:
                database.executescript(_SCHEMA)
                _fill(database, files)
        except sqlite3.OperationalError as error:  # a full disk
            raise OSError(str(error)) from error
    return index


def _is_whole(index: Path) -> bool:
    """SQLite refuses a file that is shorter than its header says."""
    if index.exists():
        with suppress(sqlite3.Error), closing(sqlite3.connect(index)) as database:
            return database.execute("SELECT COUNT(*) FROM notes").fetchone() is not None
    return False


def _fill(database: sqlite3.Connection, files: Sequence[Path]) -> None:
    dropped: Counter[str] = Counter()
    named: dict[str, int] = {}
    for number, path in enumerate(files):
        try:
            ids = _add_images(database, path, number)
            for entry in stream(path, "annotations"):
                shape, cause = _shape(entry.get("segmentation"))
                image = f"{number}:{_plain(entry['image_id'])}"
                if image not in ids:
                    cause = "an image_id that no image has"
                if cause:
                    dropped[cause] += 1
                    continue
                crowd = _plain(entry.get("iscrowd")).lower() in ("1", "true")
                row = (image, _category(entry.get("category_id"), named), crowd, json.dumps(shape))
                database.execute("INSERT INTO objects VALUES (?, ?, ?, ?)", row)
            for entry in stream(path, "categories"):
                category = _category(entry.get("id"), named)
                pair = category, str(entry.get("name", category))
                database.execute("INSERT OR IGNORE INTO categories VALUES (?, ?)", pair)
        except InputError:
            raise
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise InputError(
                f"{path} is not a COCO instances file: an entry has a missing or wrong field "
                f"({error})."
            ) from error
    database.execute("DELETE FROM categories WHERE id IS NULL")
    for name, category in named.items():
        database.execute("INSERT OR IGNORE INTO categories VALUES (?, ?)", (category, name))
    database.execute("CREATE INDEX by_image ON objects (image)")
    notes = [f"dropped {count} annotation(s) with {cause}." for cause, count in dropped.items()]
    if database.execute("SELECT MIN(crowd) FROM objects").fetchone()[0]:
        database.execute("UPDATE objects SET crowd = 0")
        notes.append("every annotation is marked as a crowd, so all are read as single objects.")
    database.executemany("INSERT INTO notes VALUES (?)", [(note,) for note in notes])


def _add_images(database: sqlite3.Connection, path: Path, number: int) -> set[str]:
    ids = set()
    for image in stream(path, "images"):
        key = f"{number}:{_plain(image['id'])}"
        if key in ids:
            raise InputError(
                f"{path}: image ids repeat; several images have the id {image['id']}. Were two "
                "exports joined? Give each image an id of its own, or keep the files apart."
            )
        ids.add(key)
        name = PurePosixPath(image["file_name"].replace("\\", "/")).as_posix()
        size = (int(float(image.get(side) or 0)) for side in ("height", "width"))
        database.execute("INSERT INTO images VALUES (?, ?, ?, ?)", (key, name, *size))
    return ids


def _plain(value: Any) -> str:
    """One spelling for 1, 1.0 and "1"."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _category(value: Any, named: dict[str, int]) -> int | None:
    """Its number. Names are numbered as they come."""
    text = "" if value is None else _plain(value)
    if not text:
        return None
    return int(text) if text.isdigit() else named.setdefault(text, _FIRST_NAMED_ID + len(named))


def _shape(given: Any) -> tuple[Any, str | None]:
    """A `segmentation` as pycocotools takes it, or why there is none."""
    if not given:
        return None, "only a box"
    if not isinstance(given, list):  # run lengths
        return given, None
    if not isinstance(given[0], list):
        given = [given]
    elif len(given) > 2 and all(len(corner) == 2 for corner in given):
        given = [[value for corner in given for value in corner]]
    polygons = []
    for polygon in given:
        if polygon and isinstance(polygon[0], list):
            polygon = [value for corner in polygon for value in corner]
        if len(polygon) >= 6:
            polygons.append([float(value) for value in polygon])
    return polygons, None if polygons else "a polygon of fewer than three points"
