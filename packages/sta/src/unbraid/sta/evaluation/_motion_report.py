"""The report of a model of motions, after training or evaluation."""

import dataclasses
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from unbraid.shared.data import Clips, evenly_spaced
from unbraid.shared.errors import InputWarning
from unbraid.shared.outputs import Outputs
from unbraid.shared.report import Report, Table, add_run, new_figure
from unbraid.sta.data.clips import ClipSource, Windows
from unbraid.sta.data.frames import shown
from unbraid.sta.evaluation._scores import FieldSummary
from unbraid.sta.evaluation._sections import PAGE_INCHES, add_unseen_time, plain_text
from unbraid.sta.layers._vae import Motion
from unbraid.sta.recipes.vae import TrainedSTA
from unbraid.sta.results import Evaluation

_HEIGHT = 96  # pixels of a frame on the page
_MOST_FRAMES = 9  # in a row
_CLIPS_PER_FIELD = 2
_PREDICTIONS = 3
_TIMELINES = 4  # videos
_TIMELINE_CLIPS = 24  # where the videos are no longer than clips
_TIMELINE_COLUMNS = 1200
_TIMELINE_NOTE = "Each field's probability times its speed, from white at 0 to dark at 1.5."
_BLIND_BASELINES = {
    "still": "holding still",
    "first_frame": "copying the first frame",
    "shuffled": "shuffled spikes",
}

GalleryRow = tuple[str, list[Image.Image | Sequence[Image.Image]]]


@dataclass(frozen=True)
class Measurements:
    """The clips that were scored, where each is from, and what the model made of them."""

    source: ClipSource
    clips: Clips
    places: Sequence[str]
    motion: Motion
    fields: FieldSummary


def write_report(
    outputs: Outputs, trained: TrainedSTA, result: Evaluation, measured: Measurements
) -> None:
    """Pictures, then scores, then how the run was trained."""
    run = trained.run
    source = measured.source
    report = Report(f"STA: {run.path.resolve().name}", _summary(trained, result))
    report.warnings += result.warnings
    names = list(trained.field_names())
    for motion, field in result.matched.items():
        names[field] += f" ({motion})"

    _add_galleries(report, trained, measured, names)
    if not (isinstance(source, Windows) and _add_video_timelines(report, trained, source, names)):
        report.figure("Timeline", _clip_timeline(measured, names, result.matched), _TIMELINE_NOTE)
    usual = torch.from_numpy(trained.usual_speeds).float()
    fields = measured.fields._replace(speed=measured.fields.speed / usual)
    report.table("Fields", _field_table(names, fields))
    for title, table in result.tables().items():
        report.table(title, table)
    report.methods.append(trained.method_sentence())
    skipped: Sequence[str] = ()
    if isinstance(source, Windows):
        report.warnings += source.footage.notes
        skipped = source.footage.skipped
    add_run(report, run, skipped)
    report.publish(outputs, result.scores)


def _summary(trained: TrainedSTA, result: Evaluation) -> str:
    config = trained.config
    kind = f"fields with {config.coefficients} coefficients"
    if config.recipe == "rival":
        kind = f"axes of a {config.rival}"
    rows = ["model", *(row for row in _BLIND_BASELINES if row in result.scores)]
    errors = {row: result.scores[row]["prediction_error"] for row in rows}
    best = min(rows[1:], key=errors.__getitem__)
    return (
        f"{config.fields} {kind}, after {trained.run.step} steps. "
        f"The prediction error is {errors['model']:.4g}, beside {errors[best]:.4g} for "
        f"{_BLIND_BASELINES[best]}, the best baseline that sees only the first frame."
    )


def _add_galleries(
    report: Report, trained: TrainedSTA, measured: Measurements, names: Sequence[str]
) -> None:
    frames = measured.clips.frames
    places = measured.places
    steps = measured.source.steps
    moments = np.unique(np.linspace(0, steps, _MOST_FRAMES).round().astype(int)).tolist()
    header = ["film", *(f"step {moment}" for moment in moments), "change"]

    def row(title: str, film: Tensor) -> GalleryRow:
        change = film[-1] - film[0]
        change = 0.5 + change / (2 * change.abs().max().clamp_min(0.05))
        pictures = [shown(frame, trained.aspect, _HEIGHT) for frame in film]
        stills = [pictures[moment] for moment in moments]
        return title, [pictures, *stills, shown(change, trained.aspect, _HEIGHT)]

    traversals = []
    examples = []
    for field, name in enumerate(names):
        busiest = _busiest_clips(measured, field)
        start = busiest[0] if busiest else 0
        film = trained.traverse(frames[start, 0], field, steps=steps)
        traversals.append(row(f"{name}, from {places[start]}", film))
        examples += [row(f"{name}: {places[clip]}", frames[clip]) for clip in busiest]
    note = (
        "One frame, moved along one field at its usual speed. The change is the last frame minus "
        "the first, with its contrast stretched."
    )
    report.gallery("What each field does", header, traversals, note)
    note = "Real clips, at the size that the model sees."
    report.gallery("Where each field is most active", header, examples, note)

    chosen = evenly_spaced(len(frames), _PREDICTIONS)
    with torch.no_grad():
        predicted = trained.model(frames[chosen].to(trained.device)).cpu()
    predictions = []
    for clip, film in zip(chosen, predicted, strict=True):
        predictions.append(row("", frames[clip]))
        predictions.append(row(f"{places[clip]}: real above, predicted below", film))
    report.gallery("Predictions", header, predictions)


def _busiest_clips(measured: Measurements, field: int) -> list[int]:
    """The clips in which a field is most on and the others least, and that do not overlap much."""
    motion = measured.motion
    activity = (motion.probability * motion.speed.abs().clamp_max(2)).mean(1)
    others = (activity.sum(1) - activity[:, field]) / activity.shape[1]
    on = (motion.probability[..., field] > 0.5).any(1)
    apart = measured.source.steps if isinstance(measured.source, Windows) else 1
    chosen: list[int] = []
    for clip in (activity[:, field] - others).argsort(descending=True).tolist():
        if on[clip] and all(abs(clip - other) >= apart for other in chosen):
            chosen.append(clip)
            if len(chosen) == _CLIPS_PER_FIELD:
                break
    return chosen


def _clip_timeline(measured: Measurements, names: Sequence[str], matched: dict[str, int]) -> Figure:
    """Some clips end to end, with their true motions under them if those are known."""
    clips = measured.clips
    motions = measured.source.motions
    panels = [("inferred", measured.motion.probability * measured.motion.speed.abs(), names)]
    if clips.spikes is not None:
        truth = clips.spikes if clips.speeds is None else clips.spikes * clips.speeds
        order = sorted(motions, key=lambda name: matched.get(name, len(names)))
        panels.append(("true", truth[..., [motions.index(name) for name in order]], order))
    figure, axes = _timeline_panels(len(panels), len(names))
    for panel, (title, values, labels) in zip(axes, panels, strict=True):
        some = values[:_TIMELINE_CLIPS]
        _draw_bands(panel, some.flatten(0, 1).numpy(), len(some), labels)
        panel.vlines(range(1, len(some)), -0.5, len(labels) - 0.5, "grey", lw=0.5)
        panel.set(title=title, xlabel="clip")
    return figure


def _add_video_timelines(
    report: Report, trained: TrainedSTA, source: Windows, names: Sequence[str]
) -> bool:
    """Show the fields over some whole videos. Returns False if none is much longer than a clip."""
    scored = {id(clip.source): clip.source for clip in source.clips}.values()
    videos = [video for video in scored if len(video) > 3 * source.steps][:_TIMELINES]
    if not videos:
        return False
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # the page lists them
        annotations = trained.annotate(dataclasses.replace(source.footage, videos=videos))
    figure, axes = _timeline_panels(len(videos), len(names))
    for panel, video, annotation in zip(axes, videos, annotations, strict=True):
        values = annotation.probability * np.abs(annotation.speed)
        _draw_bands(panel, values, len(values) / annotation.fps, names)
        for clip in source.clips:
            if clip.source is video:
                ends = np.array([clip.first, clip.first + clip.pairs]) / annotation.fps
                panel.plot(ends, [-0.5, -0.5], "C1", lw=4, clip_on=False, solid_capstyle="butt")
        panel.set(title=plain_text(annotation.video), xlabel="seconds", facecolor="silver")
    note = f"{_TIMELINE_NOTE} Orange marks what was scored, and grey the time without an answer."
    report.figure("Timeline", figure, note)
    add_unseen_time(report, annotations)
    return True


def _timeline_panels(count: int, fields: int) -> tuple[Figure, list[Axes]]:
    figure, axes = new_figure(count, columns=1, height=0.9 + 0.25 * fields)
    figure.set_figwidth(PAGE_INCHES)
    return figure, axes


def _draw_bands(
    panel: Axes, values: NDArray[np.floating], length: float, labels: Sequence[str]
) -> None:
    """A band for each column of `values` `(steps, K)`, from 0 to `length`."""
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
    header = ["", "on", "mean speed", "potential", "rotational", "∇·r", "∇·∇u"]
    rows = []
    for name, values in zip(names, torch.stack(fields, 1).tolist(), strict=True):
        on, speed, potential, divergence, laplacian = values
        row = [name, f"{on:.0%}"]
        if on:
            row += [f"{speed:.2f}", f"{potential:.0%}", f"{1 - potential:.0%}"]
            row += [f"{divergence:.3f}", f"{laplacian:.3f}"]
        rows.append(row + [""] * (len(header) - len(row)))
    caption = (
        "The shares are of the two parts' squared lengths, and the divergences are root mean "
        "squares. ∇·r should be the far smaller one. A steady drift fits either part."
    )
    return Table(header, rows, caption)
