"""Readers, data sets and generators."""

from unbraid.shared.data._archives import ARRAY_SUFFIXES, ArrayFile
from unbraid.shared.data._arrays import ArrayImages, as_array
from unbraid.shared.data._augment import FeatureAugment, ImageAugment, TableAugment, VolumeAugment
from unbraid.shared.data._checks import CheckedImages, check_images
from unbraid.shared.data._classic import Labelled, Parts, read_cifar10, read_mnist
from unbraid.shared.data._digits import MovingDigits
from unbraid.shared.data._discs import Discs
from unbraid.shared.data._files import OUTPUT_MARKER, existing, list_files
from unbraid.shared.data._footage import open_footage
from unbraid.shared.data._grids import FactorGrid
from unbraid.shared.data._images import IMAGE_SUFFIXES, read_image, read_labels
from unbraid.shared.data._layouts import open_images
from unbraid.shared.data._motions import Clips, KnownMotions
from unbraid.shared.data._recordings import Footage, Recording
from unbraid.shared.data._scenes import Scene, Scenes
from unbraid.shared.data._sets import ImageFiles, ImageSet, Truth, evenly_spaced
from unbraid.shared.data._tables import TABLE_SUFFIXES, is_id_name, read_table
from unbraid.shared.data._videos import VIDEO_SUFFIXES, Frame, read_video
from unbraid.shared.data._view import View, centre_square
from unbraid.shared.data._volumes import (
    VOLUME_SUFFIXES,
    ArrayVolumes,
    VolumeFiles,
    VolumeView,
    read_volume,
)

__all__ = [
    "ARRAY_SUFFIXES",
    "IMAGE_SUFFIXES",
    "OUTPUT_MARKER",
    "TABLE_SUFFIXES",
    "VIDEO_SUFFIXES",
    "VOLUME_SUFFIXES",
    "ArrayFile",
    "ArrayImages",
    "ArrayVolumes",
    "CheckedImages",
    "Clips",
    "Discs",
    "FactorGrid",
    "FeatureAugment",
    "Footage",
    "Frame",
    "ImageAugment",
    "ImageFiles",
    "ImageSet",
    "KnownMotions",
    "Labelled",
    "MovingDigits",
    "Parts",
    "Recording",
    "Scene",
    "Scenes",
    "TableAugment",
    "Truth",
    "View",
    "VolumeAugment",
    "VolumeFiles",
    "VolumeView",
    "as_array",
    "centre_square",
    "check_images",
    "evenly_spaced",
    "existing",
    "is_id_name",
    "list_files",
    "open_footage",
    "open_images",
    "read_cifar10",
    "read_image",
    "read_labels",
    "read_mnist",
    "read_table",
    "read_video",
    "read_volume",
]
