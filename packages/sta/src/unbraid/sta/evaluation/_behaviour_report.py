"""The report of a run of behaviours."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from unbraid.shared.data import evenly_spaced
from unbraid.shared.outputs import Outputs
from unbraid.shared.report import Report, Table, add_run, label_colours, new_figure
from unbraid.sta.annotations import Annotation, Bout
from unbraid.sta.following import Followed, Track
from unbraid.sta.recipes.behaviour.inference import TrainedBehaviour
from unbraid.sta.results import Evaluation

_EXAMPLES, _FILM_FRAMES, _FILM_SECONDS, _SIDE = 6, 16, 2.0, 160
_TRACKS, _MOMENTS, _TIMELINES, _COLUMNS = 6, 8, 24, 1200


def write_report(
    outputs: Outputs,
    trained: TrainedBehaviour,
    result: Evaluation,
    followed: Followed,
    annotations: Sequence[Annotation],
    structure: Mapping[int, float],
) -> None:
    """Real examples of each behaviour; what was followed; then scores, and the training."""
    run, names, tracks = trained.run, annotations[0].names, followed.tracks
    count, model = len(names), trained.fields
    bouts = [(b, t) for t, found in zip(tracks, annotations, strict=True) for b in found.bouts()]
    seen = {"keypoints": "from keypoints", "none": "in whole frames"}
    report = Report(
        f"STA: {run.path.resolve().name}",
        f"{count} behaviours {seen.get(followed.view, f'with --follow {followed.view}')}, in "
        f"{len(tracks)} track(s) of {followed.origin}.",
    )
    if model.fitted:
        report.summary += (
            f" The model was fitted to {model.fitted:.0f} pairs of frames. As evidence for the "
            f"behaviour, its fields have a weight of {model.dynamics:.2f}."
        )
    report.warnings += [*followed.notes[:20], *result.warnings]
    seconds, rows, lines = sum(len(track) - 1 for track in tracks) / followed.fps, [], []
    for field, name in enumerate(names):
        own = sorted(
            (pair for pair in bouts if pair[0].field == field), key=lambda p: -p[0].duration
        )
        lengths, longer = [bout.duration for bout, _ in own], own[: max(len(own) // 2, _EXAMPLES)]
        chosen = [longer[index] for index in evenly_spaced(len(longer), _EXAMPLES)]
        places = "; ".join(f"{bout.video} at {bout.start:.1f} s" for bout, _ in chosen)
        rows.append((f"{name}: {places or 'never on'}", [_film(*p, followed.fps) for p in chosen]))
        usual = f"{np.median(lengths):.2f}" if own else ""
        lines.append([name, f"{sum(lengths) / seconds:.1%}", str(len(own)), usual])
    note = (
        "Real footage from the longer half of each field's bouts. A followed subject faces right."
    )
    report.gallery("Each behaviour", [""] * _EXAMPLES, rows, note)
    report.table("Usage", Table(["", "share of the time", "bouts", "median seconds"], lines))
    report.figure("Ethogram", _ethogram(tracks, annotations, count), "Each animal's behaviours.")
    figure, (panel,) = new_figure(1, height=2.6)
    panel.plot(list(structure), list(structure.values()), "o-")
    panel.set(xlabel="behaviours", ylabel="structure, in nats")
    note = "Choose --fields where this levels off. Near 0, the footage has no distinct behaviours."
    report.figure("How many behaviours", figure, note)
    add_following(report, followed)
    for title, table in result.tables().items():
        report.table(title, table)
    add_run(report, run, followed.skipped)
    report.publish(outputs, result.scores)


def add_following(report: Report, followed: Followed) -> None:
    """Show some of the crops, and the tracks."""
    tracks = followed.tracks
    shown = [tracks[index] for index in evenly_spaced(len(tracks), _TRACKS)]
    crops = [
        (_name(t), [_large(t.picture(n)) for n in evenly_spaced(len(t), _MOMENTS)]) for t in shown
    ]
    note = "Evenly spaced moments. The subject should be in the middle of each, the same way round."
    report.gallery("What the model was shown", [""] * _MOMENTS, crops, note)
    if followed.view != "none":
        note = (
            "Each animal's path, over the ground as it was estimated. No animal should be in that."
        )
        report.figure("Tracks", _paths(followed), note)


def _name(track: Track) -> str:
    video = track.video.encode(errors="replace").decode()
    return f"{video}, {track.name or f'animal {track.animal}'}"


def _large(picture: Image.Image) -> Image.Image:
    return picture.resize(
        (_SIDE, _SIDE * picture.height // picture.width), Image.Resampling.BICUBIC
    )


def _film(bout: Bout, track: Track, fps: float) -> list[Image.Image]:
    middle, half = (bout.start + bout.end) / 2, min(bout.duration, _FILM_SECONDS) / 2
    frames = np.linspace(middle - half, middle + half, _FILM_FRAMES) * fps
    return [_large(track.picture(int(frame))) for frame in np.unique(frames.round())]


def _ethogram(tracks: Sequence[Track], annotations: Sequence[Annotation], count: int) -> Figure:
    chosen = evenly_spaced(len(tracks), _TIMELINES)
    colours = np.vstack([label_colours(count), np.full(3, 255, np.uint8)])
    figure, (panel,) = new_figure(1, height=1.2 + 0.25 * len(chosen))
    figure.set_figwidth(11.4)
    longest = max(len(tracks[index]) for index in chosen)
    for row, index in enumerate(chosen):
        states, fps = annotations[index].states(), annotations[index].fps
        strip = colours[states[:: -(-longest // _COLUMNS)]][None]
        extent = (0, len(states) / fps, row + 0.4, row - 0.4)
        panel.imshow(strip, aspect="auto", interpolation="nearest", extent=extent)
    for field, name in enumerate(annotations[0].names):
        panel.plot([], [], "s", color=colours[field] / 255, label=name.replace("$", r"\$"))
    panel.set(
        xlim=(0, longest / annotations[0].fps), ylim=(len(chosen) - 0.5, -0.5), xlabel="seconds"
    )
    panel.set_yticks(range(len(chosen)), [_name(tracks[i]) for i in chosen], parse_math=False)
    figure.legend(frameon=False, loc="outside upper right", ncols=min(count, 8))
    return figure


def _paths(followed: Followed) -> Figure:
    names = list(followed.grounds) or list(followed.digests)[:4]
    figure, axes = new_figure(len(names), height=3.8)
    for name, panel in zip(names, axes, strict=True):
        _ground(panel, followed.grounds.get(name))
        for track in (track for track in followed.tracks if track.video == name):
            path = track.place[track.seen][:: -(-len(track) // 20_000)]
            panel.plot(*path.T, lw=0.8, marker="o", markevery=[0] if len(path) else None)
        panel.set_title(name.encode(errors="replace").decode(), parse_math=False)
    return figure


def _ground(panel: Any, ground: tuple[Image.Image, float] | None) -> None:
    if ground is None:
        panel.set_aspect("equal")
        panel.invert_yaxis()
    else:
        picture, scale = ground
        panel.imshow(picture, extent=(0, picture.width * scale, picture.height * scale, 0))
