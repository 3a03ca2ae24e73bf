"""Writing out the settings that a psa run of format 3 meant."""

from typing import Any


def migrate(record: dict[str, Any]) -> None:
    """Change the contents of a `config.json` in place."""
    settings = record["settings"]
    settings["recipe"] = _recipe(settings)
    settings["tie"] = False
    settings["anneal_steps"] = 0
    if settings["feature_encoder"] == "paste":  # it chose the recipe, or without a backbone nothing
        settings["feature_encoder"] = "affinity"


def _recipe(settings: dict[str, Any]) -> str:
    if settings["decoder"] in {"additive", "joint"}:
        return "additive"
    if settings["feature_encoder"] == "paste" and settings["backbone"]:
        return "objects" if settings["detector"] else "paste"
    return "slots"
