"""Turning the fields of a config into flags, under headings."""

import dataclasses
import inspect
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, get_type_hints

import docstring_parser
from tyro.conf import OmitArgPrefixes, arg

from unbraid.shared.config import Settings, TrainConfig


@dataclass(frozen=True, eq=False)
class ConfigFlags:
    """Marks the parameter of a verb that takes a method's settings, for `--help` to find it."""

    kind: type[TrainConfig]
    presets: Mapping[str, TrainConfig]


@dataclass(frozen=True)
class Flag:
    """A field of a config, with its default and the words that `--help` says of that default."""

    name: str
    default: object
    default_text: str | None = None


def grouped_flags(kind: type[TrainConfig], presets: Mapping[str, TrainConfig]) -> Any:
    """The annotation of a verb's parameter that accepts every field of `kind` as a flag.

    Args:
        kind: The method's config.
        presets: The method's presets, whose flags and defaults `--help` shows.

    Returns:
        The annotation. Pass the parameter's value to `given_flags`.
    """
    flags = [Flag(field.name, field.default) for field in dataclasses.fields(kind)]
    return Annotated[annotation_of(kind, {"all": flags}), ConfigFlags(kind, presets)]


def annotation_of(kind: type[TrainConfig], groups: Mapping[str, Sequence[Flag]]) -> Any:
    """A type that tyro shows as these flags, in one box for each heading."""
    hints = get_type_hints(kind, include_extras=True)
    descriptions = _descriptions(kind)
    boxes = []
    for number, (heading, flags) in enumerate(groups.items()):
        fields = []
        for flag in flags:
            option = arg(help=descriptions.get(flag.name), help_behavior_hint=flag.default_text)
            fields.append((flag.name, Annotated[hints[flag.name], option], flag.default))
        box = Annotated[_dataclass(fields), arg(name=heading, help="")]  # type: ignore[valid-type]
        boxes.append((f"group_{number}", box, dataclasses.MISSING))
    return Annotated[_dataclass(boxes), OmitArgPrefixes, arg(name="")]


def fields_by_heading(kind: type[TrainConfig]) -> dict[str, list[str]]:
    """The fields of each group of settings. The group `ClipSettings` has the heading `clip`."""
    groups = [base for base in kind.__mro__ if issubclass(base, Settings)]
    headings: dict[str, list[str]] = defaultdict(list)
    for group in groups:
        inherited = {name for base in group.__mro__[1:] for name in inspect.get_annotations(base)}
        fields = {field.name for field in dataclasses.fields(group)} - inherited
        own = [name for name in inspect.get_annotations(group) if name in fields]
        if own:
            headings[_heading(group)] += own
    return headings


def _heading(group: type[Settings]) -> str:
    if issubclass(group, TrainConfig):
        return "general"
    words = re.findall(r"[A-Z][a-z]+|[A-Z]+(?![a-z])", group.__name__.removesuffix("Settings"))
    return " ".join(words).lower()


def _dataclass(entries: Sequence[tuple[str, Any, object]]) -> type:
    fields = [(name, hint, dataclasses.field(default=value)) for name, hint, value in entries]
    return dataclasses.make_dataclass("Flags", fields, namespace={"__doc__": " "}, kw_only=True)


def _descriptions(kind: type) -> dict[str, str]:
    """The docstring under each field, from the nearest class that has one."""
    return {
        field.arg_name: " ".join(field.description.split())
        for base in reversed(kind.__mro__[:-1])
        for field in docstring_parser.parse_from_object(base).params
        if field.description
    }
