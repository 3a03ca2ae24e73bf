"""Building, fitting and loading the model with a linear start."""

from unbraid.shared.progress import log
from unbraid.shared.training import Run, seeded
from unbraid.sta.config import STAConfig
from unbraid.sta.recipes import vae
from unbraid.sta.recipes._inputs import ClipData, Parts
from unbraid.sta.recipes.linear._codecs import CentredCodec, LinearCodec
from unbraid.sta.recipes.linear._model import LinearVAE, linear_clips


def build_model(config: STAConfig, parts: Parts) -> LinearVAE:
    """A `LinearVAE`, whose codec has still to be fitted."""
    codec = CentredCodec if config.centre else LinearCodec
    networks = {"encoder": codec(config.latent, config.image_size), **parts.networks}
    return LinearVAE(
        **vae.build_networks(config, Parts(networks=networks)),
        signed=config.signed,
        size=config.image_size,
        slab_scale=config.slab_scale,
        dense=config.coefficients == "dense",
    )


def fit(run: Run, config: STAConfig, data: ClipData) -> None:
    """Fit the linear model by least squares, and then train the networks as corrections to it."""
    with seeded(config.seed):
        model = build_model(config, Parts())

    def fit_linear() -> None:
        log.info("Fitting the linear start.")
        frames, spikes = linear_clips(model, config, data.used, config.seed)
        if spikes is not None and config.coefficients == "supervised":
            model.fit_linear(frames, spikes.to(frames.device))
        else:
            model.fit_linear(frames)

    vae.fit_clips(run, config, data, model, vae.Objective.of_run(model, config, run), fit_linear)


def load(run: Run, config: STAConfig, parts: Parts) -> vae.TrainedSTA:
    """Open the trained model on `parts.device`."""
    return vae.load_into(build_model, run, config, parts)
