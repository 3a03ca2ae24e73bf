"""Writing out how a sepclr run of format 3 read its cohort."""

from typing import Any

_ADDED_SETTINGS = {
    "sheet": "1",  # the first was always read
    "phenotypes_sheet": "1",
    "long": None,
    "quantity": None,
    "decimal": None,
    "outcome": (),
    "order": (),
    "measured": (),
    "intensity": "relative",
    "channel": (),
    "plane": "auto",
    "brightness": "auto",
}


def migrate(record: dict[str, Any]) -> None:
    """Change the contents of a `config.json` in place."""
    settings = record["settings"]
    preprocessing = record["preprocessing"]
    settings |= _ADDED_SETTINGS
    preprocessing["window"] = None
    preprocessing["schema"] |= {"orders": {}, "long": None, "quantity": None}
    if preprocessing["kind"] == "table" and not settings["features"]:
        # Today's rules would choose other columns in some tables.
        settings["features"] = preprocessing["schema"]["columns"]
