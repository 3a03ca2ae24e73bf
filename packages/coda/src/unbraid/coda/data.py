"""From images to batches: what the encoder sees of each, and its latent."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from unbraid.coda.config import CODAConfig
from unbraid.coda.losses import Batch
from unbraid.coda.pretrained.pipeline import Decoder, LatentCache
from unbraid.shared.data import BilinearResize, ImageSet, Resize, Unsquashed
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.training import Run


def encoder_view(config: CODAConfig) -> Resize:
    """How a whole photo is resized for the slot encoder."""
    return (BilinearResize if config.authors_features else Resize)(
        config.image_size, config.image_size
    )


def whole_view(config: CODAConfig, cache: FeatureCache) -> Resize:
    """How a trained model sees a whole photo. One that knows only squares gets it unsquashed."""
    if not config.crop:
        return encoder_view(config)
    patch = 2 if cache.backbone is None else cache.backbone.patch_size
    side = config.image_size
    return Unsquashed(side, side, multiple=patch, bilinear=config.authors_features)


def feature_cache(
    config: CODAConfig, device: torch.device, run: Run | None, precision: str = "fp32"
) -> FeatureCache:
    """What gives the encoder its inputs, as it did in any `run`."""
    cache = FeatureCache.of(config.backbone, device, config.feature_kinds)
    if config.authors_features and precision == "bf16":  # it is too coarse to match theirs
        precision = "fp16" if device.type == "cuda" else "fp32"
    cache.match_precision(run.record if run else None, precision)
    if cache.backbone is not None and config.authors_features:
        cache.backbone.resize_positions_as_dinov2()
    return cache


class CachedPairs:
    """The features and the VAE's moments of `images`, computed once for each of `flips`."""

    def __init__(
        self,
        images: ImageSet,
        flips: Sequence[bool],
        config: CODAConfig,
        cache: FeatureCache,
        decoder: Decoder,
    ) -> None:
        seen = [replace(encoder_view(config), crop=config.crop, flip=flip) for flip in flips]
        drawn = [replace(view, height=decoder.size, width=decoder.size) for view in seen]
        self._inputs = cache.fill(images, seen)
        latents = LatentCache(decoder.autoencoder)
        latents.on_disk = cache.on_disk
        self._moments = latents.fill(images, drawn)

    def __len__(self) -> int:
        return len(self._inputs)

    def batch(self, indices: list[int]) -> Batch:
        """Those items."""
        return Batch(self._inputs.batch(indices), self._moments.batch(indices))
