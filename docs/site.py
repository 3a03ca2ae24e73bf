"""MkDocs hooks that add the README as the first page, and a page of reference for each package."""

from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

_METHODS = ["psa", "coda", "sepclr", "sta"]
_PACKAGES = [*_METHODS, "shared.ops", "shared.metrics"]


def on_config(config: Any) -> None:
    """List the pages of reference."""
    config.nav.append({"Reference": [f"reference/{name}.md" for name in _PACKAGES]})


def on_files(files: Files, config: Any) -> None:
    """Make the pages that have no file in docs/."""
    readme = Path(config.config_file_path).with_name("README.md").read_text("utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    for name in _PACKAGES:
        modules = [name, f"{name}.experiments"] if name in _METHODS else [name]
        page = f"# unbraid.{name}\n" + "".join(f"\n::: unbraid.{module}\n" for module in modules)
        files.append(File.generated(config, f"reference/{name}.md", content=page))
