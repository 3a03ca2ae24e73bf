"""What the commands share: flags, progress, and how errors are shown."""

from unbraid.shared.cli._app import Flags, given_flags, run_command
from unbraid.shared.cli._flags import Reading, RunFolder, eval_folder
from unbraid.shared.cli._terminal import print_table

__all__ = [
    "Flags",
    "Reading",
    "RunFolder",
    "eval_folder",
    "given_flags",
    "print_table",
    "run_command",
]
