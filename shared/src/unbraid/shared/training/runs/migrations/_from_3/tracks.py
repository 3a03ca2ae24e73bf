"""Writing out how a sta run of format 3 read its video and keypoints."""

from typing import Any


def migrate(record: dict[str, Any]) -> None:
    """Change the contents of a `config.json` in place."""
