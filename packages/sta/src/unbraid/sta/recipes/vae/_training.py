"""Building and training a sequence VAE."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import nn

from unbraid.shared import processes
from unbraid.shared.config import recipe_of
from unbraid.shared.data import Clips
from unbraid.shared.losses import Losses
from unbraid.shared.processes import Shard
from unbraid.shared.training import BatchShard, RecipeObjective, Run, eval_batches, fit, mean_losses
from unbraid.sta.config import STAConfig
from unbraid.sta.data.clips import ClipSource
from unbraid.sta.data.jitter import jittered
from unbraid.sta.layers import (
    ConvDecoder,
    FrameEncoder,
    HelmholtzFields,
    LayerDecoder,
    MotionEncoder,
    SequenceVAE,
)
from unbraid.sta.losses import SequenceELBO

_ADAPT_CLIPS, _VALIDATION_CLIPS = 96, 64


class Objective(RecipeObjective, SequenceELBO):
    """From a batch to the losses that `train` minimises, for the model of any recipe.

    Args:
        model: From `build_model`.
        config: The settings.
        stage_one_steps: For this many steps, speeds are 1. By default `config.stage_one` of
            `config.steps`.
    """

    def __init__(
        self, model: SequenceVAE, config: STAConfig, *, stage_one_steps: int | None = None
    ) -> None:
        stage_one = config.stage_one_steps if stage_one_steps is None else stage_one_steps
        shared = dataclasses.fields(SequenceELBO)[2:-1]
        SequenceELBO.__init__(self, model, stage_one, *(getattr(config, f.name) for f in shared))
        self.config = config

    def forward(self, clips: Clips, step: int = 0) -> Losses:  # type: ignore[override]
        """Jitter a batch of clips, and score it.

        Args:
            clips: `frames` `(B, T + 1, 3, size, size)`, and true `spikes` for the supervised
                baseline.
            step: The optimiser step.

        Returns:
            The scalar loss, and its named terms.
        """
        frames, config = clips.frames, self.config
        if self.training and config.jitter:
            frames = jittered(frames, self.model.backdrop, config.jitter)
        given = clips.spikes if config.coefficients == "supervised" else None
        return super().forward(frames, step, given)


def build_model(
    config: STAConfig, kind: Callable[..., SequenceVAE] = SequenceVAE, **parts: nn.Module
) -> Any:
    """A model of some `kind`, from the `parts` that are given and the config's others."""
    size, latent, width = config.image_size, config.latent, config.width
    usual = {
        "encoder": partial(FrameEncoder, latent, 2 * width // 3 + 1, size),
        "decoder": partial(ConvDecoder, latent, max(width // 4, 1), size)
        if config.decoder == "conv"
        else partial(LayerDecoder, latent, width, config.layers, size),
        "fields": partial(
            HelmholtzFields, config.fields, latent, config.field_width, config.clip_steps
        ),
        "motion": partial(
            MotionEncoder, size, config.motion_width, config.fields, config.separate_spikes
        ),
    }
    parts |= {name: make() for name, make in usual.items() if name not in parts}
    dense = config.coefficients == "dense"
    return kind(**parts, size=size, slab_scale=config.slab_scale, dense=dense)


def adapt(model: SequenceVAE, config: STAConfig, source: ClipSource) -> None:
    """Take the scale and the background from `source`."""
    model.adapt(source.survey(_ADAPT_CLIPS)[0].frames.to(model.mean.device))


@dataclass(frozen=True)
class _Batches:
    source: ClipSource
    config: STAConfig
    rows: Shard

    def __call__(self, number: int) -> BatchShard:
        seed = [1, self.config.seed, number]
        return BatchShard(self.source.draw(self.rows.total, seed, self.rows.chosen), self.rows)


def fit_clips(
    objective: Any, config: STAConfig, run: Run, used: ClipSource, held_out: ClipSource | None
) -> None:
    """Train the objective's model on `used`, after its recipe has adapted it to those."""
    model, validation = objective.model, list[BatchShard]()
    if held_out is not None:
        clips = held_out.survey(_VALIDATION_CLIPS)[0]
        validation += eval_batches(clips.select, len(clips.frames), _VALIDATION_CLIPS)

    def initialise() -> None:
        device = model.mean.device
        place = "cpu" if device.type == "mps" else device  # Apple's GPU lacks the factorisations
        recipe_of(config).adapt(model.to(place), config, used)
        model.to(device)

    fit(
        objective,
        _Batches(used, config, Shard.of(config.batch_size, processes.rank(), processes.count())),
        config,
        run,
        model=model,
        validate=(lambda: mean_losses(objective, validation)) if validation else None,
        initialise=initialise,
    )
