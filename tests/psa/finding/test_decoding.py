"""From perfect maps, the decoder must give back the objects that they were made from."""

import cv2
import numpy as np
import pytest
import torch
from scipy import ndimage
from sklearn.metrics import adjusted_rand_score
from torch.nn import functional

from unbraid.psa.finding._decoding import decode
from unbraid.psa.finding.net import OFFSETS, Maps, depth_map, make_example, map_losses, stack
from unbraid.psa.finding.net._layers import ConvBlock


def perfect_maps(labels):
    affinity = np.zeros((len(OFFSETS), *labels.shape), np.float32)
    for plane, (down, right) in zip(affinity, OFFSETS, strict=True):
        plane[:] = labels == ndimage.shift(labels, (-down, -right), order=0)
    return (labels > 0).astype(np.float32), depth_map(labels)[0], affinity


def crossing():
    labels = np.zeros((60, 70), np.int32)
    cv2.line(labels, (5, 30), (65, 30), 1, 3)
    cv2.line(labels, (25, 5), (45, 55), 2, 3)
    return labels


def touching():
    labels = np.zeros((40, 50), np.int32)
    for label, centre in enumerate([(12, 15), (26, 15), (20, 27), (49, 39)], 1):
        cv2.circle(labels, centre, 8, label, -1)
    return labels


@pytest.mark.parametrize("labels", [crossing(), touching(), np.zeros((5, 4), np.int32)])
def test_perfect_maps_give_the_true_objects(labels):
    regions = decode(*perfect_maps(labels))
    assert regions.labels.max() == labels.max()
    assert adjusted_rand_score(labels.ravel(), regions.labels.ravel()) > 0.99
    assert (regions.measures.depth_error < 0.05).all()


def test_depth_is_the_distance_to_the_outline_over_the_inradius():
    labels = touching()
    depth, inradius = depth_map(labels)
    distance = ndimage.distance_transform_edt(labels == 3)
    assert inradius[3] == pytest.approx(distance.max(), abs=1)
    assert np.abs(depth - distance / distance.max())[labels == 3].mean() < 0.08
    assert depth[39, 49] == 1  # the picture's edge is no outline


def test_the_affinity_loss_is_lowest_for_the_true_offsets():
    cells = touching()
    labels = cells.repeat(2, 0).repeat(2, 1)
    batch = stack([make_example(np.zeros((*labels.shape, 4), np.float32), labels)])
    logits = Maps(*(20 * torch.from_numpy(each)[None] - 10 for each in perfect_maps(cells)))
    right = map_losses(logits, batch)
    wrong = map_losses(logits._replace(affinity=logits.affinity.roll(1, 1)), batch)
    assert max(right["affinity"], right["foreground"]) < 1e-3 < 0.1 < wrong["affinity"]


def test_folding_batch_norm_changes_nothing():
    block = ConvBlock(3, 5, stride=2)
    x = torch.randn(4, 3, 8, 6)
    block(3 * x + 1)
    torch.nn.init.normal_(block.norm.bias)
    kernel = block.kernel.view(5, 3, 3, 3).permute(0, 3, 1, 2)
    wanted = block.eval().norm(functional.conv2d(x, kernel, stride=2, padding=1)).relu()
    torch.testing.assert_close(block(x), wanted)
