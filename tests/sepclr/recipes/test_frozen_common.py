"""A common code from a frozen backbone."""

import numpy as np
import pytest
import torch

from unbraid import sepclr
from unbraid.shared import InputError


def test_a_frozen_common_code_loses_what_the_salient_one_tells(tiny_dinov2, tmp_path):
    images, labels = 0.5 * torch.rand(80, 3, 8, 8), torch.arange(80) % 2
    images[1::2, 0] += 0.4
    settings = {"backbone": tiny_dinov2, "backbone_size": 56, "common_dim": 8, "image_size": 8}
    sepclr.train(
        (images, labels), tmp_path, frozen_common=True, method="pca", hold_out=0, **settings
    )
    model = sepclr.load(tmp_path)
    inputs = model.inputs(model.read((images, labels)))
    after, before = (m.encode(inputs).common for m in (model, model.initialised()))
    gaps = [np.linalg.norm(code[::2].mean(0) - code[1::2].mean(0)) for code in (after, before)]
    assert gaps[0] < 0.01 * gaps[1]


def test_a_frozen_backbone_can_see_images_without_their_mark(tiny_dinov2, tmp_path):
    clean, labels = (0.2 + 0.3 * torch.rand(80, 3, 1, 1)).repeat(1, 1, 8, 8), torch.arange(80) % 2
    images = clean.clone()
    images[1::2, :, 2:5, 2:5] += 0.4
    small = {"image_size": 8, "widths": (8, 8), "strides": (2, 2), "batch_size": 16, "steps": 20}
    small |= {"backbone": tiny_dinov2, "backbone_size": 56, "common_dim": 8, "score": False}
    sepclr.train((images, labels), tmp_path / "run", frozen_common=True, removal_steps=120, **small)
    packed = sepclr.pack(tmp_path / "run", tmp_path / "packed")
    model = sepclr.load(packed, backbone=tiny_dinov2)
    marked, unmarked = (model.inputs(model.read((x, labels))) for x in (images, clean))
    wanted = model.frozen.features(unmarked, erased=False)
    left, whole = (
        abs(model.frozen.features(marked, e) - wanted)[1::2].mean() for e in (True, False)
    )
    assert left < 0.5 * whole
    with pytest.raises(InputError, match="--removal-steps needs --frozen-common"):
        sepclr.train((images, labels), tmp_path / "other", removal_steps=1)
