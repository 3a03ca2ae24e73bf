"""Readers, data sets and generators."""

from unbraid.shared.data._arrays import ArrayImages
from unbraid.shared.data._checks import CheckedImages, check_images
from unbraid.shared.data._files import OUTPUT_MARKER
from unbraid.shared.data._images import read_image, read_labels
from unbraid.shared.data._layouts import open_images
from unbraid.shared.data._scenes import Scene, Scenes
from unbraid.shared.data._sets import ImageFiles, ImageSet, Truth
from unbraid.shared.data._view import View, centre_square

__all__ = [
    "OUTPUT_MARKER",
    "ArrayImages",
    "CheckedImages",
    "ImageFiles",
    "ImageSet",
    "Scene",
    "Scenes",
    "Truth",
    "View",
    "centre_square",
    "check_images",
    "open_images",
    "read_image",
    "read_labels",
]
