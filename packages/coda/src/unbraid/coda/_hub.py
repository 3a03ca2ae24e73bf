"""Finding one file of a model that is a folder, or a hub id with an optional subfolder."""

import re
from pathlib import Path

import huggingface_hub

from unbraid.shared.encoders import fetch
from unbraid.shared.errors import InputError

_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)((?:/\w[\w.-]*)*)/?")


def is_hub_id(name: str) -> bool:
    """Whether `name` reads as `owner/model[/folder]`, and not as a path from here."""
    first, *rest = name.split("/")
    # A clone of `owner/model` is called `model`, and Stable Diffusion's owner has that name too.
    near = Path(name).exists() or (Path(first).exists() and rest != [first])
    return _HUB_ID.fullmatch(name) is not None and not near


def find_file(name: str, file: str, flag: str, cure: str) -> Path:
    """The path of `file` in the model `name`. Of a hub's model, only that file is downloaded."""
    folder = Path(name).expanduser()
    if not is_hub_id(name):
        if not (folder / file).is_file():
            cause = f"has no {file}" if folder.exists() else "does not exist"
            raise InputError(f"{flag}{folder} {cause}. {cure}")
        return folder / file
    owner, model, *inside = name.strip("/").split("/")

    def download(local: bool) -> str:
        path = "/".join([*inside, file])
        return huggingface_hub.hf_hub_download(f"{owner}/{model}", path, local_files_only=local)

    return Path(fetch(download, f"{flag}{name} is no folder, and the hub gives no {file}", cure))
