"""Generated scenes."""

import numpy as np
import torch

from unbraid.shared.data import Scenes


def test_scenes_agree_with_their_masks_and_factors():
    scenes, counts, repeats = Scenes(200, size=64), set(), 0
    for image, mask, factors in map(scenes.scene, range(200)):
        counts.add(len(factors))
        repeats += len(np.unique(factors[:, 4:], axis=0)) < len(factors)
        assert len(np.unique(image[mask == 0], axis=0)) == 1
        for label, (x, y, radius, _, *colour) in enumerate(factors, 1):
            rows, columns = np.nonzero(mask == label)
            assert np.allclose(image[rows, columns] / 255, colour)
            assert np.hypot(columns.mean() / 64 - x, rows.mean() / 64 - y) < radius / 2
    assert counts == {3, 4, 5}
    assert repeats > 100
    assert torch.equal(Scenes(9, size=64)[5], scenes[5])
    assert not torch.equal(Scenes(9, size=64, seed=1)[5], scenes[5])
