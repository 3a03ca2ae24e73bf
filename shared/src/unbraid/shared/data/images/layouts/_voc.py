"""PASCAL VOC, as it is distributed and as CODA's authors keep it."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from torch import Tensor

from unbraid.shared.data.images._image_files import ImageFiles
from unbraid.shared.data.images._sets import GroundTruthMasks, ImageSet
from unbraid.shared.data.images.labels._images import read_labels
from unbraid.shared.data.images.layouts._folder import open_folder
from unbraid.shared.data.images.layouts._layout import Layout, Opener, Request
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits, warn

_OUTLINE = 255  # marks pixels of unknown truth
_PLAIN_TRAIN = 1464  # photos in VOC 2012's own list, without SBD's
_LISTS = ("ImageSets/Segmentation", "ImageSets/SegmentationAug", "sets")
_INSTANCE_FOLDERS = ("SegmentationObject",)
_CLASS_FOLDERS = ("SegmentationClass", "SegmentationClassAug")


class VocImages(ImageFiles):
    """The ids in one list. Some have class masks only."""

    has_truth = True

    def __init__(self, root: Path, listing: Path, limits: Limits = USUAL_LIMITS) -> None:
        lines = (line.split() for line in listing.read_text("utf-8-sig").splitlines())
        names = [f"{Path(words[0]).name.removesuffix('.jpg')}.jpg" for words in lines if words]
        super().__init__(_photos(root), names, limits)
        self.origin = str(listing)

    def truth(self, index: int) -> GroundTruthMasks:
        name = Path(self.names[index]).with_suffix(".png")
        instances = self._mask(_INSTANCE_FOLDERS, name)
        classes = self._mask(_CLASS_FOLDERS, name)
        either = classes if instances is None else instances
        if either is None:
            wanted = self.root.parent / _INSTANCE_FOLDERS[0] / name
            raise InputError(f"{wanted} does not exist, and {self.origin} lists it.")
        return GroundTruthMasks(
            _without_outlines(instances), _without_outlines(classes), ignore=either == _OUTLINE
        )

    def _mask(self, folders: Sequence[str], name: Path) -> Tensor | None:
        for folder in folders:
            path = self.root.parent / folder / name
            if path.exists():
                return read_labels(path, limits=self.limits)
        return None


def _without_outlines(mask: Tensor | None) -> Tensor | None:
    return None if mask is None else mask.masked_fill(mask == _OUTLINE, 0)


class Voc(Layout):
    description = "VOC (JPEGImages and ImageSets, or images and sets)"

    def parts(self, path: Path, request: Request) -> dict[str, Opener]:
        root = voc_root(path)
        if root is None:
            return {}
        lists = (file for place in _LISTS for file in sorted(root.glob(f"{place}/[!.]*.txt")))
        named = {file.stem.replace("train_aug", "trainaug"): file for file in lists}
        return {name: partial(_open, root, file, request) for name, file in named.items()}

    def open(self, path: Path, request: Request) -> ImageSet | None:
        root = voc_root(path) if request.purpose == "all" else None
        return None if root is None else open_folder(_photos(root), request)


def _open(root: Path, listing: Path, request: Request) -> VocImages:
    images = VocImages(root, listing, request.limits)
    if request.purpose == "train" and (listing.stem, len(images)) == ("train", _PLAIN_TRAIN):
        warn(
            f"{listing} lists only {_PLAIN_TRAIN:,} photos. The papers train on the 10,582 of "
            "trainaug: put trainaug.txt beside it."
        )
    return images


def _photos(root: Path) -> Path:
    return root / ("JPEGImages" if (root / "JPEGImages").is_dir() else "images")


def voc_root(path: Path) -> Path | None:
    """The folder of a VOC data set that is at or just below `path`."""
    if (path / "sets").is_dir() and any(path.glob("Segmentation*/")):
        return path
    places = (path, path / "VOC2012", path / "VOCdevkit/VOC2012", *path.glob("VOC20??"))
    places += tuple(path.glob("VOCdevkit/VOC20??"))
    return next((p for p in places if (p / "ImageSets/Segmentation").is_dir()), None)
