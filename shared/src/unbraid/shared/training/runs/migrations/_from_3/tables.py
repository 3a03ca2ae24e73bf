"""Writing out how a sepclr run of format 3 read its cohort."""

from typing import Any


def migrate(record: dict[str, Any]) -> None:
    """Change the contents of a `config.json` in place."""
