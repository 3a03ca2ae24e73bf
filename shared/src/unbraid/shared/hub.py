"""Pretrained models, from a local folder or from the Hugging Face hub."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from unbraid.shared.errors import InputError

_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)((?:/\w[\w.-]*)*)/?")


_OFFLINE = (
    "the hub cannot be reached, and this machine has no copy. Connect it, unset HF_HUB_OFFLINE, or "
    "give a folder that was downloaded elsewhere"
)
_CAUSES = {
    "GatedRepoError": "it is gated. Accept its terms on its page, then run `hf auth login`",
    "RevisionNotFoundError": "it has no such revision. Check --revision",
    "RepositoryNotFoundError": (
        "the hub has no such model. Check the name, or if it is private, run `hf auth login`"
    ),
    "LocalEntryNotFoundError": _OFFLINE,
    "OfflineModeIsEnabled": _OFFLINE,
}


def is_hub_id(name: str) -> bool:
    """Whether `name` reads as `owner/model[/folder][@revision]`, and not as a path from here."""
    name = name if Path(name).exists() else name.partition("@")[0]
    first, *rest = name.split("/")
    # A clone of `owner/model` is called `model`, and Stable Diffusion's owner has that name too.
    near = Path(name).exists() or (Path(first).exists() and rest != [first])
    return _HUB_ID.fullmatch(name) is not None and not near


class Pretrained:
    """Where a model's files are.

    huggingface_hub decides what is current, and falls back on its cache when it is offline. All
    files come from the commit of the first one that is fetched.

    Args:
        name: A folder, or `owner/model[/folder][@revision]`.
        flag: The flag that named it, for messages.
        cure: What to tell the user when it cannot be had.

    Attributes:
        name: A hub id without its revision, or a folder by its whole path.
    """

    def __init__(self, name: str, flag: str = "", cure: str = "") -> None:
        folder = Path(name).expanduser()
        self.name = str(folder.resolve()) if folder.is_dir() else name
        self._revision = ""
        if is_hub_id(name) and not folder.exists():
            self.name, _, self._revision = name.partition("@")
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
        path = self._fetch(
            lambda **options: Path(huggingface_hub.hf_hub_download(*place, **options)),
            f"{self.name} is no folder, and the hub gives no {file}",
            cure,
        )
        self._revision = commit_of(path) or self._revision
        return Path(path)

    def folder(self) -> Path:
        """Its folder. Of a hub's model, all that lies there is downloaded."""
        if not is_hub_id(self.name):
            return Path(self.name).expanduser()
        import huggingface_hub

        owner, model, *inside = self.name.strip("/").split("/")
        wanted = "/".join([*inside, "*"])

        def download(**options: Any) -> Path:
            root = huggingface_hub.snapshot_download(
                f"{owner}/{model}", allow_patterns=wanted, **options
            )
            return Path(root, *inside)

        return Path(
            self._fetch(download, f"{self.name} is no folder, and the hub gives none", self._cure)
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
        pin = {"revision": self._revision} if self._revision else {}
        try:
            return load(**pin)
        except Exception as error:  # the hub's clients raise many types
            if known := _diagnosis(error):
                raise InputError(
                    f"{self._prefix}{self.name} is no folder here, and cannot be fetched: {known}."
                ) from error
            cause = re.split(r"\.?\n|\. ", str(error).strip())[0][:200].rstrip(".")
            raise InputError(f"{self._prefix}{what}: {cause}. {cure}") from error


def commit_of(file: Path) -> str | None:
    """The hub's commit that a fetched file comes from. One in a plain folder has none."""
    parts = file.parts
    return parts[parts.index("snapshots") + 1] if "snapshots" in parts[:-1] else None


def at_commit(name: str, commit: str | None) -> str:
    """A hub id at a commit that was recorded for it. A folder stays as it is."""
    return pinned(name, commit) if is_hub_id(name) else name


def pinned(name: str, revision: str | None) -> str:
    """A hub id at the branch, tag or commit of `--revision`."""
    if revision is not None and not is_hub_id(name):
        raise InputError(f"--revision is for a model on the hub, and {name} is none.")
    return name if revision is None else f"{name.partition('@')[0]}@{revision}"


def _diagnosis(error: BaseException | None) -> str | None:
    """What the hub's client has met. Other libraries wrap its errors in theirs."""
    while error is not None:
        kinds = {kind.__name__ for kind in type(error).__mro__}
        if found := next((text for kind, text in _CAUSES.items() if kind in kinds), None):
            return found
        error = error.__cause__ or error.__context__
    return None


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
