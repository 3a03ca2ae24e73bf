"""Scoring against a user's measured signals, such as a steering angle or a speed."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from unbraid.shared.errors import InputError
from unbraid.sta.data.labels import TIME, check_seconds
from unbraid.sta.data.tables import ANIMAL, needed, read_about
from unbraid.sta.evaluation._series import Findings, Scores, Series, rows_of_animals

if TYPE_CHECKING:
    from pandas import DataFrame

Floats = NDArray[np.float64]

_NO_SIGNALS = {"video", "x", "y", "heading", "frame", *TIME, *ANIMAL}
_BIN = 0.2  # seconds
_LAGS = (0.0, 0.1, -0.1, 0.2, -0.2, 0.3, -0.3, 0.4, -0.4)  # a logger's clock is rarely the camera's


def signal_scores(series: Sequence[Series], path: str | os.PathLike[str]) -> Findings:
    """For each signal, |r| of the best single channel in bins of 0.2 s, at the best small lag."""
    table = read_about(path, "--signals", (one.annotation.video for one in series))
    time = needed(table, TIME, "--signals", path)
    check_seconds(table, [time], "--signals", path)
    table = table.dropna(subset=time)
    names = [name for name in table.select_dtypes("number") if name not in _NO_SIGNALS]
    if not names:
        raise InputError(
            f"--signals: {path} has no column of numbers besides its times and places."
        )

    def signals_of(rows: "DataFrame", one: Series, lag: float = 0.0) -> Floats:
        return _binned(rows[time].to_numpy() + lag, rows[names].to_numpy(float), one)

    def similarity(rows: "DataFrame", one: Series) -> float:
        correlations = _correlations(signals_of(rows, one), _channels(one, "model"))
        return float(np.nansum(np.nanmax(correlations, 1, initial=0)))

    animals = list(rows_of_animals(table, series, similarity))
    lagged = [np.concatenate([signals_of(*animal, lag) for animal in animals]) for lag in _LAGS]
    channels = {
        row: np.concatenate([_channels(one, row) for _, one in animals])
        for row in series[0].channels
    }
    scored = np.isfinite(channels["model"]).all(1)
    channels["chance"] = channels["model"].copy()  # the same, half a recording out of step
    channels["chance"][scored] = np.roll(channels["model"][scored], scored.sum() // 2, 0)
    varying = [n for n in range(len(names)) if np.nanstd(lagged[0][scored, n]) > 0]
    if not varying:
        raise InputError(f"--signals: no signal of {path} varies in the frames that are scored.")

    scores: Scores = {row: {} for row in channels}
    winners = []
    for row, own in channels.items():
        correlations = np.nan_to_num([_correlations(signals, own) for signals in lagged])
        for number in varying:
            candidates = correlations[:, number]  # (lags, channels)
            scores[row][f"r_{names[number]}"] = float(candidates.max())
            if row == "model":
                lag, channel = np.unravel_index(candidates.argmax(), candidates.shape)
                winner = f"{names[number]} by {list(series[0].channels[row])[channel]}"
                winners.append(f"{winner}, at a lag of {_LAGS[lag]:g} s" if lag else winner)
    caption = f"Each r is that of the best channel, in bins of {_BIN} s: {'; '.join(winners)}."
    return Findings(scores, caption)


def _binned(seconds: Floats, values: Floats, one: Series) -> Floats:
    """The mean of `values` `(n, C)` in each bin of a series; NaN where it has none."""
    count = int(one.annotation.seconds[-1] / _BIN + 1e-6) + 1
    bins = np.floor(seconds / _BIN + 1e-6).astype(int)
    known = np.isfinite(values) & ((bins >= 0) & (bins < count))[:, None]
    sums, sizes = np.zeros((2, count, values.shape[1]))
    np.add.at(sums, bins.clip(0, count - 1), np.where(known, values, 0))
    np.add.at(sizes, bins.clip(0, count - 1), known)
    return np.divide(sums, sizes, np.full_like(sums, np.nan), where=sizes > 0)


def _channels(one: Series, row: str) -> Floats:
    values = np.column_stack(list(one.channels[row].values()))
    return _binned(one.annotation.seconds, np.where(one.scored[:, None], values, np.nan), one)


def _correlations(signals: Floats, channels: Floats) -> Floats:
    """|r| `(S, C)`, over the bins in which both are known."""
    correlations = np.full((signals.shape[1], channels.shape[1]), np.nan)
    for row, signal in zip(correlations, signals.T, strict=True):
        known = np.isfinite(signal) & np.isfinite(channels).all(1)
        if known.sum() > 2:
            with np.errstate(invalid="ignore", divide="ignore"):
                row[:] = np.abs(np.corrcoef(signal[known], channels[known].T)[0, 1:])
    return correlations
