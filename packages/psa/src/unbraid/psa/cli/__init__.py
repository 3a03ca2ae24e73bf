"""The `psa` command. Heavy imports wait until a verb runs."""

from collections.abc import Sequence

from unbraid.psa.cli._flags import ConfigFlags
from unbraid.psa.cli._objects import find_verb, segment_verb, similar_verb
from unbraid.psa.cli._slots import compare_verb, edit_verb, sample_verb
from unbraid.psa.cli._training import demo_verb, eval_verb, reproduce_verb, train_verb
from unbraid.shared.cli import check_verb, pack_verb, run_command


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `psa`, and return its exit status."""
    return run_command(
        "psa",
        "Find the objects in unlabelled images.",
        {
            "find": find_verb,
            "similar": similar_verb,
            "demo": demo_verb,
            "check": check_verb("psa", ConfigFlags),
            "train": train_verb,
            "eval": eval_verb,
            "segment": segment_verb,
            "compare": compare_verb,
            "sample": sample_verb,
            "edit": edit_verb,
            "pack": pack_verb("psa"),
            "reproduce": reproduce_verb,
        },
        arguments,
    )
