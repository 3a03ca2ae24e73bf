"""Writing out the settings that a sepclr run of format 3 meant."""

from typing import Any

_RECIPE_OF_ENCODER = {"residual": "cohort", "patches": "patches"}


def migrate(record: dict[str, Any]) -> None:
    """Change the contents of a `config.json` in place."""
    settings = record["settings"]
    settings["background_share"] = 0.5
    settings["batch_norm"] = False
    if settings["method"] == "sepclr":
        settings["recipe"] = _RECIPE_OF_ENCODER.get(settings["encoder"], "contrastive")
    else:
        settings["recipe"] = "linear"
