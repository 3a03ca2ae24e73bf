"""Writing out the settings that a coda run of format 3 meant."""

from typing import Any


def migrate(record: dict[str, Any]) -> None:
    """Change the contents of a `config.json` in place."""
    record["settings"]["recipe"] = "diffusion"
