"""Training the slots through the frozen diffusion model."""

from dataclasses import dataclass

from unbraid.coda.config import CODAConfig
from unbraid.coda.data import CachedPairs
from unbraid.coda.layers import SlotDiffusion
from unbraid.coda.layers._grouped import GroupedEncoder
from unbraid.coda.losses import ContrastiveAlignment
from unbraid.coda.pretrained.pipeline import Decoder
from unbraid.shared.data import ImageSet, evenly_spaced
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.encoders.components import Prior
from unbraid.shared.training import Run, fit_samples

_PHOTOS_FOR_PRIOR = 32  # enough for the leading components of a backbone's features


class Objective(ContrastiveAlignment):
    """The `ContrastiveAlignment` that `train` minimises.

    Args:
        model: From `build_model`, with its denoiser.
        config: The settings.
    """

    def __init__(self, model: SlotDiffusion, config: CODAConfig) -> None:
        super().__init__(
            model,
            (config.num_slots, config.slot_width),
            weight=config.contrastive_weight,
            warmup=config.contrastive_warmup,
            swap_rate=config.swap_rate,
            drop_rate=config.drop_rate,
            timestep_power=config.timestep_power,
        )


@dataclass(frozen=True)
class TrainingData:
    """What `fit` works on.

    Attributes:
        model: From `build_model`, with its denoiser and the weights of any `--init`.
        cache: Gives the encoder its inputs.
        decoder: The U-Net and the VAE.
        used: The images to train on.
        held_out: Those for the validation curve.
    """

    model: SlotDiffusion
    cache: FeatureCache
    decoder: Decoder
    used: ImageSet
    held_out: ImageSet


def fit(run: Run, config: CODAConfig, data: TrainingData) -> None:
    """Train or resume, and save the model in `run`."""
    flips = (False, True) if config.flip else (False,)
    used = CachedPairs(data.used, flips, config, data.cache, data.decoder)
    held_out = CachedPairs(data.held_out, (False,), config, data.cache, data.decoder)
    encoder = data.model.encoder
    backbone = data.cache.backbone

    def initialise() -> None:
        if isinstance(encoder, GroupedEncoder) and backbone and config.init is None:
            sample = used.batch(evenly_spaced(len(used), _PHOTOS_FOR_PRIOR)).inputs
            prior = Prior.shipped(backbone.fingerprint)
            encoder.use(prior or Prior.fit(sample, sample.shape[1] - 1))

    if config.gradient_checkpointing:
        data.decoder.denoiser.unet.enable_gradient_checkpointing()
    # The negative term needs more memory. A run should fail for that now, and not after days.
    rehearse = config.contrastive_warmup if config.contrastive_weight else None
    objective = Objective(data.model, config)
    fit_samples(objective, config, run, used, held_out, initialise=initialise, rehearse=rehearse)
