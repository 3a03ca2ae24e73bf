"""The cheap ways to label frames, and the scores against a user's tables."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from scipy import ndimage
from sklearn.cluster import KMeans

from unbraid.shared.metrics import one_thread
from unbraid.sta.annotations import Annotation
from unbraid.sta.evaluation._truth import (
    Scores,
    Series,
    Table,
    channels_of,
    label_scores,
    signal_scores,
)
from unbraid.sta.following import Track
from unbraid.sta.recipes.behaviour.inference import read_track
from unbraid.sta.recipes.behaviour.model import SwitchingFields
from unbraid.sta.recipes.behaviour.paths import viterbi
from unbraid.sta.recipes.behaviour.steps import Stretch


def against_tables(
    rows: Mapping[str, Sequence[Annotation]],
    tracks: Sequence[Track],
    scored: Sequence[Stretch],
    clusters: SwitchingFields,
    labels: Table | None,
    signals: Table | None,
) -> tuple[Scores, str]:
    """Score annotations beside frame energy and k-means, each with the same cost for a switch.

    Args:
        rows: For `model` and any other row, an annotation of each track.
        tracks: Those that were annotated.
        scored: The stretches that count.
        clusters: A model as k-means has started it.
        labels: The user's table of labels, if any.
        signals: The same for signals.

    Returns:
        The scores by row, and how they were taken.
    """
    readings = [read_track(clusters, track) for track in tracks]
    count, cost = len(clusters.centres), float(clusters.cost) / 4
    energies = [
        ndimage.uniform_filter1d(r.activity, int(clusters.window)).clip(0) ** 0.25 for r in readings
    ]
    with one_thread(), warnings.catch_warnings(action="ignore"):  # of fewer levels than clusters
        values = np.concatenate(energies)[:, None]
        levels = KMeans(min(count, len(values)), n_init=3, random_state=0).fit(values)
    spread, series = max(levels.inertia_ / len(values), 1e-20), []
    for number, (track, reading, energy) in enumerate(zip(tracks, readings, energies, strict=True)):
        mask = np.zeros(len(energy), bool)
        for stretch in (stretch for stretch in scored if stretch.track is track):
            mask[stretch.first : stretch.first + stretch.pairs] = True
        states = {row: found[number].states() for row, found in rows.items()}
        states["kmeans"] = viterbi(-reading.distances / (2 * clusters.spread), cost)
        states["frame_energy"] = viterbi(
            -(levels.transform(energy[:, None]) ** 2) / (2 * spread), cost
        )
        channels = {row: channels_of(found[number]) for row, found in rows.items()}
        channels["kmeans"] = {f"cluster {k}": states["kmeans"] == k for k in range(count)}
        channels["frame_energy"] = {"energy": np.sqrt(reading.activity)}
        series.append(Series(rows["model"][number], mask, states, channels))
    scores: Scores = {}
    captions = []
    for score, table in ((label_scores, labels), (signal_scores, signals)):
        if table is not None:
            found, caption = score([one for one in series if one.scored.any()], table)
            captions.append(caption)
            for row, more in found.items():
                scores.setdefault(row, {}).update(more)
    return scores, " ".join(captions)
