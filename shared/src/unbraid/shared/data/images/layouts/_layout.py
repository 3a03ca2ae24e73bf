"""What a layout has to say of a path, and what the parts of a data set are called."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Literal, NamedTuple

from unbraid.shared.data.images._sets import ImageSet
from unbraid.shared.data.images._settings import ImageReading
from unbraid.shared.errors import Limits

Purpose = Literal["train", "eval", "all"]
Opener = Callable[[], ImageSet]

TRAIN_PARTS = (r"trainaug", r"train(ing)?(\d{4})?", r"trainval")
EVAL_PARTS = (r"val(id|idation)?(\d{4})?", r"test(ing)?(\d{4})?")


class Request(NamedTuple):
    """How the caller wants its images read."""

    purpose: Purpose
    background_labels: int
    limits: Limits
    reading: ImageReading
    fps: float | None = None


class Layout:
    """One way in which images lie on a disk. It passes over the paths that are not its own."""

    description: str
    """For the list of known layouts."""

    def parts(self, path: Path, request: Request) -> dict[str, Opener]:
        """The splits that the folder `path` has, by name."""
        return {}

    def open(self, path: Path, request: Request) -> ImageSet | None:
        """All the images of a file or a folder."""
        return None


def first_part(patterns: Iterable[str], names: Iterable[str]) -> str | None:
    """The name that matches the earliest pattern, and of several the latest year."""
    latest = sorted(names, reverse=True)
    return next((n for p in patterns for n in latest if re.fullmatch(p, n, re.I)), None)
