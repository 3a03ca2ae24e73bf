"""Showing a config's many fields as a few essential flags, and then as groups."""

import dataclasses
from collections import defaultdict
from typing import Annotated, Any, get_type_hints

import docstring_parser
from tyro.conf import OmitArgPrefixes, arg

from unbraid.shared.config import TrainConfig, sections

_LAST = ("optimiser", "logging", "hardware")


def grouped_flags(kind: type[TrainConfig]) -> Any:
    """The annotation of a parameter that takes every field of `kind`. `given_flags` reads it."""
    hints, texts = get_type_hints(kind, include_extras=True), _descriptions(kind)
    essential, groups, titles = {}, defaultdict(list), sections(kind)
    for field in dataclasses.fields(kind):
        option = arg(help=texts[field.name])
        entry = (field.name, Annotated[hints[field.name], option], field.default)
        if field.name in kind.ESSENTIAL:
            essential[field.name] = entry
        else:
            groups[titles[field.name]].append(entry)
    entries = [essential[name] for name in kind.ESSENTIAL]
    for title in sorted(groups, key=_LAST.__contains__):
        group = Annotated[_dataclass(groups[title]), arg(name=title, help="")]  # type: ignore[valid-type]
        entries.append((f"group_{len(entries)}", group, dataclasses.MISSING))
    return Annotated[_dataclass(entries), OmitArgPrefixes, arg(name="")]


def _dataclass(entries: list[tuple[str, Any, Any]]) -> type:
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
