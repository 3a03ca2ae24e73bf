"""Scoring a run beside baselines, on clips that it never trained on."""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from unbraid.shared.processes import on_main, together
from unbraid.shared.progress import log
from unbraid.shared.report import write_json
from unbraid.shared.training import Run, load_weights, output_folder, seeded
from unbraid.sta.data.clips import ClipSource, Generated, Span, Windows, open_generator
from unbraid.sta.data.splits import unseen_spans
from unbraid.sta.evaluation._report import write_report
from unbraid.sta.evaluation._scores import (
    FieldSummary,
    Measured,
    baselines,
    measure,
    summarise_fields,
)
from unbraid.sta.inference import TrainedSTA, load
from unbraid.sta.model import SequenceVAE, new_model, start_from_data
from unbraid.sta.results import Evaluation

_CLIPS = 512
_LEAST_ACCURACY_GAIN = 0.01
_RARELY, _NEARLY_ALWAYS, _ALIKE, _CLEAR_GAIN = 0.01, 0.99, 0.9, 0.99


@together()
def evaluate(
    run: TrainedSTA | str | os.PathLike[str],
    data: Any,
    out: str | os.PathLike[str] | Run | None = None,
    **reading: Any,
) -> Evaluation:
    """Score `run` on the part of `data` that it did not train on.

    Args:
        run: A trained model, or its folder.
        data: Whatever `train` takes. With true spikes, those are scored too.
        out: A folder for `metrics.json` and `report.html`.
        **reading: As `TrainedSTA.read` takes.

    Returns:
        The scores beside the baselines, and any warnings.
    """
    trained = run if isinstance(run, TrainedSTA) else load(run)
    config, facts = trained.config, trained.run.record["data"]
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
        spans = whole = [Span(recording, 0, recording.length) for recording in footage.recordings]
        if "videos" in facts:
            spans = unseen_spans(trained.run.path / "split.csv", footage)
        source, unseen = Windows(footage, spans or whole, trained.clip_steps), bool(spans)
    return evaluate_clips(trained, source, out, unseen=unseen)


@on_main
def evaluate_clips(
    trained: TrainedSTA,
    source: ClipSource,
    out: str | os.PathLike[str] | Run | None,
    *,
    unseen: bool,
) -> Evaluation:
    """Score on all of `source`, and write the report."""
    folder = None if out is None else output_folder(out, "eval")
    log.info("Scoring the model and the baselines.")
    model, (clips, places) = trained.model, source.survey(_CLIPS)
    measured = measure(model, source, clips)
    fields = summarise_fields(model, clips.frames, measured.motion)
    untrained = new_model(trained.config).eval()
    untrained.adapt(clips.frames[:: -(-len(places) // 64)])
    scores = {
        "model": measured.scores,
        "initialised": measure(_initialised(trained, source), source, clips).scores,
        "untrained": measure(untrained.to(trained.device), source, clips).scores,
        **baselines(model, clips.frames, measured.motion.moves),
    }
    if fields.on.any():
        scores["model"]["divergence"] = float(fields.divergence.square().nanmean().sqrt())
    if "spike_accuracy" in measured.scores:
        scores["chance"] = {name: 0.5 for name in measured.scores if "spike_accuracy" in name}

    problems = list(_warnings(scores, measured, fields))
    if not unseen:
        problems.insert(0, "Nothing was held out: these scores are on clips that were trained on.")
    for problem in problems:
        log.warning(problem)
    caption = (
        f"{len(places)} {'held-out' if unseen else 'training'} clips of {source.steps + 1} frames. "
        "The prediction error is the root mean square over pixels in 0..1, from a clip's first "
        "frame and its inferred motion. Still leaves the motion out, and shuffled takes another "
        "clip's. The frame columns copy real frames. The log likelihood is in nats per clip."
    )
    result = Evaluation(scores, measured.matched, problems, caption)
    if folder is not None:
        write_json(folder / "metrics.json", scores)
        write_report(folder, trained, result, source, clips, places, measured.motion, fields)
    return result


def _initialised(trained: TrainedSTA, source: ClipSource) -> SequenceVAE:
    """The model before its first gradient step. That of a run of format 1 is fitted on `source`."""
    model = new_model(trained.config).to(trained.device).eval()
    if (kept := trained.run.initial_weights()) is not None:
        load_weights(model, kept, trained.run.path)
    else:
        with seeded(trained.config.seed, device=trained.device), torch.no_grad():
            start_from_data(model, source)
    model.speeds_free.copy_(trained.model.speeds_free)  # the linear start measures speeds too
    return model


def _warnings(
    scores: dict[str, dict[str, float]], measured: Measured, fields: FieldSummary
) -> Iterator[str]:
    error = scores["model"]["prediction_error"]
    meanings = {
        "still": "holding still: the fields have not learned motion that carries over",
        "shuffled": "another clip's spikes: they say little about when each motion occurs",
    }
    for row, meaning in meanings.items():
        if row in scores and not error < _CLEAR_GAIN * scores[row]["prediction_error"]:
            yield f"The prediction is not clearly better than with {meaning}."
    start = scores["initialised"]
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
