"""MkDocs hooks that add the README as the first page, and the reference of each package."""

import contextlib
import importlib
import io
import re
from pathlib import Path
from typing import Any

_METHODS = ["psa", "coda", "sepclr", "sta"]
_PACKAGES = [*_METHODS, "shared.ops", "shared.metrics"]


def flags_page(method: str) -> str:
    """The help of every verb of a command, and that of `train` for each recipe."""

    def section(*words: str) -> str:
        return f"\n## {method} {' '.join(words)}\n\n```text\n{_help(method, *words)}```\n"

    verbs = re.findall(r"\{([\w,]+)\}", _help(method))[0].split(",")
    sections = [section(verb) for verb in verbs]
    presets = importlib.import_module(f"unbraid.{method}").PRESETS
    first = next(iter(presets))
    for recipe in presets[first].RECIPES:
        names = [name for name, config in presets.items() if config.recipe == recipe]
        words = [names[0]] if names else [first, "--recipe", recipe]
        sections.append(section("train", "--preset", *words))
    return f"# The flags of {method}\n" + "".join(sections)


def _help(method: str, *words: str) -> str:
    text = io.StringIO()
    with contextlib.redirect_stdout(text):
        importlib.import_module(f"unbraid.{method}.cli").main([*words, "--help"])
    return text.getvalue()


def on_config(config: Any) -> None:
    """List the pages of reference."""
    names = [*(f"{name}-flags" for name in _METHODS), *_PACKAGES]
    config.nav.append({"Reference": [f"reference/{name}.md" for name in names]})


def on_files(files: Any, config: Any) -> None:
    """Make the pages that have no file in docs/."""
    from mkdocs.structure.files import File

    readme = Path(config.config_file_path).with_name("README.md").read_text("utf-8")
    pages = {"index.md": readme.replace("](docs/", "](")}
    pages |= {f"reference/{name}-flags.md": flags_page(name) for name in _METHODS}
    for name in _PACKAGES:
        parts = ["", ".layers", ".losses", ".experiments"] if name in _METHODS else [""]
        listed = "".join(f"\n::: unbraid.{name}{part}\n" for part in parts)
        pages[f"reference/{name}.md"] = f"# unbraid.{name}\n{listed}"
    for place, page in pages.items():
        files.append(File.generated(config, place, content=page))
