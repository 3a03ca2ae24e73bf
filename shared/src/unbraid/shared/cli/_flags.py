"""Arguments that the verbs of every command have."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import Positional, arg

from unbraid.shared.config import Count, Settings
from unbraid.shared.errors import Limits

RunFolder = Annotated[Positional[Path], arg(metavar="RUN")]


@dataclass(frozen=True, kw_only=True)
class Reading(Settings):
    """How files are read."""

    skip_bad: bool = False
    """Go on without files that cannot be read, and list them."""
    max_pixels: Count = Limits.max_pixels
    """Refuse an image with more pixels than this."""
