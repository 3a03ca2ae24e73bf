"""From images to batches: what the encoder sees of each, and its latent."""

from collections.abc import Sequence

from unbraid.coda.config import CODAConfig
from unbraid.coda.losses import Batch
from unbraid.coda.pretrained.pipeline import Decoder, LatentCache
from unbraid.shared.data import ImageSet, Resize
from unbraid.shared.encoders import FeatureCache

__all__ = ["CachedPairs"]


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
        seen, drawn = (
            [Resize(side, side, config.crop, flip) for flip in flips]
            for side in (config.image_size, decoder.size)
        )
        self._inputs = cache.fill(images, seen)
        latents = LatentCache(decoder.autoencoder)
        latents.on_disk = cache.on_disk
        self._moments = latents.fill(images, drawn)

    def __len__(self) -> int:
        return len(self._inputs)

    def batch(self, indices: list[int]) -> Batch:
        """Those items."""
        return Batch(self._inputs.batch(indices), self._moments.batch(indices))
