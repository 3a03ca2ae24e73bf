"""Training a run, from a user's data to its report."""

import os
from functools import partial

from unbraid.shared.errors import reporting_warnings
from unbraid.shared.processes import together
from unbraid.shared.report import Checker
from unbraid.shared.training import Plan, Run, fit_recipe
from unbraid.sta.config import PRESETS, STAConfig
from unbraid.sta.data.clips import Clip, ClipSource
from unbraid.sta.data.splits import write_split
from unbraid.sta.evaluation import evaluate_clips, evaluate_tracks
from unbraid.sta.following import Tracks
from unbraid.sta.preparation import Prepared, prepare
from unbraid.sta.recipes import ClipData, Parts, TrackData, behaviour, motion_recipe
from unbraid.sta.recipes.behaviour import TrainedBehaviour
from unbraid.sta.recipes.vae import TrainedSTA
from unbraid.sta.recipes.vae._training import check_supervision

_plan = partial(Plan, "sta", PRESETS)
check = Checker(_plan, prepare).check


@together()
@reporting_warnings()
def train(
    data: object,
    out: str | os.PathLike[str],
    *,
    preset: str | STAConfig | None = None,
    **settings: object,
) -> TrainedSTA | TrainedBehaviour:
    """Train on `data`, or resume, and write the run folder `out`.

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
    if prepared.tracks is not None:
        return _train_behaviours(plan, prepared, prepared.tracks)
    assert prepared.used is not None
    return _train_motions(plan, prepared, prepared.used)


def _train_motions(plan: Plan[STAConfig], prepared: Prepared, used: ClipSource) -> TrainedSTA:
    config = prepared.config
    check_supervision(config, used)
    stage_one = config.stage_one_steps
    if plan.begun is not None:  # raising --steps must not send a run back to stage one
        with plan.begun.reading():
            stage_one = int(plan.begun.record["stage_one_steps"])
    metadata = prepared.metadata
    metadata["stage_one_steps"] = stage_one
    metadata["preprocessing"] |= {
        "clip_steps": used.steps,
        "frame": "whole",
        "resize": "bicubic",
        "size": [config.image_size] * 2,
    }

    recipe = motion_recipe(config)
    with Run.start(plan.path, "sta", config, metadata, prepared.hashes) as run:
        if prepared.parts:
            write_split(run, prepared.parts)
        fit_recipe(recipe, run, config, ClipData(used, prepared.held_out))
        trained = recipe.load(run, config, Parts(plan.device))
        if run.needs_report():
            trained.evaluation = evaluate_clips(
                trained,
                prepared.held_out or used,
                run.results,
                held_out=prepared.held_out is not None,
                trained_on=used,
            )
    return trained


def _train_behaviours(
    plan: Plan[STAConfig], prepared: Prepared, tracks: Tracks
) -> TrainedBehaviour:
    config = prepared.config
    parts = prepared.parts
    assert parts is not None
    with Run.start(plan.path, "sta", config, prepared.metadata, prepared.hashes) as run:
        write_split(run, parts)
        fit_recipe(behaviour, run, config, TrackData(parts["train"], tracks.fps, prepared.labels))
        trained = behaviour.load(run, config, Parts())
        if not run.needs_report():
            return trained
        held_out = parts["held_out"]
        # A taught run is scored by cross-validation, and suggests bouts of its own recordings.
        if not held_out and prepared.unseen is not None and prepared.labels is None:
            tracks = trained.read(
                prepared.unseen,
                frame_rate=config.frame_rate,
                skip_bad=config.skip_bad,
                max_pixels=config.max_pixels,
                max_cells=config.max_cells,
            )
            held_out = [Clip.whole(track) for track in tracks.tracks]
        trained.evaluation = evaluate_tracks(
            trained,
            tracks,
            held_out or parts["train"],
            run.results,
            held_out=bool(held_out),
            taught_with=prepared.labels,
        )
    return trained
