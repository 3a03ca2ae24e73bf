"""Images in an .npz, .npy or HDF5 file."""

from pathlib import Path

from unbraid.shared.data._archives import ARRAY_SUFFIXES
from unbraid.shared.data.images._arrays import ArrayImages
from unbraid.shared.data.images._sets import ImageSet
from unbraid.shared.data.images.layouts._layout import Layout, Request


class ArraysInFile(Layout):
    description = "an .npz or HDF5 file of images"

    def open(self, path: Path, request: Request) -> ImageSet | None:
        if path.is_file() and path.suffix.lower() in ARRAY_SUFFIXES:
            return ArrayImages.from_file(path, request.background_labels, request.limits)
        return None
