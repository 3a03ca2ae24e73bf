"""Image files, without masks."""

from collections.abc import Collection
from pathlib import Path

from unbraid.shared.data._archives import ARRAY_SUFFIXES
from unbraid.shared.data._files import announce_unread, is_dicom, list_files, without_labels
from unbraid.shared.data.images._reading import IMAGE_SUFFIXES
from unbraid.shared.data.images._sets import ImageFiles, ImageSet
from unbraid.shared.data.images.layouts._layout import Layout, Request
from unbraid.shared.errors import InputError


class NoImagesError(InputError):
    """A folder holds files, but no image. The known layouts are listed after this."""


class Folder(Layout):
    description = "a folder of images"

    def open(self, path: Path, request: Request) -> ImageSet | None:
        if path.is_dir():
            return open_folder(path, request)
        is_image = path.suffix.lower() in IMAGE_SUFFIXES or is_dicom(path)
        return ImageFiles(path.parent, [path.name], request.limits) if is_image else None


def open_folder(path: Path, request: Request, expected: Collection[str] = ()) -> ImageFiles:
    """The images at any depth, less their masks. Files with `expected` suffixes go unremarked."""
    if names := without_labels(path, list_files(path, IMAGE_SUFFIXES)):
        announce_unread(path, {*IMAGE_SUFFIXES, *expected})
        return ImageFiles(path, names, request.limits)
    if not any(path.iterdir()):
        raise InputError(f"{path} is empty: it holds no images. Check the path.")
    if arrays := list_files(path, ARRAY_SUFFIXES):
        raise InputError(f"{path} holds no image files. Did you mean {path / arrays[0]}?")
    announce_unread(path, IMAGE_SUFFIXES)
    raise NoImagesError(f"{path} holds no images in a known layout.")
