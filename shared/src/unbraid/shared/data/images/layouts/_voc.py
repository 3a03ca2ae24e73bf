"""PASCAL VOC."""

from functools import partial
from pathlib import Path

from unbraid.shared.data.images._reading import read_labels
from unbraid.shared.data.images._sets import GroundTruthMasks, ImageFiles, ImageSet
from unbraid.shared.data.images.layouts._folder import open_folder
from unbraid.shared.data.images.layouts._layout import Layout, Opener, Request
from unbraid.shared.errors import USUAL_LIMITS, InputError, Limits

_VOC_OUTLINE = 255


class VocImages(ImageFiles):
    """The ids in one of `ImageSets/Segmentation`'s lists. Some have class masks only."""

    has_truth = True

    def __init__(self, root: Path, listing: Path, limits: Limits = USUAL_LIMITS) -> None:
        lines = (line.split() for line in listing.read_text("utf-8-sig").splitlines())
        names = [f"{Path(words[0]).name.removesuffix('.jpg')}.jpg" for words in lines if words]
        super().__init__(root / "JPEGImages", names, limits)
        self.origin = str(listing)

    def truth(self, index: int) -> GroundTruthMasks:
        name = Path(self.names[index]).with_suffix(".png")
        paths = [self.root.parent / f"Segmentation{kind}" / name for kind in ("Object", "Class")]
        masks = [read_labels(p, limits=self.limits) if p.exists() else None for p in paths]
        outlines = [mask == _VOC_OUTLINE for mask in masks if mask is not None]
        if not outlines:
            raise InputError(f"{paths[0]} does not exist, and {self.origin} lists it.")
        instances, classes = (m if m is None else m.where(m != _VOC_OUTLINE, 0) for m in masks)
        return GroundTruthMasks(instances, classes, outlines[0])


class Voc(Layout):
    description = "VOC (JPEGImages and ImageSets)"

    def parts(self, path: Path, request: Request) -> dict[str, Opener]:
        root = _root(path)
        lists = sorted(root.glob("ImageSets/Segmentation/[!.]*.txt")) if root else []
        return {f.stem: partial(VocImages, f.parents[2], f, request.limits) for f in lists}

    def open(self, path: Path, request: Request) -> ImageSet | None:
        root = _root(path) if request.purpose == "all" else None
        return None if root is None else open_folder(root / "JPEGImages", request)


def _root(path: Path) -> Path | None:
    places = (path, path / "VOC2012", path / "VOCdevkit/VOC2012", *path.glob("VOC20??"))
    places += tuple(path.glob("VOCdevkit/VOC20??"))
    return next((p for p in places if (p / "ImageSets/Segmentation").is_dir()), None)
