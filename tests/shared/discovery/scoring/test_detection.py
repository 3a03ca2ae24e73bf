"""Overlaps and detection scores, against whole masks and pycocotools."""

import numpy as np
import pytest
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from unbraid.shared.discovery import Instance, detection_scores, ious, match_objects

SIZE = (90, 70)


def boxes(random, count):
    return [
        Instance(*random.integers(50, size=2).tolist(), np.ones(random.integers(6, 20, 2), bool))
        for _ in range(count)
    ]


def test_overlaps_are_those_of_the_whole_masks():
    random = np.random.default_rng(0)
    first = boxes(random, 300)  # more than one band
    second = [
        each._replace(mask=random.random(each.mask.shape) > 0.3) for each in boxes(random, 20)
    ]
    codes = ([each.code(*SIZE) for each in some] for some in (first, second))
    np.testing.assert_allclose(ious(first, second), rle.iou(*codes, [0] * 20))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("seed", range(3))
def test_scores_are_those_of_pycocotools(seed):
    random = np.random.default_rng(seed)
    crowd = Instance(0, 0, np.ones((25, 70), bool))
    matchings = []
    true_entries = []
    found_entries = []
    for image in range(4):
        truth = boxes(random, 3 * image)
        near = [each._replace(left=each.left + int(random.integers(2))) for each in truth[1:] * 2]
        found = [each._replace(score=random.random()) for each in near + boxes(random, 5)]
        matchings.append(match_objects(found, truth, [crowd]))
        common = {"image_id": image, "category_id": 1, "area": 1}
        for each in (*truth, crowd):
            entry = {"id": len(true_entries) + 1, "iscrowd": int(each is crowd)}
            true_entries.append(common | entry | {"segmentation": each.code(*SIZE)})
        found_entries += [common | {"segmentation": o.code(*SIZE), "score": o.score} for o in found]
    true = COCO()
    images = [{"id": image, "height": SIZE[0], "width": SIZE[1]} for image in range(4)]
    true.dataset = {
        "info": {},
        "images": images,
        "categories": [{"id": 1}],
        "annotations": true_entries,
    }
    true.createIndex()
    oracle = COCOeval(true, true.loadRes(found_entries), "segm")
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    scores = detection_scores(matchings)
    assert [scores["ap50"], scores["ar"]] == pytest.approx(oracle.stats[[1, 8]])


def test_counts_areas_and_panoptic_quality():
    square = np.ones((10, 10), bool)
    truth = [Instance(0, 0, square), Instance(20, 0, square)]
    too_few = match_objects([Instance(0, 0, square[:8])], truth)
    too_many = match_objects([*truth, Instance(40, 0, square)], truth)
    scores = detection_scores([too_few, too_many])
    assert (scores["relative_count_error"], scores["area_ratio"], scores["f1"]) == (0.5, 1, 0.75)
    assert scores["pq"] == pytest.approx(2 * 2.8 / 8)
