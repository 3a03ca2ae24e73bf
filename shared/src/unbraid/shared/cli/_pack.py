"""The verb that every command has for sharing a run."""

import importlib
from collections.abc import Callable
from pathlib import Path

from unbraid.shared.cli._flags import Overwrite, RunFolder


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
        print(
            f"Wrote {out}, with its model card in README.md." + f" Pushed to {push}." * bool(push)
        )

    return pack
