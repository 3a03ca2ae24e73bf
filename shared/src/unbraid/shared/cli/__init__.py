"""What the commands share: flags, progress, and how errors are shown."""

from unbraid.shared.cli._app import Flags, given_flags, run_command
from unbraid.shared.cli._flags import (
    Changes,
    DataPath,
    ExperimentName,
    ImagePath,
    Overwrite,
    Reading,
    RunFolder,
    SplitReading,
    eval_folder,
    print_next,
)
from unbraid.shared.cli._groups import grouped_flags
from unbraid.shared.cli._terminal import print_results, print_segmented, print_table, terminal
from unbraid.shared.cli._verbs import check_verb, pack_verb
