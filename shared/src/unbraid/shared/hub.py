"""Pretrained models, from a local folder or from the Hugging Face hub."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from unbraid.shared.errors import InputError

__all__ = ["Pretrained", "is_hub_id", "quiet_logging"]

_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)((?:/\w[\w.-]*)*)/?")


def is_hub_id(name: str) -> bool:
    """Whether `name` reads as `owner/model[/folder]`, and not as a path from here."""
    first, *rest = name.split("/")
    # A clone of `owner/model` is called `model`, and Stable Diffusion's owner has that name too.
    near = Path(name).exists() or (Path(first).exists() and rest != [first])
    return _HUB_ID.fullmatch(name) is not None and not near


class Pretrained:
    """Where a model's files are. What is on this machine is used without asking the hub.

    Args:
        name: A folder, or `owner/model[/folder]`.
        flag: The flag that named it, for messages.
        cure: What to tell the user when it cannot be had.

    Attributes:
        name: A hub id as it is, or a folder by its whole path, so that it is found from anywhere.
    """

    def __init__(self, name: str, flag: str = "", cure: str = "") -> None:
        folder = Path(name).expanduser()
        self.name = str(folder.resolve()) if folder.is_dir() else name
        self._prefix, self._cure = f"{flag}: " if flag else "", cure

    def file(self, file: str, cure: str | None = None) -> Path:
        """The path of one of its files. Of a hub's model, only that file is downloaded."""
        cure = self._cure if cure is None else cure
        if not is_hub_id(self.name):
            folder = Path(self.name).expanduser()
            if not (folder / file).is_file():
                cause = f"has no {file}" if folder.exists() else "does not exist"
                raise InputError(f"{self._prefix}{folder} {cause}. {cure}")
            return folder / file
        import huggingface_hub

        owner, model, *inside = self.name.strip("/").split("/")
        place = f"{owner}/{model}", "/".join([*inside, file])
        return Path(
            self._fetch(
                lambda **options: huggingface_hub.hf_hub_download(*place, **options),
                f"{self.name} is no folder, and the hub gives no {file}",
                cure,
            )
        )

    def load(self, from_pretrained: Callable[..., Any], **options: Any) -> Any:
        """Call a `from_pretrained` of transformers or diffusers on it."""
        part = f"the {options['subfolder']} of " if "subfolder" in options else ""
        return self._fetch(
            lambda **more: from_pretrained(self.name, **options, **more),
            f"cannot load {part}{self.name}",
            self._cure,
        )

    def load_network(self, from_pretrained: Callable[..., Any], **options: Any) -> Any:
        """As `load`, but refuse a network that lacks some weights. It is in evaluation mode."""
        network, loading = self.load(from_pretrained, output_loading_info=True, **options)
        if missing := sorted(loading["missing_keys"]):
            part = f"the {options['subfolder']} of " if "subfolder" in options else ""
            raise InputError(
                f"{self._prefix}{part}{self.name} lacks weights such as {missing[0]}. "
                "Fetch it again."
            )
        return network.eval()

    def _fetch(self, load: Callable[..., Any], what: str, cure: str) -> Any:
        try:
            return load(local_files_only=True)
        except Exception:  # not on this machine yet; the hub's clients raise many types
            try:
                return load(local_files_only=False)
            except Exception as error:
                cause = re.split(r"\.?\n|\. ", str(error).strip())[0][:200].rstrip(".")
                raise InputError(f"{self._prefix}{what}: {cause}. {cure}") from error


@contextmanager
def quiet_logging(logging: Any) -> Iterator[None]:
    """Silence the `logging` module of transformers or diffusers, and its progress bars."""
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
