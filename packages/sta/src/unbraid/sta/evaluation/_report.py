"""The report of a run, after training or evaluation."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from unbraid.shared.data import Clips, evenly_spaced
from unbraid.shared.errors import InputWarning
from unbraid.shared.outputs import Outputs
from unbraid.shared.report import Report, Table, add_run, new_figure
from unbraid.sta.data.clips import ClipSource, Windows
from unbraid.sta.data.frames import shown
from unbraid.sta.evaluation._scores import FieldSummary
from unbraid.sta.layers._vae import Motion
from unbraid.sta.recipes.vae._inference import TrainedSTA
from unbraid.sta.results import Evaluation

_HEIGHT, _MOST_FRAMES, _CLIPS_PER_FIELD, _PREDICTIONS = 96, 9, 2, 3
_RIVALS = {
    "still": "holding still",
    "first_frame": "copying the first frame",
    "shuffled": "shuffled spikes",
}
_TIMELINES, _TIMELINE_CLIPS, _TIMELINE_COLUMNS = 4, 24, 1200


def write_report(
    outputs: Outputs,
    trained: TrainedSTA,
    result: Evaluation,
    source: ClipSource,
    clips: Clips,
    places: Sequence[str],
    motion: Motion,
    fields: FieldSummary,
) -> None:
    """Pictures, then scores, then how the run was trained."""
    config, run, frames = trained.config, trained.run, clips.frames
    errors = {row: scores.get("prediction_error") for row, scores in result.scores.items()}
    rival = min(_RIVALS.keys() & errors.keys(), key=lambda row: errors[row] or 0)
    kind = f"fields with {config.coefficients} coefficients"
    kind = kind if config.recipe != "rival" else f"axes of a {config.rival}"
    report = Report(
        f"STA: {run.path.resolve().name}",
        f"{config.fields} {kind}, after {run.step} steps. "
        f"The prediction error is {errors['model']:.4g}, beside {errors[rival]:.4g} for "
        f"{_RIVALS[rival]}, the best baseline that sees only the first frame.",
    )
    footage = source.footage if isinstance(source, Windows) else None
    report.warnings += [*result.warnings, *(footage.notes if footage else ())]
    motions = {field: f" ({name})" for name, field in result.matched.items()}
    names = [f"field {field}{motions.get(field, '')}" for field in range(config.fields)]
    moments = np.unique(np.linspace(0, source.steps, _MOST_FRAMES).round().astype(int)).tolist()
    header = ["film", *(f"step {moment}" for moment in moments), "change"]

    def row(name: str, film: Tensor) -> tuple[str, list[Any]]:
        change = film[-1] - film[0]
        change = 0.5 + change / (2 * change.abs().max().clamp_min(0.05))
        pictures = [shown(frame, trained.aspect, _HEIGHT) for frame in (*film, change)]
        return name, [pictures[:-1], *(pictures[moment] for moment in moments), pictures[-1]]

    busiest = [_busiest(motion, field, source) for field in range(config.fields)]
    starts = [(found or [0])[0] for found in busiest]
    report.gallery(
        "What each field does",
        header,
        [
            row(
                f"{names[k]}, from {places[i]}",
                trained.traverse(frames[i, 0], k, steps=source.steps),
            )
            for k, i in enumerate(starts)
        ],
        "One frame, moved along one field at its usual speed. The change is the last frame minus "
        "the first, with its contrast stretched.",
    )
    report.gallery(
        "Where each field is most active",
        header,
        [
            row(f"{names[k]}: {places[i]}", frames[i])
            for k, found in enumerate(busiest)
            for i in found
        ],
        "Real clips, at the size that the model sees.",
    )
    report.figure("Timeline", *_timeline(trained, source, clips, motion, names, result.matched))
    chosen = evenly_spaced(len(frames), _PREDICTIONS)
    with torch.no_grad():
        predicted = trained.model(frames[chosen].to(trained.device)).cpu()
    report.gallery(
        "Predictions",
        header,
        [
            pair
            for i, film in zip(chosen, predicted, strict=True)
            for pair in (row("", frames[i]), row(f"{places[i]}: real above, predicted below", film))
        ],
    )
    usual = torch.from_numpy(trained.usual_speeds).float()
    report.table("Fields", _field_table(names, fields._replace(speed=fields.speed / usual)))
    report.table("Scores", result.table())
    add_run(report, run, footage.skipped if footage else ())
    report.publish(outputs, result.scores)


def _busiest(motion: Motion, field: int, source: ClipSource) -> list[int]:
    """The clips in which a field is most on and the others least, and that do not overlap much."""
    activity = (motion.probability * motion.speed.abs().clamp_max(2)).mean(1)
    others = (activity.sum(1) - activity[:, field]) / activity.shape[1]
    on = (motion.probability[..., field] > 0.5).any(1)
    apart = source.steps if isinstance(source, Windows) else 1
    found: list[int] = []
    for index in (activity[:, field] - others).argsort(descending=True).tolist():
        if on[index] and all(abs(index - other) >= apart for other in found):
            found.append(index)
    return found[:_CLIPS_PER_FIELD]


def _timeline(
    trained: TrainedSTA,
    source: ClipSource,
    clips: Clips,
    motion: Motion,
    names: Sequence[str],
    matched: dict[str, int],
) -> tuple[Figure, str]:
    note = "Each field's probability times its speed, from white at 0 to dark at 1.5."
    long = []
    if isinstance(source, Windows):
        scored = {id(span.recording): span.recording for span in source.spans}.values()
        long = [r for r in scored if r.length > 3 * source.steps][:_TIMELINES]
    if not isinstance(source, Windows) or not long:
        panels = [("inferred", (motion.probability * motion.speed.abs())[:_TIMELINE_CLIPS], names)]
        if clips.spikes is not None:
            truth = clips.spikes * (1 if clips.speeds is None else clips.speeds)
            order = sorted(source.motions, key=lambda name: matched.get(name, len(names)))
            columns = [source.motions.index(name) for name in order]
            panels.append(("true", truth[:_TIMELINE_CLIPS, :, columns], order))
        figure, axes = _panels(len(panels), len(names))
        for panel, (title, values, labels) in zip(axes, panels, strict=True):
            _bands(panel, values.flatten(0, 1).numpy(), len(values), labels)
            panel.vlines(range(1, len(values)), -0.5, len(labels) - 0.5, "grey", lw=0.5)
            panel.set(title=title, xlabel="clip")
        return figure, note
    figure, axes = _panels(len(long), len(names))
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # they are about exports
        annotations = trained.annotate(dataclasses.replace(source.footage, recordings=long))
    for panel, recording, found in zip(axes, long, annotations, strict=True):
        _bands(panel, found.probability * abs(found.speed), len(found.seconds) / found.fps, names)
        for span in source.spans:
            if span.recording is recording:
                ends = np.array([span.first, span.first + span.length - 1]) / found.fps
                panel.plot(ends, [-0.5, -0.5], "C1", lw=4, clip_on=False, solid_capstyle="butt")
        panel.set_title(found.video.encode(errors="replace").decode(), parse_math=False)
        panel.set_xlabel("seconds")
    return figure, f"{note} Orange marks what was scored."


def _panels(count: int, fields: int) -> tuple[Figure, list[Any]]:
    figure, axes = new_figure(count, columns=1, height=0.9 + 0.25 * fields)
    figure.set_figwidth(11.4)
    return figure, axes


def _bands(panel: Any, values: Any, length: float, labels: Sequence[str]) -> None:
    parts = np.array_split(values, min(len(values), _TIMELINE_COLUMNS))
    panel.imshow(
        np.stack([part.mean(0) for part in parts], 1),
        "Blues",
        vmin=0,
        vmax=1.5,
        aspect="auto",
        interpolation="nearest",
        extent=(0, length, len(labels) - 0.5, -0.5),
    )
    panel.set_yticks(range(len(labels)), labels, parse_math=False)


def _field_table(names: Sequence[str], fields: FieldSummary) -> Table:
    rows = []
    for name, (on, speed, potential, *sizes) in zip(
        names, torch.stack(fields, 1).tolist(), strict=True
    ):
        cells = [
            f"{speed:.2f}",
            f"{potential:.0%}",
            f"{1 - potential:.0%}",
            *(f"{s:.3f}" for s in sizes),
        ]
        rows.append([name, f"{on:.0%}", *(cells if on else [""] * len(cells))])
    return Table(
        ["", "on", "mean speed", "potential", "rotational", "∇·r", "∇·∇u"],
        rows,
        "The shares are of the two parts' squared lengths, and the divergences are root mean "
        "squares. ∇·r should be the far smaller one. A steady drift fits either part.",
    )
