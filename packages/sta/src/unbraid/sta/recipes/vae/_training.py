"""Training a sequence VAE on clips."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from torch import nn

from unbraid.shared import processes
from unbraid.shared.data import Clips
from unbraid.shared.errors import InputError
from unbraid.shared.losses import Losses
from unbraid.shared.processes import Shard
from unbraid.shared.training import BatchShard, Run, eval_batches, fit, learning_rate, mean_losses
from unbraid.sta.config import STAConfig
from unbraid.sta.data.clips import ClipSource, Windows
from unbraid.sta.data.jitter import jittered
from unbraid.sta.layers import SequenceVAE
from unbraid.sta.losses import SequenceELBO
from unbraid.sta.recipes._inputs import ClipData
from unbraid.sta.recipes.vae._calibration import save_calibration

_ADAPT_CLIPS = 96  # that the scale and the background are taken from
_VALIDATION_CLIPS = 64


class Objective(SequenceELBO):
    """The ELBO with a config's weights, on jittered clips."""

    def __init__(
        self, model: SequenceVAE, config: STAConfig, *, stage_one_steps: int | None = None
    ) -> None:
        super().__init__(
            model,
            stage_one=config.stage_one_steps if stage_one_steps is None else stage_one_steps,
            noise=config.noise,
            first_rate=config.first_rate,
            switch_rate=config.switch_rate,
            first_temperature=config.first_temperature,
            last_temperature=config.last_temperature,
            spike_weight=config.spike_weight,
            slab_weight=config.slab_weight,
            divergence_weight=config.divergence_weight,
            hamilton_jacobi_weight=config.hamilton_jacobi_weight,
            replay_weight=config.replay_weight,
            held_speeds=config.held_speeds,
        )
        self.config = config

    @classmethod
    def of_run(cls, model: SequenceVAE, config: STAConfig, run: Run) -> Self:
        """The objective whose stage one is as long as it was when `run` began."""
        return cls(model, config, stage_one_steps=_stage_one_steps(run))

    def forward(self, clips: Clips, step: int = 0) -> Losses:  # type: ignore[override]
        """Score `frames` `(B, T + 1, 3, size, size)`."""
        frames = clips.frames
        if self.training and self.config.jitter:
            frames = jittered(frames, self.model.backdrop, self.config.jitter)
        given = clips.spikes if self.config.coefficients == "supervised" else None
        return super().forward(frames, step, given)


def _stage_one_steps(run: Run) -> int:
    with run.reading():
        return int(run.record["stage_one_steps"])


def check_supervision(config: STAConfig, source: ClipSource) -> None:
    """Refuse the supervised baseline for clips that lack the true spikes of each field."""
    if config.coefficients == "supervised" and len(source.motions) != config.fields:
        raise InputError(
            "--coefficients supervised needs data with true spikes, and a field per motion; "
            f"this has {len(source.motions)} known motions and --fields {config.fields}."
        )


@dataclass(frozen=True)
class _Batches:
    """This process's share of each numbered batch."""

    source: ClipSource
    seed: int
    rows: Shard

    def __call__(self, number: int) -> BatchShard:
        clips = self.source.draw(self.rows.total, [1, self.seed, number], self.rows.chosen)
        return BatchShard(clips, self.rows)


def fit_clips(
    run: Run,
    config: STAConfig,
    data: ClipData,
    model: SequenceVAE,
    objective: nn.Module,
    start: Callable[[], None] | None = None,
) -> None:
    """Adapt a new model to the data, train it, and calibrate it.

    Args:
        run: Where it is saved.
        config: The settings.
        data: The clips.
        model: What is trained.
        objective: From a batch to the model's losses.
        start: Sets any weights that have a closed form, before the first step.
    """
    validation: list[BatchShard] = []
    if data.held_out is not None:
        clips = data.held_out.survey(_VALIDATION_CLIPS)[0]
        validation += eval_batches(clips.select, len(clips.frames), _VALIDATION_CLIPS)

    def initialise() -> None:
        device = model.mean.device
        if device.type == "mps":  # Apple's GPU lacks the factorisations
            model.cpu()
        model.adapt(data.used.survey(_ADAPT_CLIPS)[0].frames.to(model.mean.device))
        if start is not None:
            start()
        model.to(device)

    def schedule(step: int) -> float:
        if config.stage_two_rate is not None and step >= stage_one:
            return config.stage_two_rate
        return learning_rate(config, step)

    stage_one = _stage_one_steps(run)
    rows = Shard.of(config.batch_size, processes.rank(), processes.count())
    fit(
        objective,
        _Batches(data.used, config.seed, rows),
        config,
        run,
        model=model,
        validate=(lambda: mean_losses(objective, validation)) if validation else None,
        initialise=initialise,
        schedule=schedule,
    )
    if isinstance(data.used, Windows):  # a generator's speeds are 1 by its own definition
        save_calibration(run, model, data.used)
