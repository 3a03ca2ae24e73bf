"""The part of a model that is set from the data, before any gradient step."""

from torch import Tensor

from unbraid.shared.progress import log
from unbraid.sta.data.clips import ClipSource
from unbraid.sta.data.jitter import jittered
from unbraid.sta.model._vae import SequenceVAE

_ADAPT_CLIPS = 96
_LINEAR_PAIRS, _LINEAR_PIXELS = 4800, 1 << 25


def start_from_data(model: SequenceVAE, source: ClipSource) -> None:
    """Take the scale and the background from `source`, and fit any linear start to it."""
    config, device = model.config, model.mean.device
    # Apple's GPU lacks the factorisations.
    place = "cpu" if device.type == "mps" else device
    model.to(place).adapt(source.survey(_ADAPT_CLIPS)[0].frames.to(place))
    if config.linear_start:
        log.info("Fitting the linear start.")
        frames, spikes = linear_clips(model, source, config.seed)
        given = spikes if config.coefficients == "supervised" else None
        known = given is not None and given.shape[-1] == config.fields
        model.fit_linear(frames, given.to(place) if given is not None and known else None)
    model.to(device)


def linear_clips(model: SequenceVAE, source: ClipSource, seed: int) -> tuple[Tensor, Tensor | None]:
    """The jittered clips that a linear start is fitted to, and any true spikes."""
    config = model.config
    count = min(_LINEAR_PAIRS, _LINEAR_PIXELS // config.image_size**2) // source.steps + 1
    frames, spikes, _ = source.draw(count, [2, seed])
    return jittered(frames.to(model.mean.device), model.backdrop, config.jitter), spikes
