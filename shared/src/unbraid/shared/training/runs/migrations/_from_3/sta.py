"""Writing out the settings that a sta run of format 3 meant."""

from typing import Any

_RECIPE_FLAGS = {"exclusive", "linear_start"}


def migrate(record: dict[str, Any]) -> None:
    """Change the contents of a `config.json` in place."""
    settings = record["settings"]
    exclusive = settings.pop("exclusive")
    linear_start = settings.pop("linear_start")
    if exclusive:
        settings["recipe"] = "behaviour"
    elif settings["rival"] != "none":
        settings["recipe"] = "rival"
    elif linear_start:
        settings["recipe"] = "linear"
    else:
        settings["recipe"] = "vae"
    if settings["rival"] == "none":
        settings["rival"] = "beta-vae"

    settings["stage_two_rate"] = None
    settings["unlabelled"] = "auto" if settings["labels"] is None else "taught"

    given = set(record.get("given", ()))
    if given & _RECIPE_FLAGS or settings["recipe"] == "rival":
        record["given"] = sorted(given - _RECIPE_FLAGS | {"recipe"})
