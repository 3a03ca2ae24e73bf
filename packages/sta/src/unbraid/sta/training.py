"""Training a run, from a user's data to its report."""

import os
from dataclasses import dataclass
from typing import Any

from unbraid.shared import processes
from unbraid.shared.data import KnownMotions, open_footage
from unbraid.shared.errors import InputError
from unbraid.shared.processes import Shard, together
from unbraid.shared.progress import log
from unbraid.shared.training import BatchShard, Plan, Run, eval_batches, fit, mean_losses
from unbraid.sta.config import PRESETS, STAConfig
from unbraid.sta.data.clips import (
    ClipSource,
    Generated,
    Span,
    Windows,
    generator_kind,
    open_generator,
)
from unbraid.sta.data.splits import split_footage, write_split
from unbraid.sta.evaluation import evaluate_clips
from unbraid.sta.inference import TrainedSTA
from unbraid.sta.model import new_model, start_from_data
from unbraid.sta.objective import Objective

__all__ = ["train"]

_VALIDATION_CLIPS = 64
_GENERATED_FPS = 10.0
_GPU_PRESETS = {"digits": "mnist", "grid": "shapes3d", None: "footage-gpu"}


@together()
def train(
    data: Any,
    out: str | os.PathLike[str],
    *,
    preset: str | STAConfig | None = None,
    **settings: Any,
) -> TrainedSTA:
    """Train on `data` without labels, or resume, and write the run folder `out`.

    Args:
        data: A path in a known layout; an array, list or data set of sequences; or a generator
            such as `MovingDigits`.
        out: A new or empty folder, or the run to resume.
        preset: A name in `PRESETS`, or a whole config. By default it suits the data and device.
        **settings: Fields of `STAConfig` that replace the preset's.

    Returns:
        The trained model.
    """
    plan = Plan("sta", PRESETS, out, preset, settings)
    config, path = plan.resolve_config(lambda: _suitable_preset(data, plan.size)), plan.path
    config.check()
    generator = open_generator(data, config, test=False)
    if generator is not None and plan.preset is not None and "fields" not in settings:
        config = config.replace(fields=len(generator.motions))
    before = Run.resumable(path, "sta", config)

    prepared = _footage(data, config) if generator is None else _generated(generator, config)
    used, held_out, metadata = prepared.used, prepared.held_out, prepared.metadata
    if config.coefficients == "supervised" and len(used.motions) != config.fields:
        raise InputError(
            "--coefficients supervised needs data with true spikes, and a field per motion; "
            f"this has {len(used.motions)} known motions and --fields {config.fields}."
        )
    log.info(f"{prepared.summary}; {plan}.")
    stage_one = config.stage_one_steps
    if before is not None:
        with before.reading():
            stage_one = int(before.record["stage_one_steps"])
    metadata |= {"preset": plan.preset, "stage_one_steps": stage_one, "backbones": {}}
    metadata["preprocessing"] |= {
        "clip_steps": used.steps,
        "frame": "whole",
        "resize": "bicubic",
        "size": [config.image_size] * 2,
    }

    model = new_model(config)
    with Run.start(path, "sta", config, inputs=prepared.hashes, metadata=metadata) as run:
        if prepared.parts:
            write_split(path / "split.csv", prepared.parts)
        if run.finished(config):
            run.load_model(model)
        else:
            objective = Objective(model, config, stage_one_steps=stage_one)
            _fit(objective, config, run, used, held_out)
        trained = TrainedSTA(run, config, model.to(plan.device))
        if run.needs_report():
            trained.evaluation = evaluate_clips(
                trained, held_out or used, run, unseen=held_out is not None
            )
    return trained


def _suitable_preset(data: Any, size: str) -> str:
    kind = generator_kind(data)
    return f"{kind or 'footage'}-cpu" if size == "cpu" else _GPU_PRESETS[kind]


@dataclass(frozen=True)
class _Prepared:
    used: ClipSource
    held_out: ClipSource | None
    metadata: dict[str, Any]
    summary: str
    parts: dict[str, list[Span]] | None = None
    hashes: dict[str, str] | None = None


def _generated(generator: KnownMotions, config: STAConfig) -> _Prepared:
    used, held_out = (
        Generated(part, config.clip_steps, config.image_size) if len(part) else None
        for part in generator.split(config.hold_out)
    )
    if used is None:
        raise InputError(f"Nothing of {generator.origin} is left to train on. Lower --hold-out.")
    metadata = {
        "data": {"origin": generator.origin, "fingerprint": generator.fingerprint, "skipped": []},
        "preprocessing": {"fps": config.fps or _GENERATED_FPS, "aspect": 1.0, "timed": False},
    }
    summary = f"Clips of {', '.join(generator.motions)} from {generator.origin}"
    return _Prepared(used, held_out, metadata, summary)


def _footage(data: Any, config: STAConfig) -> _Prepared:
    footage = open_footage(
        data,
        size=config.image_size,
        fps=config.fps,
        frame_rate=config.frame_rate,
        skip_bad=config.skip_bad,
        limits=config.limits(),
    )
    parts, recordings = split_footage(footage, config.hold_out), footage.recordings
    used = Windows(footage, parts["train"], config.clip_steps)
    held_out = Windows(footage, parts["held_out"], used.steps) if parts["held_out"] else None
    frames = sum(recording.length for recording in recordings)
    metadata = {
        "data": {
            "origin": footage.origin,
            "videos": len(recordings),
            "frames": frames,
            "fingerprint": footage.fingerprint,
            "skipped": footage.skipped,
        },
        "preprocessing": {
            "fps": footage.fps,
            "aspect": recordings[0].cached.aspect,
            "timed": footage.timed,
        },
    }
    summary = (
        f"{frames} frames at {footage.fps:g} a second from {footage.origin}, in clips of "
        f"{used.steps + 1}"
    )
    return _Prepared(
        used, held_out, metadata, summary, parts, {r.name: r.digest for r in recordings}
    )


@dataclass(frozen=True)
class _Batches:
    source: ClipSource
    config: STAConfig
    rows: Shard

    def __call__(self, number: int) -> BatchShard:
        seed = [1, self.config.seed, number]
        return BatchShard(self.source.draw(self.rows.total, seed, self.rows.chosen), self.rows)


def _fit(
    objective: Objective, config: STAConfig, run: Run, used: ClipSource, held_out: ClipSource | None
) -> None:
    model = objective.model

    validation: list[BatchShard] = []
    if held_out is not None:
        clips = held_out.survey(_VALIDATION_CLIPS)[0]
        validation += eval_batches(clips.select, len(clips.frames), _VALIDATION_CLIPS)
    fit(
        objective,
        _Batches(used, config, Shard.of(config.batch_size, processes.rank(), processes.count())),
        config,
        run,
        model=model,
        validate=(lambda: mean_losses(objective, validation)) if validation else None,
        initialise=lambda: start_from_data(model, used),
    )
