"""Fits the prior that `psa find` ships with: `python benchmarks/prior.py PHOTOS FILE`.

It is the mean and the leading principal components of the default backbone's features.
"""

import sys

import torch
from safetensors.torch import save_file

from unbraid import psa
from unbraid.shared.data import Resize, open_images
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.encoders.components import Prior

if __name__ == "__main__":
    config, images = psa.PRESETS["photos-paste-cpu"], open_images(sys.argv[1], "train")
    cache = FeatureCache.of(config.backbone, torch.device("cpu"), config.feature_kinds)
    features = cache.fill(images, [Resize(config.image_size, config.image_size)])
    prior = Prior.fit(features.batch(range(len(features))), cache.backbone.width // 2)
    tensors = {name: tensor.contiguous() for name, tensor in prior._asdict().items()}
    save_file(tensors, sys.argv[2], {"fingerprint": cache.backbone.fingerprint})
