"""The labelled pairs that a model is taught from, and the folds that it is validated on."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold

from unbraid.shared.data import evenly_spaced
from unbraid.shared.errors import InputError
from unbraid.sta.config import STAConfig
from unbraid.sta.data.labels import Labels
from unbraid.sta.data.tables import read_subjects
from unbraid.sta.recipes.behaviour.features import TrackClip, pairs_of, seen_pieces
from unbraid.sta.recipes.behaviour.labelling import UNKNOWN, is_scored_throughout, with_other
from unbraid.sta.recipes.behaviour.markov import States
from unbraid.sta.recipes.behaviour.sample import PIECE, Sample, take_sample, thinned

_MOST_PAIRS = 60_000  # each has up to some thousands of features, which are held together
_PIECES_OF_A_LABEL = 30  # are sampled whatever the total, so that a rare label keeps its examples
_DIRECTIONS = 12  # of the descriptor
_FOLDS = 4
_BLOCK_SECONDS = 20.0  # of the stretches that are held out where recordings cannot be
_RECORDING_STRIDE = 2**40  # more frames than any recording has
_LEAST_OTHER = 0.02  # a smaller unlabelled share of scored time is only the gaps between bouts


@dataclass(frozen=True)
class Lesson:
    """A sample of n pairs, and what the user's labels say of each.

    Attributes:
        sample: The pairs.
        names: Of the labels, with `OTHER` among them.
        other: Its number.
        labels: Each pair's own label, or `UNKNOWN`. `(n,)`.
        scored: Which pairs are of animals that were scored from end to end, `(n,)`.
        folds: The fold of cross-validation in which each pair is held out, `(n,)`.
        fold_unit: What those hold out whole: `subject`, `recording` or `stretch of time`.
    """

    sample: Sample
    names: list[str]
    other: int
    labels: States
    scored: NDArray[np.bool_]
    folds: States
    fold_unit: str

    @property
    def seconds_of_a_label(self) -> float:
        """The mean labelled time of a label. What several animals share counts once."""
        labelled = self.labels != UNKNOWN
        moments = len(np.unique(moment_numbers(self.sample)[labelled]))
        return moments / self.sample.features.fps / len(np.unique(self.labels[labelled]))

    @property
    def truth(self) -> States:
        """`labels`, with `other` for the unlabelled time of animals that were scored throughout."""
        unlabelled = self.scored & (self.labels == UNKNOWN)
        if unlabelled.sum() < _LEAST_OTHER * self.scored.sum():
            return self.labels
        return np.where(unlabelled, self.other, self.labels)


def take_lesson(
    clips: Sequence[TrackClip], fps: float, labels: Labels, config: STAConfig
) -> Lesson:
    """Sample some clips, always including examples of every label."""
    pieces = seen_pieces(clips, PIECE)
    tracks = {id(piece.source): piece.source for piece in pieces}
    codes = {key: labels.of_track(track, fps) for key, track in tracks.items()}
    scored = {
        key: is_scored_throughout(labels, track.video, codes[key], config.unlabelled)
        for key, track in tracks.items()
    }

    def codes_of(piece: TrackClip) -> States:
        return codes[id(piece.source)][pairs_of(piece)]

    chosen = set(thinned(pieces, _MOST_PAIRS))
    for code, name in enumerate(labels.names):
        holding = [number for number, piece in enumerate(pieces) if code in codes_of(piece)]
        if not holding:
            raise InputError(
                f"--labels: no bout of {name} lies in training frames in which the animal is seen."
            )
        chosen.update(holding[n] for n in evenly_spaced(len(holding), _PIECES_OF_A_LABEL))
    pieces = [pieces[number] for number in sorted(chosen)]

    sample = take_sample(pieces, fps, config, _DIRECTIONS)
    own = np.concatenate([codes_of(piece) for piece in pieces])
    subjects = {}
    if config.subjects is not None:
        subjects = read_subjects(config.subjects, dict.fromkeys(t.video for t in tracks.values()))
    groups, unit = _groups(sample, own, subjects)
    names, other = with_other(labels.names)
    return Lesson(
        sample=sample,
        names=names,
        other=other,
        labels=own,
        scored=np.repeat([scored[id(piece.source)] for piece in pieces], sample.lengths),
        folds=_folds(groups, own),
        fold_unit=unit,
    )


def _groups(sample: Sample, codes: States, subjects: Mapping[str, str]) -> tuple[States, str]:
    """The group of each pair, which is held out whole, and what such a group is."""
    owners = [subjects.get(piece.video, piece.video) for piece in sample.pieces]
    groups = np.repeat(np.unique(owners, return_inverse=True)[1], sample.lengths)
    labels = np.unique(codes[codes != UNKNOWN])
    in_several = [len(np.unique(groups[codes == label])) > 1 for label in labels]
    if np.mean(in_several) > 0.5:
        return groups, "subject" if subjects else "recording"

    # Holding out a recording would hold out most labels altogether.
    longest = max(piece.first + piece.pairs for piece in sample.pieces)
    block = max(min(round(_BLOCK_SECONDS * sample.features.fps), longest // _FOLDS), 1)
    return moment_numbers(sample) // block, "stretch of time"


def moment_numbers(sample: Sample) -> States:
    """Number the pairs by their recording and then their time. Its animals share a number."""
    recordings = np.unique([piece.video for piece in sample.pieces], return_inverse=True)[1]
    starts = recordings * _RECORDING_STRIDE + [piece.first for piece in sample.pieces]
    return np.concatenate(
        [start + np.arange(n) for start, n in zip(starts, sample.lengths, strict=True)]
    )


def _folds(groups: States, codes: States) -> States:
    """Share the groups among folds, with the labels as even as they can be."""
    groups = np.unique(groups, return_inverse=True)[1]
    labelled = np.flatnonzero(codes != UNKNOWN)
    count = min(_FOLDS, len(np.unique(groups[labelled])), np.bincount(codes[labelled]).max())
    fold_of_group = np.arange(groups.max() + 1) % count
    if count > 1:
        splitter = StratifiedGroupKFold(count)
        with warnings.catch_warnings(action="ignore"):  # of a label with very few pairs
            splits = list(splitter.split(labelled, codes[labelled], groups[labelled]))
        for fold, (_, held_out) in enumerate(splits):
            fold_of_group[groups[labelled[held_out]]] = fold
    return np.asarray(fold_of_group[groups])
