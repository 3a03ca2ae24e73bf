"""The verb `eval`: scoring a run beside baselines, on data that it never trained on."""

import dataclasses
import os
import warnings
from collections.abc import Sequence
from typing import Unpack

from unbraid.shared.data import KnownMotions, footage_part
from unbraid.shared.errors import InputError, InputWarning, reporting_warnings, warn
from unbraid.shared.outputs import Outputs
from unbraid.shared.processes import together
from unbraid.shared.training import Run, output_folder
from unbraid.sta.annotator import Annotator, ReadingOptions
from unbraid.sta.config import VideoReading
from unbraid.sta.data.clips import (
    Clip,
    Generated,
    Source,
    Windows,
    generator_kind,
    open_generator,
    same_frames,
)
from unbraid.sta.data.splits import trained_videos, unseen_clips
from unbraid.sta.data.tables import Table, read_subjects
from unbraid.sta.evaluation._baselines import Truth, against_truth
from unbraid.sta.evaluation._behaviours import evaluate_tracks
from unbraid.sta.evaluation._motions import evaluate_clips, initial_model
from unbraid.sta.evaluation._series import Findings
from unbraid.sta.following import read_tracks
from unbraid.sta.inference import as_trained
from unbraid.sta.recipes.behaviour import TrainedBehaviour
from unbraid.sta.recipes.vae import TrainedSTA
from unbraid.sta.results import Evaluation


@together()
@reporting_warnings()
def evaluate(
    run: Annotator | str | os.PathLike[str],
    data: object,
    out: str | os.PathLike[str] | Run | None = None,
    *,
    labels: Table | None = None,
    signals: Table | None = None,
    subjects: Table | None = None,
    split: str | None = None,
    **reading: Unpack[ReadingOptions],
) -> Evaluation:
    """Score `run` on the part of `data` that it did not train on.

    Args:
        run: A trained model, or its folder.
        data: Whatever `train` takes. With true spikes, those are scored too.
        out: A folder for `metrics.json` and `report.html`.
        labels: A table of `video`, `start`, `end` and `label`, to score the fields against.
        signals: A table of `video`, `seconds` and any numbers, to correlate them with.
        subjects: A table of `video` and `subject`. No subject that was trained on is scored.
        split: The part of the data to score, or `all`. By default `val/` or `test/`.
        **reading: As `TrainedSTA.read` takes. With `overwrite`, it replaces files that have been
            changed, or that Unbraid did not write.

    Returns:
        The scores beside the baselines, and any warnings.
    """
    trained = as_trained(run)
    options = VideoReading().replace(**reading)
    outputs = None if out is None else output_folder(out, "eval", options.overwrite)
    truth = Truth(labels, signals)
    if not generator_kind(data):
        data = footage_part(data, "eval", split)
    elif truth or subjects is not None or isinstance(trained, TrainedBehaviour):
        raise InputError("Generated clips are not recordings: tables and behaviours need those.")

    if isinstance(trained, TrainedBehaviour):
        tracks = trained.read(data, **reading)
        scored, held_out = _untrained_clips(trained.run, tracks.tracks, subjects)
        return evaluate_tracks(trained, tracks, scored, outputs, held_out=held_out, truth=truth)

    assert isinstance(trained, TrainedSTA)
    config = trained.config.replace(max_pixels=options.max_pixels)
    generator = open_generator(data, config, test=True)
    if generator is not None:
        return _evaluate_generated(trained, generator, outputs)
    footage = trained.read(data, **reading)
    clips, held_out = _untrained_clips(trained.run, footage.videos, subjects)
    windows = Windows(footage, clips, trained.clip_steps)
    more = _motions_against_truth(trained, windows, data, options, truth) if truth else None
    return evaluate_clips(trained, windows, outputs, held_out=held_out, more=more)


def _evaluate_generated(
    trained: TrainedSTA, generator: KnownMotions, outputs: Outputs | None
) -> Evaluation:
    config = trained.config
    untrained = generator
    if generator.fingerprint == trained.run.record["data"]["fingerprint"]:
        untrained = generator.split(config.hold_out)[1]
    held_out = len(untrained) > 0
    source = Generated(untrained if held_out else generator, config.clip_steps, config.image_size)
    return evaluate_clips(trained, source, outputs, held_out=held_out)


def _untrained_clips(
    run: Run, sources: Sequence[Source], subjects: Table | None
) -> tuple[list[Clip[Source]], bool]:
    """The parts that were not trained on, and True; or failing any, everything, and False."""
    whole = [Clip.whole(source) for source in sources]
    if run.packed:
        warn("A packed run does not know its training footage, so all of this counts as new.")
    if "videos" not in run.record["data"]:
        return whole, True
    split = run.path / "split.csv"
    clips = unseen_clips(split, sources)
    if subjects is not None:
        trained_on = trained_videos(split)
        videos = dict.fromkeys([*trained_on, *(clip.video for clip in whole)])
        subject_of = read_subjects(subjects, videos)
        known = {subject_of[video] for video in trained_on}
        clips = [clip for clip in clips if subject_of[clip.video] not in known]
        if not clips:
            raise InputError(
                "--subjects: every subject here was trained on. Train with --subjects, which holds "
                "some out."
            )
    return clips or whole, bool(clips)


def _motions_against_truth(
    trained: TrainedSTA, windows: Windows, data: object, options: VideoReading, truth: Truth
) -> Findings:
    """The networks see whole frames, so their baselines do too."""
    settings = dataclasses.replace(trained.reading_settings(options), view="none")
    rows = {"model": trained.annotate(windows.footage)}
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # they have been given
        tracks = read_tracks(data, settings)
        for row, model in initial_model(trained).items():
            rows[row] = TrainedSTA(trained.run, trained.config, model).annotate(windows.footage)
    return against_truth(rows, tracks, same_frames(windows.clips, tracks), truth, trained.config)
