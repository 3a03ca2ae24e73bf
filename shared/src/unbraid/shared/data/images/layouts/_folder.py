"""Image files, without masks."""

from collections.abc import Collection, Sequence
from pathlib import Path

from unbraid.shared.data._archives import ARRAY_SUFFIXES
from unbraid.shared.data._files import OUTPUT_MARKER, announce_unread, is_dicom, list_files
from unbraid.shared.data._label_names import without_labels
from unbraid.shared.data.images._image_files import ImageFiles, image_names
from unbraid.shared.data.images._reading import IMAGE_SUFFIXES
from unbraid.shared.data.images._sets import ImageSet
from unbraid.shared.data.images.labels._outline_files import OUTLINE_SUFFIXES, is_outline_file
from unbraid.shared.data.images.layouts._layout import Layout, Request
from unbraid.shared.errors import InputError, note

_LABELLING_FILES = ("data.yaml", "classes.txt", "_seg.npy", "_cp_outlines.txt")


class NoImagesError(InputError):
    """A folder holds files, but no image. The known layouts are listed after this."""


class Folder(Layout):
    description = "a folder of images"

    def open(self, path: Path, request: Request) -> ImageSet | None:
        if path.is_dir():
            return open_folder(path, request)
        if path.suffix.lower() in IMAGE_SUFFIXES or is_dicom(path):
            return _image_files(path.parent, [path.name], request)
        return None


def open_folder(
    path: Path, request: Request, expected: Collection[str] = (), left_out: str | None = None
) -> ImageFiles:
    """The images at any depth, less their masks.

    Args:
        path: The folder.
        request: How they are read.
        expected: Other files with these suffixes go unremarked.
        left_out: Files whose paths start with this are not read.

    Returns:
        The images.
    """
    if (path / OUTPUT_MARKER).exists() and (path / "objects" / "coco.json").exists():
        raise InputError(
            f"{path} holds the overlays, crops and labels that Unbraid wrote. Give the folder of "
            "the photos themselves."
        )
    files = list_files(path, IMAGE_SUFFIXES)
    if left_out is not None:
        files = [name for name in files if not name.startswith(left_out)]
    if files := without_labels(path, files):
        announce_unread(path, {*IMAGE_SUFFIXES, *expected, *_outline_endings(path)})
        return _image_files(path, files, request)
    if not any(path.iterdir()):
        raise InputError(f"{path} is empty: it holds no images. Check the path.")
    if arrays := list_files(path, ARRAY_SUFFIXES):
        raise InputError(f"{path} holds no image files. Did you mean {path / arrays[0]}?")
    announce_unread(path, IMAGE_SUFFIXES)
    raise NoImagesError(f"{path} holds no images in a known layout.")


def _image_files(root: Path, files: Sequence[str], request: Request) -> ImageFiles:
    names = image_names(root, files, request.reading, request.limits)
    return ImageFiles(root, names, request.limits)


def _outline_endings(path: Path) -> list[str]:
    """The endings of those other files in a folder that a labelling tool has left there."""
    endings = list(_LABELLING_FILES)
    files = [
        name for name in list_files(path, OUTLINE_SUFFIXES) if not name.endswith(_LABELLING_FILES)
    ]
    for suffix in sorted(OUTLINE_SUFFIXES):
        own = [name for name in files if name.lower().endswith(suffix)]
        outlines = [name for name in own if is_outline_file(path / name)]
        if 2 * len(outlines) > len(own):
            note(f"{path}: {len(outlines)} file(s) such as {outlines[0]} hold labels.")
            endings.append(suffix)
    return endings
