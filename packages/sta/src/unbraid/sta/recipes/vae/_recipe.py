"""Building, fitting and loading the paper's model."""

from collections.abc import Callable
from typing import TypedDict, cast

from torch import nn

from unbraid.shared.training import Run, seeded
from unbraid.sta.config import STAConfig
from unbraid.sta.layers import (
    ConvDecoder,
    FrameEncoder,
    HelmholtzFields,
    LayerDecoder,
    MotionEncoder,
    SequenceVAE,
)
from unbraid.sta.recipes._inputs import ClipData, Parts
from unbraid.sta.recipes.vae._inference import TrainedSTA
from unbraid.sta.recipes.vae._training import Objective, fit_clips


class Networks(TypedDict):
    """The four networks of a `SequenceVAE`."""

    encoder: nn.Module
    decoder: nn.Module
    fields: HelmholtzFields
    motion: MotionEncoder


def build_networks(config: STAConfig, parts: Parts) -> Networks:
    """The networks that `parts` has, and the config's own for the rest."""
    size = config.image_size
    latent = config.latent
    networks = dict(parts.networks)
    if "encoder" not in networks:
        networks["encoder"] = FrameEncoder(latent, 2 * config.width // 3 + 1, size)
    if "decoder" not in networks:
        if config.decoder == "conv":
            networks["decoder"] = ConvDecoder(latent, max(config.width // 4, 1), size)
        else:
            networks["decoder"] = LayerDecoder(latent, config.width, config.layers, size)
    if "fields" not in networks:
        networks["fields"] = HelmholtzFields(
            config.fields, latent, config.field_width, config.clip_steps
        )
    if "motion" not in networks:
        networks["motion"] = MotionEncoder(
            size, config.motion_width, config.fields, config.separate_spikes
        )
    return cast(Networks, networks)


def build_model(config: STAConfig, parts: Parts) -> SequenceVAE:
    """A `SequenceVAE` with random weights."""
    return SequenceVAE(
        **build_networks(config, parts),
        size=config.image_size,
        slab_scale=config.slab_scale,
        dense=config.coefficients == "dense",
    )


def fit(run: Run, config: STAConfig, data: ClipData) -> None:
    """Train or resume."""
    with seeded(config.seed):
        model = build_model(config, Parts())
    fit_clips(run, config, data, model, Objective.of_run(model, config, run))


def load(run: Run, config: STAConfig, parts: Parts) -> TrainedSTA:
    """Open the trained model on `parts.device`."""
    return load_into(build_model, run, config, parts)


def load_into(
    build: Callable[[STAConfig, Parts], SequenceVAE], run: Run, config: STAConfig, parts: Parts
) -> TrainedSTA:
    """Fill the model that `build` makes with a run's weights."""
    with seeded(config.seed):  # so that loading leaves the caller's random numbers alone
        model = build(config, parts)
    run.load_model(model)
    return TrainedSTA(run, config, model.to(parts.device))
