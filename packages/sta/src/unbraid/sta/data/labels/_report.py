"""Drawing labels on the tracks that they belong to, so that a wrong reading shows."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from unbraid.shared.data import evenly_spaced
from unbraid.shared.report import Report, label_colours, new_figure
from unbraid.sta.data.labels._labels import Labels
from unbraid.sta.following import Track, Tracks

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Labelled = Sequence[tuple[Track, NDArray[np.intp]]]
"""Tracks, each with the label of each of its pairs of frames."""

_EXAMPLES = 6
_TIMELINES = 12
_COLUMNS = 1000  # moments across the figure
_FILM_FRAMES = 10
_FILM_SECONDS = 2.0
_POSES = 4096  # read at a time
_WHITE = (255, 255, 255)


def add_labels(report: Report, labels: Labels, tracks: Tracks) -> None:
    """Show examples of each label, and the labels over each animal's movement."""
    everyone = ((track, labels.of_track(track, tracks.fps)) for track in tracks.tracks)
    labelled = [(track, codes) for track, codes in everyone if (codes >= 0).any()]
    if not labelled:
        return
    rows = [(name, _films(labelled, code, tracks.fps)) for code, name in enumerate(labels.names)]
    note = "Evenly spaced bouts of each label, as they were read. Each should show its behaviour."
    report.gallery("The labels", [""] * _EXAMPLES, rows, note)
    shown = [labelled[index] for index in evenly_spaced(len(labelled), _TIMELINES)]
    note = (
        "The line shows how much the animal moves, and should change where the colours do. White "
        "time has no label, and the line breaks where the animal was not seen."
    )
    report.figure("The labels over time", _timelines(shown, labels.names, tracks.fps), note)


def _films(labelled: Labelled, code: int, fps: float) -> list[list[Image.Image]]:
    """The middle of some bouts of one label."""
    bouts = []
    for track, codes in labelled:
        on = (codes == code) & track.seen[:-1]
        edges = np.flatnonzero(np.diff(on, prepend=False, append=False)).reshape(-1, 2)
        bouts += [(track, start, end) for start, end in edges.tolist()]
    films = []
    for index in evenly_spaced(len(bouts), _EXAMPLES):
        track, start, end = bouts[index]
        middle = (start + end) / 2
        half = min(end - start, _FILM_SECONDS * fps) / 2
        frames = np.unique(np.linspace(middle - half, middle + half, _FILM_FRAMES).astype(int))
        films.append([track.picture(frame) for frame in frames.tolist()])
    return films


def _timelines(labelled: Labelled, names: Sequence[str], fps: float) -> "Figure":
    figure, (panel,) = new_figure(1, height=1.2 + 0.5 * len(labelled))
    figure.set_figwidth(11.4)
    colours = np.vstack([label_colours(len(names)), _WHITE]).astype(np.uint8)
    longest = max(len(codes) for _, codes in labelled)
    stride = math.ceil(longest / _COLUMNS)
    for row, (track, codes) in enumerate(labelled):
        strip = colours[codes[::stride]]
        extent = (0, len(codes) / fps, row + 0.45, row - 0.45)
        panel.imshow(strip[None], aspect="auto", interpolation="nearest", extent=extent)
        firsts = np.arange(0, len(codes), stride)
        movement = np.sqrt(np.add.reduceat(_movement(track), firsts))
        height = (movement / max(np.quantile(movement, 0.99), 1e-9)).clip(max=1)
        height[~track.seen[firsts]] = np.nan
        panel.plot((firsts + stride / 2) / fps, row + 0.4 - 0.8 * height, "k", lw=0.6)
    for name, colour in zip(names, colours / 255, strict=False):
        panel.plot([], [], "s", color=colour, label=name.replace("$", r"\$"))
    panel.set(xlim=(0, longest / fps), ylim=(len(labelled) - 0.5, -0.5), xlabel="seconds")
    titles = [_title(track) for track, _ in labelled]
    panel.set_yticks(range(len(labelled)), titles, parse_math=False)
    figure.legend(frameon=False, loc="outside upper right", ncols=min(len(names), 8))
    return figure


def _movement(track: Track) -> NDArray[np.float64]:
    """The travel and the change of pose in each pair of frames."""
    changes = [
        np.square(np.diff(track.poses(first, _POSES + 1), axis=0)).mean(1)
        for first in range(0, len(track) - 1, _POSES)
    ]
    return np.asarray(np.sqrt(np.concatenate(changes) + np.square(track.travel[:, :2]).sum(1)))


def _title(track: Track) -> str:
    video = track.video.encode(errors="replace").decode()
    return f"{video}, {track.name or track.animal}" if track.others else video
