"""Training a run, from a user's data to its report."""

import os
from functools import partial
from pathlib import Path
from typing import Any

from unbraid.shared.processes import together
from unbraid.shared.report import Checker
from unbraid.shared.training import Plan, Run, fit_recipe
from unbraid.sta.config import PRESETS, STAConfig
from unbraid.sta.data.clips import (
    Span,
)
from unbraid.sta.data.splits import write_split
from unbraid.sta.evaluation import evaluate_clips, evaluate_tracks
from unbraid.sta.preparation import Prepared, prepare
from unbraid.sta.recipes import ClipData, Parts, TrackData, behaviour, motion_recipe
from unbraid.sta.recipes.behaviour.inference import TrainedBehaviour, follow
from unbraid.sta.recipes.behaviour.training import stretches, takes
from unbraid.sta.recipes.vae._inference import TrainedSTA
from unbraid.sta.recipes.vae._training import check_supervision

_plan = partial(Plan, "sta", PRESETS)
check = Checker(_plan, prepare).check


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
        preset: A name in `PRESETS`, or a whole config. By default it suits the data.
        **settings: Fields of `STAConfig` that replace the preset's.

    Returns:
        The trained model: a `TrainedBehaviour` for the preset `behaviour`.
    """
    plan = _plan(out, preset, settings)
    prepared = prepare(data, plan)
    prepared.summary.announce(plan)
    config, path = prepared.config, plan.path
    used, held_out, metadata = prepared.used, prepared.held_out, prepared.metadata
    if used is None:
        return _train_behaviour(prepared, path)
    check_supervision(config, used)
    stage_one = config.stage_one_steps
    if plan.begun is not None:
        with plan.begun.reading():
            stage_one = int(plan.begun.record["stage_one_steps"])
    metadata |= {"stage_one_steps": stage_one}
    metadata["preprocessing"] |= {
        "clip_steps": used.steps,
        "frame": "whole",
        "resize": "bicubic",
        "size": [config.image_size] * 2,
    }

    with Run.start(path, "sta", config, metadata, prepared.hashes) as run:
        if prepared.parts:
            write_split(run, prepared.parts)
        recipe = motion_recipe(config)
        fit_recipe(recipe, run, config, ClipData(used, held_out))
        trained = recipe.load(run, config, Parts(plan.device))
        if run.needs_report():
            trained.evaluation = evaluate_clips(
                trained, held_out or used, run.results, unseen=held_out is not None, taught=used
            )
    return trained


def _train_behaviour(prepared: Prepared, path: Path) -> TrainedBehaviour:
    config, followed, parts = prepared.config, prepared.followed, prepared.parts
    assert followed is not None
    assert parts is not None
    with Run.start(path, "sta", config, prepared.metadata, prepared.hashes) as run:
        write_split(run, parts)
        fit_recipe(behaviour, run, config, TrackData(followed, parts["train"]))
        trained = TrainedBehaviour(run, config)
        if run.needs_report():
            spans = parts["held_out"]
            if not spans and prepared.unseen is not None:
                reading = (followed.view, followed.fps, followed.points, trained.decoding())
                followed = follow(prepared.unseen, config, *reading)
                spans = [Span(take, 0, take.length) for take in takes(followed)]
            scored = stretches(followed, spans or parts["train"])
            trained.evaluation = evaluate_tracks(
                trained, followed, scored, run.results, unseen=bool(spans)
            )
    return trained
