"""Writing out how a psa run of format 3 found objects."""

from typing import Any


def migrate(record: dict[str, Any]) -> None:
    """Change the contents of a `config.json` in place."""
    settings = record["settings"]
    settings.pop("detector")
    sharing = settings.pop("sharing")
    settings["complete"] = None
    if settings["recipe"] == "objects":  # a head on a backbone's features, and not today's net
        settings["recipe"] = "head"
        record["sharing"] = sharing
    record["given"] = [name for name in record["given"] if name not in {"detector", "sharing"}]
