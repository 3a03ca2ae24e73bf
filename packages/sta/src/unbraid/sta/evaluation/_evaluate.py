"""Scoring a run beside baselines, on clips that it never trained on."""

import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from unbraid.shared.data import footage_part
from unbraid.shared.errors import InputError, InputWarning, warn
from unbraid.shared.outputs import Outputs
from unbraid.shared.processes import on_main, together
from unbraid.shared.progress import log
from unbraid.shared.report import Table as Sheet
from unbraid.shared.training import Run, load_weights, output_folder
from unbraid.sta.annotator import Annotator
from unbraid.sta.data.clips import (
    ClipSource,
    Generated,
    Span,
    Windows,
    generator_kind,
    open_generator,
)
from unbraid.sta.data.labels import Table
from unbraid.sta.data.splits import trained_videos, unseen_spans
from unbraid.sta.data.tables import read_subjects
from unbraid.sta.evaluation._behaviour import evaluate_tracks
from unbraid.sta.evaluation._report import write_report
from unbraid.sta.evaluation._rivals import against_tables
from unbraid.sta.evaluation._scores import (
    FieldSummary,
    Measured,
    baselines,
    measure,
    missed_motion,
    restart_agreement,
    summarise_fields,
)
from unbraid.sta.evaluation._truth import Scores
from unbraid.sta.inference import load
from unbraid.sta.layers import SequenceVAE
from unbraid.sta.recipes import new_model
from unbraid.sta.recipes.behaviour.inference import TrainedBehaviour, follow
from unbraid.sta.recipes.behaviour.training import stretches, takes
from unbraid.sta.recipes.linear._model import LinearVAE
from unbraid.sta.recipes.vae._inference import TrainedSTA
from unbraid.sta.results import Evaluation

_CLIPS = 512
_LEAST_ACCURACY_GAIN, _LEAST_AGREEMENT = 0.01, 0.7
_MOST_MISSED = 0.03
_RARELY, _NEARLY_ALWAYS, _ALIKE, _CLEAR_GAIN = 0.01, 0.99, 0.9, 0.99


@together()
def evaluate(
    run: Annotator | str | os.PathLike[str],
    data: Any,
    out: str | os.PathLike[str] | Run | None = None,
    *,
    labels: Table | None = None,
    signals: Table | None = None,
    subjects: Table | None = None,
    split: str | None = None,
    overwrite: bool = False,
    **reading: Any,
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
        overwrite: Replace files that have been changed, or that Unbraid did not write.
        **reading: As `TrainedSTA.read` takes.

    Returns:
        The scores beside the baselines, and any warnings.
    """
    trained = run if isinstance(run, Annotator) else load(run)
    config, facts = trained.config, trained.run.record["data"]
    outputs = None if out is None else output_folder(out, "eval", overwrite)
    if not generator_kind(data):
        data = footage_part(data, "eval", split)
    elif (labels, signals, subjects) != (None, None, None) or config.recipe == "behaviour":
        raise InputError("Generated clips are not recordings: tables and behaviours need those.")
    if isinstance(trained, TrainedBehaviour):
        followed = trained.read(data, **reading)
        spans, unseen = _scored(trained, takes(followed), subjects)
        scored = stretches(followed, spans)
        return evaluate_tracks(
            trained, followed, scored, outputs, unseen=unseen, labels=labels, signals=signals
        )
    assert isinstance(trained, TrainedSTA)
    more = None
    source: ClipSource
    if (
        generator := open_generator(
            data, config.override(max_pixels=reading.get("max_pixels")), test=True
        )
    ) is not None:
        rest = generator
        if generator.fingerprint == facts["fingerprint"]:
            rest = generator.split(config.hold_out)[1]
        unseen = len(rest) > 0
        source = Generated(rest if unseen else generator, config.clip_steps, config.image_size)
    else:
        footage = trained.read(data, **reading)
        spans, unseen = _scored(trained, footage.recordings, subjects)
        source = Windows(footage, spans, trained.clip_steps)
        if labels is not None or signals is not None:
            more = _against_tables(trained, source, data, reading, labels, signals)
    return evaluate_clips(trained, source, outputs, unseen=unseen, more=more)


def _scored(
    trained: Annotator, recordings: Sequence[Any], subjects: Table | None
) -> tuple[list[Span], bool]:
    """The spans that were not trained on, and True; or failing any, everything, and False."""
    whole, path = [Span(r, 0, r.length) for r in recordings], trained.run.path / "split.csv"
    if trained.run.packed:
        warn("A packed run does not know its training footage, so all of this counts as new.")
    if "videos" not in trained.run.record["data"]:
        return whole, True
    spans = unseen_spans(path, recordings)
    if subjects is not None:
        seen = trained_videos(path)
        owners = read_subjects(subjects, dict.fromkeys([*seen, *(r.name for r in recordings)]))
        known = {owners[video] for video in seen}
        if not (spans := [span for span in spans if owners[span.recording.name] not in known]):
            raise InputError(
                "--subjects: every subject here was trained on. Train with --subjects, which holds "
                "some out."
            )
    return spans or whole, bool(spans)


def _against_tables(
    trained: TrainedSTA,
    source: Windows,
    data: Any,
    reading: dict[str, Any],
    labels: Table | None,
    signals: Table | None,
) -> tuple[Scores, str, dict[str, Sheet]]:
    """The networks see whole frames, so their rivals do too. Those are fitted to what is scored."""
    config = trained.config.override(**{k: v for k, v in reading.items() if k != "animals"})
    models = {"model": trained.model, **_initialised(trained)}
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # they have been given
        followed = follow(data, config, "none", trained.fps)
        rows = {
            row: TrainedSTA(trained.run, trained.config, model).annotate(source.footage)
            for row, model in models.items()
        }
    return against_tables(rows, followed.tracks, stretches(followed, source.spans), labels, signals)


@on_main
def evaluate_clips(
    trained: TrainedSTA,
    source: ClipSource,
    outputs: Outputs | None,
    *,
    unseen: bool,
    more: tuple[Scores, str, dict[str, Sheet]] | None = None,
    taught: ClipSource | None = None,
) -> Evaluation:
    """Score on all of `source`, and write the report. A linear start is refitted to `taught`."""
    log.info("Scoring the model and the baselines.")
    model, (clips, places) = trained.model, source.survey(_CLIPS)
    config = trained.config
    measured = measure(model, config, source, clips)
    fields = summarise_fields(model, clips.frames, measured.motion)
    untrained = new_model(trained.config).eval()
    untrained.adapt(clips.frames[:: -(-len(places) // 64)])
    earlier = _initialised(trained) | {"untrained": untrained.to(trained.device)}
    scores = {
        "model": measured.scores,
        **{row: measure(one, config, source, clips).scores for row, one in earlier.items()},
        **baselines(model, clips.frames, measured.motion.moves),
    }
    scores["model"]["missed_motion"] = missed_motion(clips.frames, measured.motion)
    if fields.on.any():
        scores["model"]["divergence"] = float(fields.divergence.square().nanmean().sqrt())
    if "spike_accuracy" in measured.scores:
        scores["chance"] = {name: 0.5 for name in measured.scores if "spike_accuracy" in name}

    if taught and isinstance(model, LinearVAE) and config.coefficients == "sparse":
        scores["model"] |= restart_agreement(model, config, clips.frames, measured.motion, taught)
    for row, found in more[0].items() if more else ():
        scores[row] = found | scores.get(row, {})

    problems = list(_warnings(scores, measured, fields))
    if not unseen:
        problems.insert(0, "Nothing was held out: these scores are on clips that were trained on.")
    for problem in problems:
        log.warning(problem)
    caption = (
        f"{len(places)} {'held-out' if unseen else 'training'} clips of {source.steps + 1} frames. "
        "The prediction error is the root mean square over pixels in 0..1, from a clip's first "
        "frame and its inferred motion. Still leaves the motion out, and shuffled takes another "
        "clip's. The frame columns copy real frames. The log likelihood is in nats per clip. "
        "Missed motion is the share of steps with a steady change and no field on."
    )
    if "restart_agreement" in scores["model"]:
        caption += (
            " The agreement is the correlation of the least stable field's spikes with a refit's."
        )
    caption = f"{more[1]} {caption}" if more else caption
    result = Evaluation(scores, measured.matched, problems, caption, more[2] if more else {})
    if outputs is not None:
        write_report(outputs, trained, result, source, clips, places, measured.motion, fields)
    return result


def _initialised(trained: TrainedSTA) -> dict[str, SequenceVAE]:
    """The model before its first gradient step as a row, if the run keeps that."""
    if (kept := trained.run.initial_weights()) is None:
        return {}
    model = new_model(trained.config).to(trained.device).eval()
    load_weights(model, kept, trained.run.path)
    model.speeds_free.copy_(trained.model.speeds_free)  # the linear start measures speeds too
    return {"initialised": model}


def _warnings(
    scores: dict[str, dict[str, float]], measured: Measured, fields: FieldSummary
) -> Iterator[str]:
    error = scores["model"]["prediction_error"]
    meanings = {
        "still": "holding still: the fields have not learned motion that carries over",
        "first_frame": "a copy of the first frame: the pictures that it draws say little",
        "shuffled": "another clip's spikes: they say little about when each motion occurs",
    }
    for row, meaning in meanings.items():
        if row in scores and not error < _CLEAR_GAIN * scores[row]["prediction_error"]:
            yield f"The prediction is not clearly better than with {meaning}."
    if (agreement := scores["model"].get("restart_agreement", 1)) < _LEAST_AGREEMENT:
        yield (
            f"Fields that are fitted again switch at other times (agreement {agreement:.2f}), so "
            "these are not the footage's own motions, however low the prediction error. Try "
            "other --fields, or the preset shapes or behaviour."
        )
    if (missed := scores["model"]["missed_motion"]) > _MOST_MISSED:
        yield (
            f"In {missed:.0%} of the steps the picture changes steadily and no field is on, so a "
            "faint or slow motion is being missed. Try more --fields, a lower --fps, or the preset "
            "shapes."
        )
    start = scores.get("initialised", scores["untrained"])
    accuracy = scores["model"].get("spike_accuracy", 0) - start.get("spike_accuracy", 0)
    if not error < _CLEAR_GAIN * start["prediction_error"] and accuracy < _LEAST_ACCURACY_GAIN:
        yield (
            "Training adds nothing here. Before its first gradient step, the model's prediction "
            f"error was {start['prediction_error']:.4g}, and it is now {error:.4g}."
        )
    for field, share in enumerate(fields.on.tolist()):
        if share < _RARELY:
            yield f"Field {field} is unused in these clips, which may hold fewer motions."
        elif share > _NEARLY_ALWAYS:
            yield f"Field {field} is always on in these clips, so its spikes say nothing."
    on = measured.motion.probability.flatten(0, 1).numpy() > 0.5
    with np.errstate(invalid="ignore", divide="ignore"):
        alike = np.atleast_2d(np.corrcoef(on.T)) > _ALIKE if len(on) > 1 else np.zeros((1, 1))
    for one, other in np.argwhere(np.triu(alike, 1)):
        yield f"Fields {one} and {other} switch together, so they are probably one motion."
