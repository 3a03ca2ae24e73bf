"""Scoring against a user's own labels and signals."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import normalized_mutual_info_score
from sklearn.metrics.cluster import contingency_matrix

from unbraid.shared.errors import InputError
from unbraid.shared.report import Table as Sheet
from unbraid.sta.annotations import AnimalAnnotation, Annotation, animal_of, name_of
from unbraid.sta.data.labels import TIME, check_seconds, read_labels
from unbraid.sta.data.labels import Table as Table
from unbraid.sta.data.tables import ANIMAL, column, is_animal, is_anyone, needed, read_about

Scores = dict[str, dict[str, float]]

_NO_SIGNALS = {"video", "x", "y", "heading", "frame", *TIME, *ANIMAL}
_BIN, _LAGS = 0.2, (0.0, 0.1, -0.1, 0.2, -0.2, 0.3, -0.3, 0.4, -0.4)


class Series(NamedTuple):
    """One animal of one video, as each row of the table of scores sees it."""

    annotation: Annotation
    scored: NDArray[np.bool_]
    """`(pairs,)`: those that were not trained on."""
    states: dict[str, NDArray[np.intp]]
    channels: dict[str, dict[str, NDArray[Any]]]
    """By row, and then by name: `(pairs,)`."""


def channels_of(annotation: Annotation) -> dict[str, NDArray[Any]]:
    """Each field's speed, and any travel."""
    found = dict(zip(annotation.names, annotation.speed.T, strict=True))
    if isinstance(annotation, AnimalAnnotation):
        found |= {"forward": annotation.forward, "turn": annotation.turn}
    return found


def label_scores(series: Sequence[Series], path: Table) -> tuple[Scores, str, dict[str, Sheet]]:
    """Frame NMI, accuracy under the best one-to-one match, and each label against the fields."""
    labels = read_labels(path, (s.annotation.video for s in series))
    table = labels.table

    def codes(rows: Any, one: Series) -> NDArray[np.intp]:
        return np.where(one.scored, labels.codes(rows, len(one.scored), one.annotation.fps), -1)

    def fit(rows: Any, one: Series) -> float:
        true = codes(rows, one)
        return float(normalized_mutual_info_score(true, one.states["model"]))

    pairs = [(codes(rows, one), one) for rows, one in _paired(table, series, fit)]
    truth = np.concatenate([true for true, _ in pairs] or [np.zeros(0, np.intp)])
    if len(np.unique(truth[truth >= 0])) < 2:
        raise InputError(
            f"--labels: {path} gives fewer than two labels to the frames that are scored."
        )
    found = {row: np.concatenate([s.states[row] for _, s in pairs]) for row in series[0].states}
    found = {row: states[truth >= 0] for row, states in found.items()}
    truth, scores = truth[truth >= 0], {}
    # Whole bouts change places, since chance is far above that of frames shuffled one by one.
    bouts = np.split(found["model"], np.flatnonzero(np.diff(found["model"])) + 1)
    found["chance"] = np.concatenate(
        [bouts[i] for i in np.random.default_rng(0).permutation(len(bouts))]
    )
    names, present = series[0].annotation.names, [labels.names[code] for code in np.unique(truth)]
    named = {*present} <= {*names}
    own = np.array([names.index(name) if name in names else -2 for name in labels.names])
    for row, states in found.items():
        counts = contingency_matrix(truth, states)
        right = counts[linear_sum_assignment(counts, True)].sum()
        if named and row in {"model", "initialised", "chance"}:
            right = (own[truth] == states).sum()
        nmi = float(normalized_mutual_info_score(truth, states))
        scores[row] = {"frame_nmi": nmi, "frame_accuracy": float(right / len(truth))}
    counts = np.array([np.bincount(found["model"][truth == code] + 1, minlength=len(names) + 1)
        for code in np.unique(truth)])[:, 1:]  # fmt: skip
    how = "is by name" if named else "matches fields to labels one to one"
    sheet = {"Behaviours against labels": _confusion(counts, present, names, named)}
    return scores, f"{len(truth)} pairs have a label; accuracy {how}.", sheet


def _confusion(counts: Any, labels: list[str], names: Sequence[str], named: bool) -> Sheet:
    rows = []
    for number, label in enumerate(labels):
        own = np.array(names) == label if named else counts.argmax(0) == number
        right, total = counts[number, own].sum(), max(counts[number].sum(), 1)
        shares = (right / max(counts[:, own].sum(), 1), right / total, *counts[number] / total)
        rows.append([label, *(f"{share:.2f}" for share in shares)])
    caption = "The share of each label's time in each behaviour."
    caption += "" if named else " A behaviour counts for the label that it overlaps most."
    return Sheet(["", "precision", "recall", *names], rows, caption)


def signal_scores(series: Sequence[Series], path: Table) -> tuple[Scores, str, dict[str, Sheet]]:
    """For each signal, |r| of the best single channel in bins of 0.2 s, at the best small lag."""
    table = read_about(path, "--signals", (s.annotation.video for s in series))
    time = needed(table, TIME, "--signals", path)
    check_seconds(table, [time], "--signals", path)
    table = table.dropna(subset=time)
    names = [name for name in table.select_dtypes("number") if name not in _NO_SIGNALS]
    if not names:
        raise InputError(
            f"--signals: {path} has no column of numbers besides its times and places."
        )

    def fit(rows: Any, one: Series) -> float:
        true = _binned(rows[time].to_numpy(), rows[names].to_numpy(float), one)
        return float(np.nansum(np.nanmax(_correlations(true, _own(one, "model")), 1, initial=0)))

    pairs, scores, winners = list(_paired(table, series, fit)), dict[str, dict[str, float]](), []
    lagged = [
        np.concatenate(
            [_binned(r[time].to_numpy() + lag, r[names].to_numpy(float), s) for r, s in pairs]
        )
        for lag in _LAGS
    ]
    for row in (*series[0].channels, "chance"):
        own = np.concatenate([_own(one, "model" if row == "chance" else row) for _, one in pairs])
        if row == "chance":
            known = np.isfinite(own).all(1)
            own[known] = np.roll(own[known], known.sum() // 2, 0)
        found = np.nan_to_num([_correlations(true, own) for true in lagged], nan=-1)
        for number, name in enumerate(names):
            lag, channel = np.unravel_index(found[:, number].argmax(), found[:, number].shape)
            if np.nanstd(lagged[0][np.isfinite(own[:, 0]), number], dtype=float) > 0:
                scores.setdefault(row, {})[f"r_{name}"] = max(float(found[lag, number, channel]), 0)
                later = f", at a lag of {_LAGS[lag]:g} s" if lag else ""
                winners += (
                    [f"{name} by {[*series[0].channels[row]][channel]}{later}"]
                    if row == "model"
                    else []
                )
    if not scores:
        raise InputError(f"--signals: no signal of {path} varies in the frames that are scored.")
    caption = f"Each r is that of the best channel, in bins of {_BIN} s: {'; '.join(winners)}."
    return scores, caption, {}


def _binned(seconds: NDArray[Any], values: NDArray[Any], one: Series) -> NDArray[np.float64]:
    """The mean of `values` `(n, C)` in each bin of a series; NaN where it has none."""
    count = int(one.annotation.seconds[-1] / _BIN + 1e-6) + 1
    bins = np.floor(seconds / _BIN + 1e-6).astype(int)
    known = np.isfinite(values) & ((bins >= 0) & (bins < count))[:, None]
    sums, sizes = np.zeros((2, count, values.shape[1]))
    np.add.at(sums, bins.clip(0, count - 1), np.where(known, values, 0))
    np.add.at(sizes, bins.clip(0, count - 1), known)
    return np.divide(sums, sizes, np.full_like(sums, np.nan), where=sizes > 0)


def _own(one: Series, row: str) -> NDArray[np.float64]:
    values = np.column_stack(list(one.channels[row].values()))
    return _binned(one.annotation.seconds, np.where(one.scored[:, None], values, np.nan), one)


def _correlations(signals: NDArray[Any], channels: NDArray[Any]) -> NDArray[np.float64]:
    """|r| `(S, C)`, over the bins in which both are known."""
    found = np.full((signals.shape[1], channels.shape[1]), np.nan)
    for row, signal in zip(found, signals.T, strict=True):
        if (known := np.isfinite(signal) & np.isfinite(channels).all(1)).sum() > 2:
            with np.errstate(invalid="ignore", divide="ignore"):
                row[:] = np.abs(np.corrcoef(signal[known], channels[known].T)[0, 1:])
    return found


def _paired(table: Any, series: Sequence[Series], fit: Any) -> Iterator[tuple[Any, Series]]:
    """Each animal's rows with its series, matched by place or else by how well they `fit`."""
    animal, time = column(table, (*ANIMAL, "subject")), column(table, TIME)
    by_video: Mapping[str, Any] = dict(list(table.groupby("video")))

    def nearness(rows: Any, one: Series) -> float:
        found = one.annotation
        if not (time and {"x", "y"} <= {*rows} and isinstance(found, AnimalAnnotation)):
            return float(fit(rows, one))
        pairs = np.round(rows[time].to_numpy() * found.fps).astype(int).clip(0, len(found.x) - 1)
        gaps = np.hypot(
            rows["x"].to_numpy() - found.x[pairs], rows["y"].to_numpy() - found.y[pairs]
        )
        return -float(np.median(np.nan_to_num(gaps, nan=1e9)))

    for video, rows in by_video.items():
        ours = sorted(
            (s for s in series if s.annotation.video == video), key=lambda s: animal_of(s[0])
        )
        if animal is None or (anyone := is_anyone(rows[animal])).all():
            yield from ((rows, one) for one in ours)
            continue
        # A tracker's file has fixed its animals. In a video, their numbers are ours and arbitrary.
        own = [is_animal(rows[animal], animal_of(s[0]), name_of(s[0])) for s in ours]
        if all(name_of(one[0]) for one in ours) and any(mine.any() for mine in own):
            yield from ((rows[mine | anyone], one) for mine, one in zip(own, ours, strict=True))
            continue
        theirs = [rows[anyone | (rows[animal] == a)] for a in rows[animal][~anyone].unique()]
        fits = [[nearness(group, one) for one in ours] for group in theirs]
        for true, found in zip(*linear_sum_assignment(fits, True), strict=True):
            yield theirs[true], ours[found]
