"""Image files, without masks."""

import re
from pathlib import Path

from unbraid.shared.data._archives import ARRAY_SUFFIXES
from unbraid.shared.data._files import list_files
from unbraid.shared.data.images._reading import IMAGE_SUFFIXES
from unbraid.shared.data.images._sets import ImageFiles, ImageSet
from unbraid.shared.data.images.layouts._layout import Layout, Request
from unbraid.shared.errors import InputError, warn


class NoImagesError(InputError):
    """A folder holds files, but no image. The known layouts are listed after this."""


class Folder(Layout):
    description = "a folder of images"

    def open(self, path: Path, request: Request) -> ImageSet | None:
        if path.is_dir():
            return open_folder(path, request)
        is_image = path.suffix.lower() in IMAGE_SUFFIXES
        return ImageFiles(path.parent, [path.name], request.limits) if is_image else None


def open_folder(path: Path, request: Request) -> ImageFiles:
    """The images at any depth, less their masks."""
    if names := _without_masks(path, list_files(path, IMAGE_SUFFIXES)):
        return ImageFiles(path, names, request.limits)
    if not any(path.iterdir()):
        raise InputError(f"{path} is empty: it holds no images. Check the path.")
    if arrays := list_files(path, ARRAY_SUFFIXES):
        raise InputError(f"{path} holds no image files. Did you mean {path / arrays[0]}?")
    raise NoImagesError(f"{path} holds no images in a known layout.")


def _without_masks(root: Path, names: list[str]) -> list[str]:
    """Leave out `<image>_mask.*`, CLEVR's masks, and a folder of masks beside `images`."""
    stems = {name.rpartition(".")[0] for name in names}
    kept, folders = [], set()
    for name in names:
        stem, inside = (
            name.rpartition(".")[0],
            re.match(r"(.*/)?(masks?|labels?|annotations)/", name),
        )
        if inside and (root / (inside[1] or "") / "images").is_dir():
            folders.add(inside[0])
        elif not ("CLEVR_mask_" in name or (stem.endswith("_mask") and stem[:-5] in stems)):
            kept.append(name)
    if folders:
        message = f"{root}: {', '.join(sorted(folders)[:3])} is taken for masks, and is not read."
        warn(message)
    return kept
