"""Turning functions into a command with verbs."""

import atexit
import dataclasses
import gc
import itertools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Annotated, Any, TypeVar

import tyro

from unbraid.shared.cli._cache import cache_verb
from unbraid.shared.cli._help import with_flags_to_show
from unbraid.shared.cli._terminal import print_error, terminal
from unbraid.shared.config import flag
from unbraid.shared.errors import InputError, TrainingError, is_out_of_memory, reporting_warnings
from unbraid.shared.launch import launched_rank
from unbraid.shared.outputs import note_inputs
from unbraid.shared.places import note_places

S = TypeVar("S")

Flags = Annotated[S, tyro.conf.arg(name="")]
"""Marks a parameter whose fields become flags of their own."""

_JOINT_VERBS = frozenset({"demo", "train", "eval", "reproduce"})  # the others need one process

_arguments: ContextVar[Sequence[str]] = ContextVar("arguments", default=())


def typed_words() -> Sequence[str]:
    """The arguments of the command that is running."""
    return _arguments.get()


def given_flags(parsed: Any) -> dict[str, Any]:
    """The fields of `parsed` and of its groups that were typed. A preset fills in the others."""
    typed = {word.partition("=")[0].replace("_", "-") for word in typed_words()}
    given: dict[str, Any] = {}
    for name, value in vars(parsed).items():
        if dataclasses.is_dataclass(value):
            given |= given_flags(value)
        elif {flag(name), flag(f"no_{name}")} & typed:
            given[name] = value
    return given


def run_command(
    program: str,
    description: str,
    verbs: Mapping[str, Callable[..., None]],
    arguments: Sequence[str] | None = None,
) -> int:
    """Run the verb that `arguments` names, and return the exit status.

    A user's mistake gives 2, failed training or a failing disk 1, and Ctrl-C 130.
    """
    words = list(sys.argv[1:] if arguments is None else arguments)
    if launched_rank() and not _JOINT_VERBS.intersection(words[:1]):
        return 0
    # Apple's GPU lacks some operations. torch reads this on import, and then runs them on the CPU.
    os.environ.setdefault("PYTORCH_ENABLE_MPS_FALLBACK", "1")
    token = _arguments.set(words)
    if arguments is None:  # the process is ours. Importing makes a million objects that all stay
        gc.set_threshold(25_000)
        atexit.register(_leave_quickly)
    try:
        verbs = {**verbs, "cache": cache_verb}
        if words and words[0] in verbs and {"-h", "--help"}.intersection(words):
            verbs[words[0]] = with_flags_to_show(verbs[words[0]], program, words)
        note_inputs(_input_words(words))
        note_places(words)
        with terminal(), reporting_warnings():
            tyro.extras.subcommand_cli_from_dict(
                verbs,
                prog=program,
                description=description,
                args=words or ["--help"],
            )
    except SystemExit as request:
        return int(request.code or 0)
    except (InputError, TrainingError) as error:
        print_error(str(error))
        return 2 if isinstance(error, InputError) else 1
    except OSError as error:
        print_error(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        return 1
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        print_error("Out of memory. Try --device cpu, or in training a smaller --image-size.")
        return 1
    except KeyboardInterrupt:
        print_error("Interrupted.")
        return 130
    finally:
        _arguments.reset(token)
    return 0


def _input_words(words: Sequence[str]) -> list[str]:
    """The typed words that name files, other than the value of `--out`."""
    parts = [part for word in words for part in _flag_and_value(word)]
    values = (value for before, value in itertools.pairwise(parts) if before != "--out")
    return [value for value in values if os.path.isfile(value)]  # noqa: PTH113 (a word may be no path)


def _flag_and_value(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--") else [word]


def _leave_quickly() -> None:
    """Spare the last collection of garbage, unless Triton is there to report that as a leak."""
    if "triton" not in sys.modules:
        gc.freeze()
