"""Arguments that the verbs of every command have."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from unbraid.shared.cli._app import typed_words
from unbraid.shared.config import Count, Settings
from unbraid.shared.errors import Limits

RunFolder = Annotated[Positional[Path], arg(metavar="RUN")]


def eval_folder(run: Path, data: Sequence[Path]) -> Path:
    """Where `eval` writes by default: a folder of its own for each data path and set of flags."""
    flags = list(itertools.dropwhile(lambda word: not word.startswith("--"), typed_words()))
    key = repr(([str(path.resolve()) for path in data], flags)).encode(errors="replace")
    return run / "eval" / f"{data[0].resolve().stem}-{hashlib.sha256(key).hexdigest()[:6]}"


@dataclass(frozen=True, kw_only=True)
class Reading(Settings):
    """How files are read."""

    skip_bad: bool = False
    """Go on without files that cannot be read, and list them."""
    max_pixels: Count = Limits.max_pixels
    """Refuse an image with more pixels than this."""
