"""Arguments that the verbs of every command have."""

import hashlib
import itertools
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from unbraid.shared.cli._app import typed_words
from unbraid.shared.config import Count, FileSettings, flag
from unbraid.shared.errors import Limits
from unbraid.shared.storage import inside

RunFolder = Annotated[Positional[Path], arg(metavar="RUN")]
DataPath = Annotated[Positional[Path], arg(metavar="DATA")]
ImagePath = Annotated[Positional[Path], arg(metavar="IMAGE")]
ExperimentName = Annotated[Positional[str], arg(metavar="NAME")]
Overwrite = Annotated[
    bool, arg(help="Replace files that you have changed, or that Unbraid did not write.")
]


def eval_folder(run: Path, data: Sequence[Path]) -> Path:
    """Where `eval` writes by default: a folder of its own for each data path and set of flags."""
    from unbraid.shared.training import workspace

    flags = list(itertools.dropwhile(lambda word: not word.startswith("--"), typed_words()))
    flags = [word for word in flags if word != "--overwrite"]
    key = repr(([str(path.resolve()) for path in data], flags)).encode(errors="replace")
    name = f"eval/{data[0].resolve().stem}-{hashlib.sha256(key).hexdigest()[:6]}"
    return inside(workspace(run), name)


def print_next(*words: object) -> None:
    """Suggest a command on the same data, which it can only read with the same allowances."""
    limits = {flag(field.name) for field in fields(Limits)}
    kept = []
    for word, following in itertools.pairwise([*typed_words(), ""]):
        name = word.partition("=")[0].replace("_", "-")
        if name == "--skip-bad" or (name in limits and "=" in word):
            kept.append(word)
        elif name in limits:
            kept += [word, following]
    print(f"Next: {shlex.join([*map(str, words), *kept])}")


@dataclass(frozen=True, kw_only=True)
class Reading(FileSettings):
    """How files are read and written."""


@dataclass(frozen=True, kw_only=True)
class SplitReading(Reading):
    """How the data is read."""

    split: str | None = None
    """The part of the data to use, by name."""
    max_annotation_mb: Count = Limits.max_annotation_mb
    """Refuse a file of annotations that is larger than this many megabytes."""


_Objects = Annotated[tuple[str, ...], arg(metavar="SLOT|X,Y ...")]


@dataclass(frozen=True, kw_only=True)
class Changes:
    """What to change. An object is chosen by its slot, or by a pixel counted from the top left."""

    remove: _Objects = ()
    """Objects to leave out."""
    keep: _Objects = ()
    """The only objects to draw."""
    other: Path | None = None
    """Another image."""
    bring: _Objects = ()
    """Its objects to add. With --remove, that swaps."""
    alone: bool = False
    """Write only the edited picture."""
    max_pixels: int = Limits.max_pixels
    """Refuse an image with more pixels than this."""
    overwrite: Overwrite = False

    def done(self, out: Path) -> str:
        """What to tell the user afterwards."""
        if self.remove or self.keep or self.bring:
            return f"Wrote {out}."
        return f"Wrote {out}. Choose objects with --remove, --keep or --bring."
