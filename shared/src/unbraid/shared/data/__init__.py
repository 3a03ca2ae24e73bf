"""Readers, data sets and generators."""

from unbraid.shared.data._archives import ARRAY_SUFFIXES, ArrayFile
from unbraid.shared.data._augment import FeatureAugment, ImageAugment, TableAugment, VolumeAugment
from unbraid.shared.data._bad_files import describe_error, raise_or_skip
from unbraid.shared.data._classic import Labelled, Parts, read_cifar10, read_mnist
from unbraid.shared.data._files import (
    OUTPUT_MARKER,
    announce_unread,
    existing,
    list_files,
    without_labels,
)
from unbraid.shared.data.images._arrays import ArrayImages, as_array
from unbraid.shared.data.images._brightness import Brightness, kept_brightness
from unbraid.shared.data.images._checks import CheckedImages, check_images
from unbraid.shared.data.images._reading import IMAGE_SUFFIXES, read_image, read_labels
from unbraid.shared.data.images._resize import BilinearResize, Resize, centre_square
from unbraid.shared.data.images._series import series_folders
from unbraid.shared.data.images._sets import GroundTruthMasks, ImageFiles, ImageSet, evenly_spaced
from unbraid.shared.data.images._volumes import (
    VOLUME_SUFFIXES,
    ArrayVolumes,
    ResizeVolume,
    VolumeFiles,
    read_volume,
)
from unbraid.shared.data.images.layouts._coco import decode_mask
from unbraid.shared.data.images.layouts._label_folder import with_label_folder
from unbraid.shared.data.images.layouts._recognise import open_images
from unbraid.shared.data.synthetic._digits import MovingDigits
from unbraid.shared.data.synthetic._discs import Discs
from unbraid.shared.data.synthetic._grid_files import grid_folder
from unbraid.shared.data.synthetic._grids import FactorGrid
from unbraid.shared.data.synthetic._motions import Clips, KnownMotions
from unbraid.shared.data.synthetic._scenes import Scene, Scenes
from unbraid.shared.data.tables._anndata import read_anndata, write_anndata
from unbraid.shared.data.tables._columns import TABLE_SUFFIXES, read_table
from unbraid.shared.data.tables._keypoints import Keypoints, keypoint_files, read_keypoints
from unbraid.shared.data.tables._marks import is_id_name, is_missing, is_unknown
from unbraid.shared.data.tables._writing import read_rows, table_outputs, write_table
from unbraid.shared.data.video._footage import each_reel, open_footage
from unbraid.shared.data.video._reading import VIDEO_SUFFIXES, Frame, read_video
from unbraid.shared.data.video._recordings import Decoding, Footage, Recording, Reel, Reels
from unbraid.shared.data.video._reels import footage_part, open_reels
from unbraid.shared.data.video._stills import LazyFrame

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
    "BilinearResize",
    "Brightness",
    "CheckedImages",
    "Clips",
    "Decoding",
    "Discs",
    "FactorGrid",
    "FeatureAugment",
    "Footage",
    "Frame",
    "GroundTruthMasks",
    "ImageAugment",
    "ImageFiles",
    "ImageSet",
    "Keypoints",
    "KnownMotions",
    "Labelled",
    "LazyFrame",
    "MovingDigits",
    "Parts",
    "Recording",
    "Reel",
    "Reels",
    "Resize",
    "ResizeVolume",
    "Scene",
    "Scenes",
    "TableAugment",
    "VolumeAugment",
    "VolumeFiles",
    "announce_unread",
    "as_array",
    "centre_square",
    "check_images",
    "decode_mask",
    "describe_error",
    "each_reel",
    "evenly_spaced",
    "existing",
    "footage_part",
    "grid_folder",
    "is_id_name",
    "is_missing",
    "is_unknown",
    "kept_brightness",
    "keypoint_files",
    "list_files",
    "open_footage",
    "open_images",
    "open_reels",
    "raise_or_skip",
    "read_anndata",
    "read_cifar10",
    "read_image",
    "read_keypoints",
    "read_labels",
    "read_mnist",
    "read_rows",
    "read_table",
    "read_video",
    "read_volume",
    "series_folders",
    "table_outputs",
    "with_label_folder",
    "without_labels",
    "write_anndata",
    "write_table",
]
