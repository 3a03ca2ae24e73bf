import json

import cv2
import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from unbraid.shared.discovery import Instance

COLOURS = {"berry": (200, 50, 60), "pea": (70, 190, 60)}


class Discs:
    """Six photos of nine discs of two kinds on a grainy ground, and a COCO file of two."""

    classes = tuple(COLOURS)

    def __init__(self, folder):
        self.folder = folder
        self.photos = folder / "photos"
        self.coco = folder / "labels/two.json"
        self.photos.mkdir()
        self.coco.parent.mkdir()
        images = []
        annotations = []
        for number in range(6):
            photo, objects = self.scatter(number)
            Image.fromarray(photo).save(self.photos / f"{number}.png")
            if number >= 2:
                continue
            images.append({"id": number, "file_name": f"{number}.png", "height": 126, "width": 126})
            for kind, mask in objects:
                annotation = {"id": len(annotations), "image_id": number, "category_id": kind + 1}
                code = Instance.of(mask).code(126, 126)
                annotations.append(annotation | {"segmentation": code, "iscrowd": 0})
        kinds = [{"id": n, "name": name} for n, name in enumerate(COLOURS, 1)]
        coco = {"images": images, "annotations": annotations, "categories": kinds}
        self.coco.write_text(json.dumps(coco))

    @staticmethod
    def scatter(seed):
        """A photo, and the kind and mask of each disc."""
        random = np.random.default_rng(seed)
        photo = random.normal(40, 3, (126, 126, 3)).astype(np.uint8)
        objects = []
        for place in np.ndindex(3, 3):
            centre = 21 + 42 * np.array(place) + random.integers(-7, 8, 2)
            radius = int(random.integers(8, 12))
            mask = cv2.circle(np.zeros((126, 126)), centre.tolist(), radius, 1, -1) > 0
            kind = int(random.integers(2))
            objects.append((kind, mask))
            photo[mask] = [*COLOURS.values()][kind]
        return photo, objects

    def matched(self, out, number):
        """Each disc's kind with the exported object at an IoU over 0.7; and how many are listed."""
        coco = COCO(out / "objects/coco.json")
        listed = coco.loadAnns(coco.getAnnIds(number + 1))
        pairs = []
        for kind, true in self.scatter(number)[1]:
            for annotation in listed:
                mask = coco.annToMask(annotation) > 0
                if (mask & true).sum() > 0.7 * (mask | true).sum():
                    pairs.append((kind, annotation))
        return pairs, len(listed)


@pytest.fixture(scope="session")
def discs(tmp_path_factory):
    return Discs(tmp_path_factory.mktemp("discs"))


@pytest.fixture
def no_backbone(monkeypatch):
    """Fail if a backbone is fetched."""
    monkeypatch.setattr(
        "unbraid.shared.encoders.FeatureCache.of", lambda *_: pytest.fail("it fetched a backbone")
    )
