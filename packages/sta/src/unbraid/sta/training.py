"""Training a run, from a user's data to its report."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from unbraid.shared import processes
from unbraid.shared.config import flag
from unbraid.shared.data import KnownMotions, footage_part, open_footage, open_reels
from unbraid.shared.errors import InputError, warn
from unbraid.shared.processes import Shard, together
from unbraid.shared.progress import log
from unbraid.shared.training import BatchShard, Plan, Run, eval_batches, fit, mean_losses
from unbraid.sta.behaviour.inference import TrainedBehaviour, follow
from unbraid.sta.behaviour.training import fit_behaviour, stretches, takes
from unbraid.sta.calibration import save_usual_speeds
from unbraid.sta.config import BEHAVIOUR_SETTINGS, NETWORK_SETTINGS, PRESETS, STAConfig
from unbraid.sta.data.clips import (
    ClipSource,
    Generated,
    Span,
    Windows,
    generator_kind,
    open_generator,
)
from unbraid.sta.data.splits import split_recordings, write_split
from unbraid.sta.data.tables import read_subjects
from unbraid.sta.evaluation import evaluate_clips, evaluate_tracks
from unbraid.sta.following import Survey, holds_keypoints, survey
from unbraid.sta.inference import TrainedSTA
from unbraid.sta.model import new_model, start_from_data
from unbraid.sta.objective import Objective

__all__ = ["train"]

_VALIDATION_CLIPS = 64
_GENERATED_FPS, _BEHAVIOUR_FPS = 10.0, 30.0
_GPU_PRESETS = {"digits": "mnist", "grid": "shapes3d", None: "footage-gpu"}


@together()
def train(
    data: Any,
    out: str | os.PathLike[str],
    *,
    preset: str | STAConfig | None = None,
    **settings: Any,
) -> TrainedSTA | TrainedBehaviour:
    """Train on `data` without labels, or resume, and write the run folder `out`.

    Args:
        data: A path in a known layout; an array, list or data set of sequences; or a generator
            such as `MovingDigits`.
        out: A new or empty folder, or the run to resume.
        preset: A name in `PRESETS`, or a whole config. By default it suits the data and device.
        **settings: Fields of `STAConfig` that replace the preset's.

    Returns:
        The trained model: a `TrainedBehaviour` for the preset `behaviour`.
    """
    plan = Plan("sta", PRESETS, out, preset, settings)
    data, unseen = _parts(data, plan)
    look = functools.cache(lambda: _survey(data, plan.config))
    config, path = plan.resolve_config(lambda: _suitable_preset(data, plan, look)), plan.path
    config.check()
    if config.exclusive:
        return _train_behaviour(data, unseen, plan, look)
    if holds_keypoints(data):
        raise InputError(f"{data} holds keypoints, which need --preset behaviour.")
    generator = open_generator(data, config, test=False)
    if generator is not None and plan.preset is not None and "fields" not in settings:
        config = config.replace(fields=len(generator.motions))
    before = Run.resumable(path, "sta", config)

    prepared = (
        _footage(data, unseen, config) if generator is None else _generated(generator, config)
    )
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
            if generator is None:  # a generator's speeds are 1 by its own definition
                save_usual_speeds(run, model, used)
        trained = TrainedSTA(run, config, model.to(plan.device))
        if run.needs_report():
            trained.evaluation = evaluate_clips(
                trained, held_out or used, run, unseen=held_out is not None
            )
    return trained


def _parts(data: Any, plan: Plan[STAConfig]) -> tuple[Any, Any]:
    """What to train on, and any part of the data that is meant for validation."""
    begun = (plan.path / "config.json").exists() and Run.open(plan.path, "sta").first_format == 1
    if generator_kind(data) or begun:  # format 1 knew no parts
        return data, None
    used = footage_part(data, "train", plan.config.split)
    if used is data or plan.config.split is not None:
        return used, None
    return used, footage_part(data, "eval", quiet=True)


def _survey(data: Any, config: STAConfig) -> Survey:
    reading: dict[str, Any] = {"fps": config.fps, "frame_rate": config.frame_rate}
    return survey(open_reels(data, **reading, usual_fps=_BEHAVIOUR_FPS, limits=config.limits()))


def _suitable_preset(data: Any, plan: Plan[STAConfig], look: Callable[[], Survey]) -> str:
    kind, asked = generator_kind(data), plan.settings
    usual = f"{kind or 'footage'}-cpu" if plan.size == "cpu" else _GPU_PRESETS[kind]
    named = {
        name for name in asked.keys() & BEHAVIOUR_SETTINGS if asked[name] not in {"none", False}
    }
    if named or holds_keypoints(data):
        return "behaviour"
    # A flag that only the networks have asks for them.
    if kind or asked.keys() & ({"follow", "exclusive"} | NETWORK_SETTINGS - {"batch_size"}):
        return usual
    if look().kind == "animal":
        log.info("A small subject travels over a still ground, so this looks for its behaviours.")
        return "behaviour"
    if look().kind == "shape":
        log.info("A rigid shape travels over a still ground, so its place is encoded apart.")
        return "shapes"
    return usual


def _train_behaviour(
    data: Any, unseen: Any, plan: Plan[STAConfig], look: Callable[[], Survey]
) -> TrainedBehaviour:
    config, path = plan.config, plan.path
    if generator_kind(data):
        raise InputError("--preset behaviour needs recordings, and these clips are generated.")
    if ignored := [flag(name) for name in plan.settings if name in NETWORK_SETTINGS]:
        log.warning(f"The model of behaviours has no networks, so it ignores {', '.join(ignored)}.")
    Run.resumable(path, "sta", config)
    view, fps = "keypoints" if holds_keypoints(data) else config.follow, config.fps
    if view == "auto":
        view = look().view
        view = "above" if view == "none" and config.animals > 1 else view
        log.info(f"This footage suits --follow {view}.")
    if view != "keypoints":
        fps = open_reels(data, fps=fps, frame_rate=config.frame_rate, usual_fps=_BEHAVIOUR_FPS).fps
    followed = follow(data, config, view, fps)
    if view == "keypoints" and not (followed.timed or config.fps):
        warn(
            f"Keypoints have no times, so {followed.fps:g} a second is assumed. Give --frame-rate."
        )
    recordings = takes(followed)
    parts, frames = _split(recordings, unseen, config), sum(take.length for take in recordings)
    log.info(
        f"{frames} frames at {followed.fps:g} a second from {followed.origin}, in "
        f"{len(followed.tracks)} track(s); {plan}."
    )
    facts = {"origin": followed.origin, "videos": len(recordings), "frames": frames}
    steps = {"fps": followed.fps, "timed": followed.timed, "view": view, "points": followed.points}
    metadata = {
        "preset": plan.preset,
        "backbones": {},
        "data": facts | {"fingerprint": followed.fingerprint, "skipped": followed.skipped},
        "preprocessing": steps | {"aspect": 1.0, "clip_steps": max(round(followed.fps), 2)},
    }
    with Run.start(path, "sta", config, inputs=followed.digests, metadata=metadata) as run:
        write_split(path / "split.csv", parts)
        if not run.finished(config):
            fit_behaviour(run, config, followed, stretches(followed, parts["train"]))
        trained = TrainedBehaviour(run, config)
        if run.needs_report():
            spans = parts["held_out"]
            if not spans and unseen is not None:
                followed = follow(unseen, config, view, followed.fps, followed.points)
                spans = [Span(take, 0, take.length) for take in takes(followed)]
            scored = stretches(followed, spans or parts["train"])
            trained.evaluation = evaluate_tracks(trained, followed, scored, run, unseen=bool(spans))
    return trained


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


def _split(recordings: Sequence[Any], unseen: Any, config: STAConfig) -> dict[str, list[Span]]:
    """Data that has a part for validation is trained on whole, unless subjects are held out."""
    if config.subjects is None:
        return split_recordings(recordings, config.hold_out * (unseen is None))
    subjects = read_subjects(config.subjects, (recording.name for recording in recordings))
    return split_recordings(recordings, config.hold_out, subjects)


def _footage(data: Any, unseen: Any, config: STAConfig) -> _Prepared:
    read = functools.partial(
        open_footage,
        size=config.image_size,
        frame_rate=config.frame_rate,
        skip_bad=config.skip_bad,
        limits=config.limits(),
    )
    footage = read(data, fps=config.fps)
    parts, recordings = _split(footage.recordings, unseen, config), footage.recordings
    used = Windows(footage, parts["train"], config.clip_steps)
    held_out = Windows(footage, parts["held_out"], used.steps) if parts["held_out"] else None
    if held_out is None and unseen is not None:
        other = read(unseen, fps=footage.fps)
        held_out = Windows(other, [Span(r, 0, r.length) for r in other.recordings], used.steps)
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
