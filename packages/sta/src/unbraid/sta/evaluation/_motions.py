"""Scoring a model of motions on clips, beside baselines."""

from collections.abc import Iterator

import numpy as np

from unbraid.shared.outputs import Outputs
from unbraid.shared.processes import on_main
from unbraid.shared.progress import log
from unbraid.shared.training import load_weights
from unbraid.sta.data.clips import ClipSource
from unbraid.sta.evaluation._motion_report import Measurements, write_report
from unbraid.sta.evaluation._scores import (
    LEAST_AGREEMENT,
    baselines,
    measure,
    missed_motion,
    restart_agreement,
    summarise_fields,
)
from unbraid.sta.evaluation._series import Findings, Scores
from unbraid.sta.layers import SequenceVAE
from unbraid.sta.recipes import new_model
from unbraid.sta.recipes.linear._model import LinearVAE
from unbraid.sta.recipes.vae import TrainedSTA
from unbraid.sta.results import Evaluation

_CLIPS = 512
_ADAPT_CLIPS = 64  # of those, which the untrained model takes its scale and background from

_CLEAR_GAIN = 0.99  # an error must be below this share of a baseline's to beat it
_LEAST_ACCURACY_GAIN = 0.01
_MOST_MISSED = 0.03  # of the steps
_RARELY = 0.01  # of the steps, in which an unused field is on
_NEARLY_ALWAYS = 0.99
_ALIKE = 0.9  # the correlation of two fields' spikes above which they are one motion


@on_main
def evaluate_clips(
    trained: TrainedSTA,
    source: ClipSource,
    outputs: Outputs | None,
    *,
    held_out: bool,
    more: Findings | None = None,
    trained_on: ClipSource | None = None,
) -> Evaluation:
    """Score some clips, and write the report.

    Args:
        trained: The model.
        source: Where the clips come from.
        outputs: Where the report goes, if anywhere.
        held_out: Whether they were kept out of training.
        more: Any scores against a user's tables.
        trained_on: The training clips, to which a linear start is fitted again as a check.

    Returns:
        The scores, and what looks wrong.
    """
    log.info("Scoring the model and the baselines.")
    model = trained.model
    config = trained.config
    clips, places = source.survey(_CLIPS)
    measured = measure(model, config, source, clips)
    motion = measured.motion
    fields = summarise_fields(model, clips.frames, motion)
    untrained = new_model(config).eval()
    untrained.adapt(clips.frames[:: -(-len(places) // _ADAPT_CLIPS)])
    earlier = initial_model(trained) | {"untrained": untrained.to(trained.device)}

    own = measured.scores | {"missed_motion": missed_motion(clips.frames, motion)}
    if fields.on.any():
        own["divergence"] = float(fields.divergence.square().nanmean().sqrt())
    if trained_on and isinstance(model, LinearVAE) and config.coefficients == "sparse":
        own |= restart_agreement(model, config, clips.frames, motion, trained_on)
    scores = {"model": own}
    scores |= {row: measure(one, config, source, clips).scores for row, one in earlier.items()}
    scores |= baselines(model, clips.frames, motion.moves)
    if "spike_accuracy" in own:
        scores["chance"] = {name: 0.5 for name in own if "spike_accuracy" in name}

    caption = (
        f"{len(places)} {'held-out' if held_out else 'training'} clips of {source.steps + 1} "
        "frames. The prediction error is the root mean square over pixels in 0..1, from a clip's "
        "first frame and its inferred motion. Still leaves the motion out, and shuffled takes "
        "another clip's. The frame columns copy real frames. The log likelihood is in nats per "
        "clip. Missed motion is the share of steps with a steady change and no field on."
    )
    if "restart_agreement" in own:
        caption += (
            " The agreement is the correlation of the least stable field's spikes with a refit's."
        )
    findings = (more or Findings()).joined(Findings(scores, caption))

    measurements = Measurements(source, clips, places, motion, fields)
    problems = [*_prediction_problems(scores), *_field_problems(measurements)]
    if not held_out:
        problems.insert(0, "Nothing was held out: these scores are on clips that were trained on.")
    for problem in problems:
        log.warning(problem)
    result = Evaluation(
        findings.scores, measured.matched, problems, findings.caption, findings.tables
    )
    if outputs is not None:
        write_report(outputs, trained, result, measurements)
    return result


def initial_model(trained: TrainedSTA) -> dict[str, SequenceVAE]:
    """The model before its first gradient step as a row, if the run keeps that."""
    weights = trained.run.initial_weights()
    if weights is None:
        return {}
    model = new_model(trained.config).to(trained.device).eval()
    load_weights(model, weights, trained.run.path)
    model.speeds_free.copy_(trained.model.speeds_free)  # the linear start measures speeds too
    return {"initialised": model}


def _prediction_problems(scores: Scores) -> Iterator[str]:
    own = scores["model"]
    error = own["prediction_error"]
    meanings = {
        "still": "holding still: the fields have not learned motion that carries over",
        "first_frame": "a copy of the first frame: the pictures that it draws say little",
        "shuffled": "another clip's spikes: they say little about when each motion occurs",
    }
    for row, meaning in meanings.items():
        if row in scores and not error < _CLEAR_GAIN * scores[row]["prediction_error"]:
            yield f"The prediction is not clearly better than with {meaning}."
    if own.get("restart_agreement", 1) < LEAST_AGREEMENT:
        yield (
            "Fields that are fitted again switch at other times (agreement "
            f"{own['restart_agreement']:.2f}), so these are not the footage's own motions, however "
            "low the prediction error. Try other --fields, or the preset shapes or behaviour."
        )
    if own["missed_motion"] > _MOST_MISSED:
        yield (
            f"In {own['missed_motion']:.0%} of the steps the picture changes steadily and no field "
            "is on, so a faint or slow motion is being missed. Try more --fields, a lower --fps, "
            "or the preset shapes."
        )
    start = scores.get("initialised", scores["untrained"])
    accuracy_gain = own.get("spike_accuracy", 0) - start.get("spike_accuracy", 0)
    if not error < _CLEAR_GAIN * start["prediction_error"] and accuracy_gain < _LEAST_ACCURACY_GAIN:
        yield (
            "Training adds nothing here. Before its first gradient step, the model's prediction "
            f"error was {start['prediction_error']:.4g}, and it is now {error:.4g}."
        )


def _field_problems(measurements: Measurements) -> Iterator[str]:
    for field, share in enumerate(measurements.fields.on.tolist()):
        if share < _RARELY:
            yield f"Field {field} is unused in these clips, which may hold fewer motions."
        elif share > _NEARLY_ALWAYS:
            yield f"Field {field} is always on in these clips, so its spikes say nothing."
    on = measurements.motion.probability.flatten(0, 1).numpy() > 0.5
    if len(on) > 1:
        with np.errstate(invalid="ignore", divide="ignore"):
            alike = np.atleast_2d(np.corrcoef(on.T)) > _ALIKE
        for one, other in np.argwhere(np.triu(alike, 1)):
            yield f"Fields {one} and {other} switch together, so they are probably one motion."
