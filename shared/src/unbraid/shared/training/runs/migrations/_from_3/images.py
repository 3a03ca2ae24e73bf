"""Writing out how a run of format 3 read its images."""

from typing import Any


def migrate(record: dict[str, Any]) -> None:
    """Change the contents of a `config.json` in place."""
    if record["method"] == "sta":  # a video's frames are still scaled by their bit depth
        return
    steps = record["preprocessing"]
    # A run that met no deep data left the scale to new data.
    levels = steps.pop("brightness", None) or "fit"
    steps["reading"] = {"channel": [], "plane": "auto", "brightness": {"levels": levels}}
    if record["method"] != "sepclr":
        record["settings"] |= {"channel": [], "plane": "auto", "brightness": "auto"}
