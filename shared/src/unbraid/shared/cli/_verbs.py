"""The verbs that are the same in every command."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from unbraid.shared.cli._app import given_flags
from unbraid.shared.cli._flags import DataPath, Overwrite, RunFolder


def check_verb(method: str, settings: Any, paths: Any = DataPath) -> Callable[..., None]:
    """The verb that calls `unbraid.METHOD.check`, with the annotations of its train verb."""

    def check(
        data: paths,
        out: Path = Path("runs", f"{method}-check"),
        preset: str | None = None,
        *,
        config: settings,
    ) -> None:
        """Read data as train would, say what was found and left out, and show it. Trains nothing.

        Args:
            data: As for train, whose flags this takes too.
            out: A folder for the page. A run may be trained into it afterwards.
            preset: As for train.
        """
        package = importlib.import_module(f"unbraid.{method}")
        summary, page = package.check(data, out, preset=preset, **given_flags(config))
        print(*summary, f"Report: {page}", sep="\n")

    return check


def pack_verb(method: str) -> Callable[..., None]:
    """The verb that calls `unbraid.METHOD.pack`."""

    def pack(
        run: RunFolder,
        out: Path,
        push: str | None = None,
        public: bool = False,
        public_data: bool = False,
        overwrite: Overwrite = False,
    ) -> None:
        """Write what is needed to use a run, with a model card, and nothing of its training rows.

        Args:
            run: A folder made by train or demo.
            out: A new or empty folder. Every verb takes it in place of the run.
            push: Then upload it to this owner/model on the Hugging Face hub, which they take too.
            public: Make a new repository public. By default it is private.
            public_data: The training data is public, so the run may give it away.
        """
        importlib.import_module(f"unbraid.{method}").pack(
            run, out, push=push, public=public, public_data=public_data, overwrite=overwrite
        )
        print(f"Wrote {out}, with its model card in README.md.")
        if push:
            print(f"Pushed to {push}.")

    return pack
