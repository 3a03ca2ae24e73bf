"""Pretrained models, from a local folder or from the Hugging Face hub."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from unbraid.shared.errors import InputError

T = TypeVar("T")

_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)((?:/\w[\w.-]*)*)/?")
_LONGEST_CAUSE = 200  # characters of another library's message

_ELSEWHERE = "give a folder that was downloaded elsewhere"
_OFFLINE = (
    "the hub cannot be reached, and this machine has no copy. Connect it, unset HF_HUB_OFFLINE, or "
    + _ELSEWHERE
)
# By the name of the client's error, so that this module need not import the client.
_CAUSES = {
    "GatedRepoError": "it is gated. Accept its terms on its page, then run `hf auth login`",
    "RevisionNotFoundError": "it has no such revision. Check --revision",
    "RepositoryNotFoundError": (
        "the hub has no such model. Check the name, or if it is private, run `hf auth login`"
    ),
}
_OFFLINE_ERRORS = {"LocalEntryNotFoundError", "OfflineModeIsEnabled"}
_MISSING_ERRORS = {"EntryNotFoundError", "FileNotFoundError"}
_STATUS_CAUSES = {
    401: "the hub does not accept this machine's token (HTTP 401). Run `hf auth login` again",
    403: (
        "access is forbidden (HTTP 403). Your token may lack the right to read it, or a proxy may "
        f"block the hub. Run `hf auth login` with a token that can read it, or {_ELSEWHERE}"
    ),
    429: (
        "the hub has had too many requests from this address (HTTP 429). Wait a few minutes, or "
        "run `hf auth login`, which raises the limit"
    ),
}
_SERVER_FAULT = 500  # and every status above


class MissingFileError(InputError):
    """A model is known not to have a file. Any other error leaves open whether it has."""


def is_hub_id(name: str) -> bool:
    """Whether `name` reads as `owner/model[/folder][@revision]`, and not as a path from here."""
    if Path(name).exists():
        return False
    name = name.partition("@")[0]
    first, *rest = name.split("/")
    # A clone of `owner/model` is called `model`, and Stable Diffusion's owner has that name too.
    is_near = Path(name).exists() or (Path(first).exists() and rest != [first])
    return _HUB_ID.fullmatch(name) is not None and not is_near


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
        self._prefix = f"{flag}: " if flag else ""
        self._cure = cure

    def file(self, file: str, cure: str | None = None) -> Path:
        """The path of one of its files. Of a hub's model, only that file is downloaded."""
        cure = self._cure if cure is None else cure
        if not is_hub_id(self.name):
            folder = Path(self.name).expanduser()
            if not folder.exists():
                raise InputError(f"{self._prefix}{folder} does not exist. {cure}")
            if not (folder / file).is_file():
                raise MissingFileError(f"{self._prefix}{folder} has no {file}. {cure}")
            return folder / file
        import huggingface_hub

        repository, path = self._on_hub(file)
        found = self._fetch(
            lambda **options: Path(huggingface_hub.hf_hub_download(repository, path, **options)),
            f"{self.name} is no folder, and the hub gives no {file}",
            cure,
        )
        self._revision = commit_of(found) or self._revision
        return found

    def optional_file(self, file: str) -> Path | None:
        """As `file`, but None if the model is known to have none. A failing hub is an error."""
        if is_hub_id(self.name) and self._revision:
            import huggingface_hub

            cached = huggingface_hub.try_to_load_from_cache(
                *self._on_hub(file), revision=self._revision
            )
            if cached is not None and not isinstance(cached, str):  # the hub has said so before
                return None
        try:
            found = self.file(file)
        except MissingFileError:
            return None
        return found if found.is_file() else None

    def folder(self) -> Path:
        """Its folder. Of a hub's model, all that lies there is downloaded."""
        if not is_hub_id(self.name):
            return Path(self.name).expanduser()
        import huggingface_hub

        repository, pattern = self._on_hub("*")

        def download(**options: Any) -> Path:
            root = huggingface_hub.snapshot_download(repository, allow_patterns=pattern, **options)
            return Path(root, pattern).parent

        return self._fetch(
            download, f"{self.name} is no folder, and the hub gives none", self._cure
        )

    def load(self, from_pretrained: Callable[..., T], **options: Any) -> T:
        """Call a `from_pretrained` of transformers or diffusers on it."""
        return self._fetch(
            lambda **revision: from_pretrained(self.name, **options, **revision),
            f"cannot load {self._part(options.get('subfolder'))}",
            self._cure,
        )

    def load_network(self, from_pretrained: Callable[..., Any], **options: Any) -> Any:
        """As `load`, but refuse a network that lacks some weights. It is in evaluation mode."""
        network, loading = self.load(from_pretrained, output_loading_info=True, **options)
        if missing := sorted(loading["missing_keys"]):
            raise InputError(
                f"{self._prefix}{self._part(options.get('subfolder'))} lacks weights such as "
                f"{missing[0]}. Fetch it again."
            )
        return network.eval()

    def _part(self, subfolder: str | None) -> str:
        return f"the {subfolder} of {self.name}" if subfolder else self.name

    def _on_hub(self, file: str) -> tuple[str, str]:
        """Its repository, and the file's path in that."""
        owner, model, *inside = self.name.strip("/").split("/")
        return f"{owner}/{model}", "/".join([*inside, file])

    def _fetch(self, load: Callable[..., T], what: str, cure: str) -> T:
        pin = {"revision": self._revision} if self._revision else {}
        try:
            return load(**pin)
        except Exception as error:  # the hub's clients raise many types
            if known := diagnose(error):
                raise InputError(
                    f"{self._prefix}{self.name} is no folder here, and cannot be fetched: {known}."
                ) from error
            cause = re.split(r"\.?\n|\. ", str(error).strip())[0][:_LONGEST_CAUSE].rstrip(".")
            kind = MissingFileError if _type_names(error) & _MISSING_ERRORS else InputError
            raise kind(f"{self._prefix}{what}: {cause}. {cure}") from error


def commit_of(file: Path) -> str | None:
    """The hub's commit that a fetched file comes from. One in a plain folder has none."""
    parts = file.parts
    return parts[parts.index("snapshots") + 1] if "snapshots" in parts[:-1] else None


def at_commit(name: str, commit: str | None) -> str:
    """A hub id at a commit that was recorded for it. A folder stays as it is."""
    return pinned(name, commit) if is_hub_id(name) else name


def pinned(name: str, revision: str | None) -> str:
    """A hub id at the branch, tag or commit of `--revision`."""
    if revision is None:
        return name
    if not is_hub_id(name):
        raise InputError(f"--revision is for a model on the hub, and {name} is none.")
    return f"{name.partition('@')[0]}@{revision}"


def diagnose(error: BaseException) -> str | None:
    """What the hub's client has met, and the cure; None if that is not known."""
    # Other libraries wrap the client's errors, and the client calls most answers "not found here".
    chain = list(_chain(error))
    names = {name for link in chain for name in _type_names(link)}
    for name, cause in _CAUSES.items():
        if name in names:
            return cause
    for link in chain:
        status = getattr(getattr(link, "response", None), "status_code", 0)
        if status in _STATUS_CAUSES:
            return _STATUS_CAUSES[status]
        if status >= _SERVER_FAULT:
            return (
                f"the hub is down or overloaded (HTTP {status}). Try again later, or {_ELSEWHERE}"
            )
    return _OFFLINE if names & _OFFLINE_ERRORS else None


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _type_names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


@contextmanager
def quiet_logging(logging: ModuleType) -> Iterator[None]:
    """Silence the `logging` module of transformers or diffusers, and its progress bars."""
    level = logging.get_verbosity()
    had_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()
