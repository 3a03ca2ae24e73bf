"""Choosing what `--help` shows of a method's settings: a few, or all that a preset reads."""

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence

from unbraid.shared.cli._groups import ConfigFlags, Flag, annotation_of, fields_by_heading
from unbraid.shared.config import TrainConfig, choose


def with_flags_to_show(
    verb: Callable[..., None], program: str, words: Sequence[str]
) -> Callable[..., None]:
    """A stand-in for `verb` whose signature has only the settings that its help should show.

    Args:
        verb: Any verb. One that takes no settings of training is returned as it is.
        program: The command's name.
        words: The typed arguments, which may name a `--preset` and a `--recipe`.

    Returns:
        A function for tyro to describe, and not to call.
    """
    signature = inspect.signature(verb)
    parameter = signature.parameters.get("config")
    marks = getattr(parameter and parameter.annotation, "__metadata__", ())
    settings = next((mark for mark in marks if isinstance(mark, ConfigFlags)), None)
    if parameter is None or settings is None:
        return verb

    if preset := _typed_value(words, "--preset"):
        config = choose("--preset", preset, settings.presets)
        config = config.override(recipe=_typed_value(words, "--recipe"))
        groups = _preset_flags(config)
        advice = f"These are the flags and defaults of the preset {preset}."
    else:
        groups = _main_flags(settings)
        advice = (
            f"These are the main flags. `{program} train --preset NAME --help` shows all that a "
            f"preset reads, with its defaults. The presets are {', '.join(settings.presets)}."
        )

    shown = functools.wraps(verb)(lambda *_, **__: None)
    annotation = annotation_of(settings.kind, groups)
    parameters = {**signature.parameters, "config": parameter.replace(annotation=annotation)}
    shown.__dict__.clear()  # tyro would follow `__wrapped__` back to the verb
    shown.__dict__["__signature__"] = signature.replace(parameters=list(parameters.values()))
    shown.__annotations__ = {**verb.__annotations__, "config": annotation}
    summary, _, arguments = (inspect.getdoc(verb) or "").partition("\n\n")
    shown.__doc__ = f"{summary}\n\n{advice}\n\n{arguments}"
    return shown


def _preset_flags(config: TrainConfig) -> dict[str, list[Flag]]:
    """Every flag that the config's recipe reads, with the config's values as defaults."""
    unread = config.unread_fields()
    groups = {}
    for heading, names in fields_by_heading(type(config)).items():
        flags = [Flag(name, getattr(config, name)) for name in names if name not in unread]
        if flags:
            groups[heading] = flags
    return groups


def _main_flags(settings: ConfigFlags) -> dict[str, list[Flag]]:
    """The few flags that a scientist sets. A default is shown only if the presets agree on it."""
    groups = {}
    for heading, names in settings.kind.MAIN_FLAGS.items():
        groups[heading] = [_main_flag(name, list(settings.presets.values())) for name in names]
    return groups


def _main_flag(name: str, presets: Sequence[TrainConfig]) -> Flag:
    values = [getattr(preset, name) for preset in presets if name not in preset.unread_fields()]
    if all(value == values[0] for value in values):
        return Flag(name, values[0])
    return Flag(name, values[0], "(default: the preset's)")


def _typed_value(words: Sequence[str], flag: str) -> str | None:
    for word, following in itertools.pairwise([*words, ""]):
        if word.startswith(f"{flag}="):
            return word.partition("=")[2]
        if word == flag and not following.startswith("-"):
            return following
    return None
