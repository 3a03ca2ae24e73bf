"""Class-agnostic scores of ranked objects: mask AP50, AR and CorLoc, through pycocotools."""

import contextlib
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from unbraid.shared.discovery.objects._instances import Instance
from unbraid.shared.errors import require
from unbraid.shared.report import encode_mask

Entries = list[dict[str, Any]]

HEADINGS = {"ap50": "mask AP50", "f1": "F1", "ar": "AR", "corloc": "CorLoc"}
CAPTION = (
    "The objects without the background, by score, in one class. F1 is at an IoU of 0.5. "
    "AR is the recall of 100 objects, "
    "over IoUs of 0.5 to 0.95. CorLoc is the share of photos whose top box has an IoU of 0.5 with "
    "a true one."
)


def true_entries(objects: Sequence[Tensor], crowd: Tensor | None) -> Entries:
    """One image's true boolean masks, and its region of crowds."""
    crowds = [crowd] if crowd is not None and crowd.any() else []
    return [
        {"segmentation": encode_mask(mask.numpy()), "iscrowd": int(number >= len(objects))}
        for number, mask in enumerate([*objects, *crowds])
    ]


def found_entries(objects: Sequence[Instance], size: Sequence[int]) -> Entries:
    """One image's objects, best first."""
    return [{"segmentation": o.code(*size), "score": o.score, "iscrowd": 0} for o in objects]


def detection_scores(truth: Sequence[Entries], found: Sequence[Entries]) -> dict[str, float]:
    """The scores of each image's `found` objects. Nothing, if no image has a true one."""
    masks, hits = require("pycocotools.mask", "coco"), []
    for true, ours in zip(truth, found, strict=True):
        if boxes := [masks.toBbox(e["segmentation"]) for e in true if not e["iscrowd"]]:
            top = np.array([masks.toBbox(entry["segmentation"]) for entry in ours[:1]])
            hits.append(
                bool(ours) and masks.iou(top, np.array(boxes), [0] * len(boxes)).max() >= 0.5
            )
    if not hits:
        return {}
    with contextlib.redirect_stdout(io.StringIO()):
        scorer = require("pycocotools.cocoeval", "coco").COCOeval(_set(truth), _set(found), "segm")
        scorer.params.areaRng, scorer.params.maxDets = scorer.params.areaRng[:1], [100, 1000]
        scorer.evaluate()
        scorer.accumulate()
    images = [image for image in scorer.evalImgs if image]
    counted = np.concatenate([i["dtMatches"][0][i["dtIgnore"][0] == 0] for i in images]) > 0
    wanted = sum(int((image["gtIgnore"] == 0).sum()) for image in images)
    return {
        "ap50": float(scorer.eval["precision"][0, ..., -1].mean()),
        "f1": float(2 * counted.sum() / (len(counted) + wanted)),
        "ar": float(scorer.eval["recall"][..., 0].mean()),
        "corloc": float(np.mean(hits)),
    }


def _set(images: Sequence[Entries]) -> Any:
    area, coco = (
        require("pycocotools.mask", "coco").area,
        require("pycocotools.coco", "coco").COCO(),
    )
    flat = [(image, entry) for image, entries in enumerate(images) for entry in entries]
    coco.dataset = {
        # A mask in run lengths carries its own size.
        "images": [{"id": image, "height": 0, "width": 0} for image in range(len(images))],
        "categories": [{"id": 1}],
        "annotations": [
            entry
            | {"id": n, "image_id": image, "category_id": 1, "area": area(entry["segmentation"])}
            for n, (image, entry) in enumerate(flat, 1)
        ],
    }
    coco.createIndex()
    return coco
