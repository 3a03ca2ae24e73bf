"""What a model sees of an image."""

import numpy as np
import torch
from PIL import Image

from unbraid.shared.data import Resize, Scenes


def test_views():
    image = torch.rand(3, 4, 8)
    assert torch.equal(Resize(4, 4, crop=True, flip=True)(image), image[..., 2:6].flip(-1))
    picture = Image.fromarray(Scenes(1, size=64).scene(0).image)
    wanted = np.array(picture.resize((20, 12), Image.Resampling.BICUBIC)) / 255
    resized = Resize(12, 20)(torch.from_numpy(np.array(picture)).permute(2, 0, 1))
    np.testing.assert_allclose(resized.permute(1, 2, 0), wanted, atol=2 / 255)
