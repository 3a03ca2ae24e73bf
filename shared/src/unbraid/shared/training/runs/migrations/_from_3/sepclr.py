"""Writing out the settings that a sepclr run of format 3 meant."""

from typing import Any


def migrate(record: dict[str, Any]) -> None:
    """Change the contents of a `config.json` in place."""
    if record["method"] != "sepclr":
        return
    settings = record["settings"]
    settings["background_share"] = 0.5
    settings["batch_norm"] = False
