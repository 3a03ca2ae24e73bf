"""Writing out how a sta run of format 3 read its video and keypoints."""

from typing import Any


def migrate(record: dict[str, Any]) -> None:
    """Change the contents of a `config.json` in place."""
    record["settings"]["up"] = "z"
    steps = record.setdefault("preprocessing", {})
    steps["earlier_rules"] = {
        "retime": steps.pop("retime", False),
        "stack_clocks": steps.pop("stack_clocks", True),
    }
    # That hash was of the table as it was written, and today's is of the bouts in seconds.
    record.get("data", {}).get("depends", {}).pop("the labels", None)
