"""Where a photo's files go within an export."""

from pathlib import Path, PurePosixPath


def inside_path(name: str) -> str:
    """A name that stays in its folder. A COCO file may give absolute ones, or ones that climb."""
    parts = ("__" if part == ".." else part for part in PurePosixPath(name).parts)
    return "/".join(parts).lstrip("/")


def new_file(folder: Path, name: str) -> Path:
    """The path of a file that is about to be written. Its folders are made."""
    path = folder / inside_path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
