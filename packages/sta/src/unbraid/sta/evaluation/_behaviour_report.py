"""The report of a run of behaviours."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from unbraid.shared.data import evenly_spaced
from unbraid.shared.outputs import Outputs
from unbraid.shared.report import Report, Table, add_run, label_colours, new_figure
from unbraid.sta.annotations import Annotation, Bout
from unbraid.sta.data.labels import Labels
from unbraid.sta.evaluation._sections import PAGE_INCHES, add_unseen_time, animal_title, plain_text
from unbraid.sta.evaluation._teaching import add_label_next
from unbraid.sta.following import Track, Tracks
from unbraid.sta.recipes.behaviour.inference import TrainedBehaviour
from unbraid.sta.results import Evaluation

_EXAMPLES = 6  # films of each behaviour
_FILM_FRAMES = 16
_FILM_SECONDS = 2.0
_PICTURE_WIDTH = 160
_TRACKS_SHOWN = 6
_MOMENTS_SHOWN = 8  # of each of those tracks
_PATHS_SHOWN = 4
_PATH_POINTS = 3000
_ETHOGRAM_ROWS = 24
_ETHOGRAM_COLUMNS = 1200


def write_report(
    outputs: Outputs,
    trained: TrainedBehaviour,
    result: Evaluation,
    tracks: Tracks,
    annotations: Sequence[Annotation],
    structure: Mapping[int, float],
    taught_with: Labels | None,
) -> None:
    """A taught run's accuracy; real examples of each behaviour; what was followed; the training."""
    run = trained.run
    taught = trained.behaviours.trees is not None
    report = Report(f"STA: {run.path.resolve().name}", _summary(trained, result, tracks))
    report.warnings += [*tracks.notes, *result.warnings]
    if taught:
        for title, table in {**result.more, "Scores": result.table()}.items():
            report.table(title, table)
    if taught_with is not None:
        add_label_next(report, outputs, tracks, annotations, taught_with)
    _add_behaviours(report, tracks, annotations)
    report.figure("Ethogram", _ethogram(annotations), "Each animal's behaviours.")
    add_unseen_time(report, annotations)
    if structure:
        figure, (panel,) = new_figure(1, height=2.6)
        panel.plot(list(structure), list(structure.values()), "o-", label="structure")
        panel.set(xlabel="behaviours", ylabel="structure, in nats")
        note = "Choose --fields where this levels off. Near 0, there are no distinct behaviours."
        report.figure("How many behaviours", figure, note)
    add_following(report, tracks)
    if not taught:
        for title, table in result.tables().items():
            report.table(title, table)
    report.methods.append(trained.method_sentence())
    report.methods.append("Time in which a subject was not seen was given no behaviour.")
    add_run(report, run, tracks.skipped)
    report.publish(outputs, result.scores)


def _summary(trained: TrainedBehaviour, result: Evaluation, tracks: Tracks) -> str:
    model = trained.behaviours
    sources = {"keypoints": "from keypoints", "none": "in whole frames"}
    summary = (
        f"{len(set(trained.field_names()))} behaviours "
        f"{sources.get(tracks.view, f'with --follow {tracks.view}')}, "
        f"in {len(tracks.tracks)} track(s) of {tracks.origin}."
    )
    if "forest" in result.scores:
        ours = result.scores["model"]
        forest = result.scores["forest"]
        summary += (
            f" Under cross-validation, {ours['cv_strict_accuracy']:.0%} of the labelled time gets "
            f"its own label, where a random forest has {forest['cv_strict_accuracy']:.0%}."
        )
        if "cv_whole_accuracy" in ours:
            summary += (
                f" With the unlabelled time as other, {ours['cv_whole_accuracy']:.0%} of all the "
                f"time is right, where the forest has {forest['cv_whole_accuracy']:.0%}."
            )
    elif model.trees is None and model.fitted:
        summary += (
            f" The model was fitted to {model.fitted:.0f} pairs of frames. As evidence for the "
            f"behaviour, its fields have a weight of {model.dynamics:.2f}."
        )
    return summary


def _add_behaviours(report: Report, tracks: Tracks, annotations: Sequence[Annotation]) -> None:
    """Films of each behaviour, and a table of its usage."""
    bouts = [
        (bout, track)
        for track, annotation in zip(tracks.tracks, annotations, strict=True)
        for bout in annotation.bouts()
    ]
    bouts.sort(key=lambda pair: -pair[0].duration)
    seen_seconds = sum(annotation.seen.sum() for annotation in annotations) / tracks.fps
    films = []
    usage = []
    for field, name in enumerate(annotations[0].names):
        own = [(bout, track) for bout, track in bouts if bout.field == field]
        longer = own[: max(len(own) // 2, _EXAMPLES)]
        chosen = [longer[index] for index in evenly_spaced(len(longer), _EXAMPLES)]
        places = "; ".join(f"{bout.video} at {bout.start:.1f} s" for bout, _ in chosen)
        title = f"{name}: {places or 'never on'}"
        films.append((title, [_film(bout, track, tracks.fps) for bout, track in chosen]))
        lengths = [bout.duration for bout, _ in own]
        share = f"{sum(lengths) / seen_seconds:.1%}" if seen_seconds else ""
        usage.append([name, share, str(len(own)), f"{np.median(lengths):.2f}" if own else ""])
    note = "Real footage from the longer half of each one's bouts. A followed subject faces right."
    report.gallery("Each behaviour", [""] * _EXAMPLES, films, note)
    report.table("Usage", Table(["", "share of the seen time", "bouts", "median seconds"], usage))


def add_following(report: Report, tracks: Tracks) -> None:
    """Show some of the crops, and the paths."""
    rows = []
    for index in evenly_spaced(len(tracks.tracks), _TRACKS_SHOWN):
        track = tracks.tracks[index]
        seen = np.flatnonzero(track.seen).tolist()
        frames = [seen[number] for number in evenly_spaced(len(seen), _MOMENTS_SHOWN)]
        video = track.video.encode(errors="replace").decode()
        title = f"{video}, {track.name or f'animal {track.animal}'}"
        rows.append((title, [_enlarged(track.picture(frame)) for frame in frames]))
    note = "Evenly spaced moments. The subject should be in the middle of each, the same way round."
    report.gallery("What the model was shown", [""] * _MOMENTS_SHOWN, rows, note)
    if tracks.view != "none":
        note = "Each animal's path, over any estimated background. No animal should show in that."
        report.figure("Tracks", _paths(tracks), note)


def _enlarged(picture: Image.Image) -> Image.Image:
    width = max(picture.width, _PICTURE_WIDTH)
    height = width * picture.height // picture.width
    return picture.resize((width, height), Image.Resampling.BICUBIC)


def _film(bout: Bout, track: Track, fps: float) -> list[Image.Image]:
    middle = (bout.start + bout.end) / 2
    half = min(bout.duration, _FILM_SECONDS) / 2
    frames = np.linspace(middle - half, middle + half, _FILM_FRAMES) * fps
    return [_enlarged(track.picture(int(frame))) for frame in np.unique(frames.round())]


def _ethogram(annotations: Sequence[Annotation]) -> Figure:
    shown = [annotations[index] for index in evenly_spaced(len(annotations), _ETHOGRAM_ROWS)]
    names = annotations[0].names
    colours = label_colours(len(names)) / 255
    longest = max(len(annotation.seconds) for annotation in shown)
    stride = -(-longest // _ETHOGRAM_COLUMNS)
    figure, (panel,) = new_figure(1, height=1.4 + 0.25 * len(shown))
    figure.set_figwidth(PAGE_INCHES)
    for row, annotation in enumerate(shown):
        panel.imshow(
            np.ma.masked_less(annotation.states()[None, ::stride], 0),
            ListedColormap(colours),
            vmin=-0.5,
            vmax=len(names) - 0.5,
            aspect="auto",
            interpolation="nearest",
            extent=(0, len(annotation.seconds) / annotation.fps, row + 0.4, row - 0.4),
            label=animal_title(annotation),
        )
    panel.set(xlim=(0, longest / shown[0].fps), ylim=(len(shown) - 0.5, -0.5), xlabel="seconds")
    panel.set_yticks(range(len(shown)), [plain_text(animal_title(one)) for one in shown])
    keys = [Patch(color=c, label=plain_text(name)) for c, name in zip(colours, names, strict=True)]
    if not all(annotation.seen.all() for annotation in shown):
        keys.append(Patch(facecolor="white", edgecolor="grey", label="no answer"))
    figure.legend(handles=keys, frameon=False, loc="outside upper right", ncols=min(len(keys), 8))
    return figure


def _paths(tracks: Tracks) -> Figure:
    videos = list(tracks.grounds) or list(tracks.digests)[:_PATHS_SHOWN]
    figure, axes = new_figure(len(videos), columns=_PATHS_SHOWN, height=3.8)
    figure.set_figwidth(min(figure.get_figwidth(), PAGE_INCHES))
    for video, panel in zip(videos, axes, strict=True):
        if video in tracks.grounds:
            picture, scale = tracks.grounds[video]
            panel.imshow(picture, extent=(0, picture.width * scale, picture.height * scale, 0))
        else:
            panel.set_aspect("equal")
            panel.invert_yaxis()
        for track in tracks.tracks:
            if track.video == video and track.located.any():
                path = track.place[track.located][:: -(-len(track) // _PATH_POINTS)]
                label = f"animal {track.animal}"
                panel.plot(*path.T, lw=0.8, marker="o", markevery=[0], label=label)
        panel.set_title(plain_text(video))
    return figure
