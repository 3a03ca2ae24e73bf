"""Splitting keypoints into where the animal is, which way it faces, and its posture.

Points of the floor's plane are complex numbers here, so that turning them is a multiplication.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unbraid.sta.following._skeleton import Floats
from unbraid.sta.following._unseen import Mask

Complex = NDArray[np.complex128]

_ROUNDS = 4
_FAR = 3.0  # times the body's radius; a point further than this from its usual place is an error
_LEAST_STRAY = 0.05  # of the radius, so that no single point gets all the weight
_FIXED = 0.05  # a point that ranges over less than this share of the others' range is a landmark
_FRONT = re.compile(r"nose|snout|head|beak", re.I)


class Aligned(NamedTuple):
    """An animal in T frames, with the gaps interpolated.

    Attributes:
        centre: Its place, `(T,)`.
        heading: In radians and unwrapped, `(T,)`.
        poses: Its points about the centre, facing along the real axis, `(T, P)`.
        known: Which points were found and are credible, `(T, P)`.
    """

    centre: Complex
    heading: Floats
    poses: Complex
    known: Mask


def landmarks(points: Floats) -> Mask:
    """Which of the P points of `(animals, T, P, C)` stay put while two or more others move."""
    ranges = np.full(points.shape[2], np.nan)
    for point in range(points.shape[2]):
        places = points[:, :, point].reshape(-1, points.shape[3])
        places = places[np.isfinite(places).all(1)]
        if len(places):
            ranges[point] = np.quantile(np.linalg.norm(places - np.median(places, 0), axis=1), 0.8)
    if np.isnan(ranges).all():
        return np.zeros(len(ranges), bool)
    fixed = ranges < _FIXED * np.nanquantile(ranges, 0.75)
    return np.asarray(fixed) if (~fixed).sum() >= 2 else np.zeros(len(ranges), bool)


def align(places: Complex, names: Sequence[str]) -> Aligned:
    """Fit the usual pose to each frame by a turn and a shift, as in Procrustes analysis.

    Points that stray least from it weigh most, so that a wing or a paw does not turn the animal.

    Args:
        places: `(T, P)`, with NaN for gaps.
        names: Those of the points. A nose or a head tells the front.

    Returns:
        The place, the heading and the pose of each frame.
    """
    known = np.isfinite(places)
    places = np.where(known, places, 0)
    usual = places[known.sum(1).argmax()].copy()
    usual -= usual.mean()
    trust = np.ones(len(usual))
    for _ in range(_ROUNDS):
        centre, turn = _fit(places, usual, np.where(known, trust, 0))
        poses = (places - centre[:, None]) / turn[:, None]
        usual = _median_pose(poses, known)
        radius = np.abs(usual - usual.mean()).max() + 1e-9
        strays = np.where(known, np.abs(poses - usual), 0)
        variance = np.square(strays).sum(0) / np.maximum(known.sum(0), 1)
        trust = np.where(known.any(0), 1 / (variance + (_LEAST_STRAY * radius) ** 2), 0)
        known &= strays < _FAR * radius
    posed = known.sum(1) >= 2
    if not posed.any():
        posed[:] = True
    known &= posed[:, None]

    offset = trust @ usual / trust.sum()
    usual = usual - offset
    centre = centre + turn * offset
    long_axis = np.exp(0.5j * np.angle(trust @ usual**2))
    fronts = [point for point, name in zip(usual, names, strict=True) if _FRONT.search(name)]
    # Without a point at the front, that is the end which leads most.
    ahead = np.sum(fronts) if fronts else (np.diff(centre[posed]) / turn[posed][1:]).sum()
    forward = long_axis if (ahead / long_axis).real >= 0 else -long_axis
    poses = (poses - offset) / forward
    columns = [_filled(pose[ok], ok) for pose, ok in zip(poses.T, known.T, strict=True)]
    heading = _filled(np.unwrap(np.angle(turn * forward)[posed]), posed).real
    return Aligned(_filled(centre[posed], posed), heading, np.stack(columns, 1), known)


def _fit(places: Complex, usual: Complex, weights: Floats) -> tuple[Complex, Complex]:
    """The shift and the turn, each `(T,)`, that best lay the usual pose on each frame."""
    weights = weights / np.maximum(weights.sum(1, keepdims=True), 1e-12)
    middle = (weights * places).sum(1)
    usual_middle = weights @ usual
    agreement = weights * (places - middle[:, None]) * (usual - usual_middle[:, None]).conj()
    turn = np.exp(1j * np.angle(agreement.sum(1)))
    return middle - turn * usual_middle, turn


def _median_pose(poses: Complex, known: Mask) -> Complex:
    usual = np.zeros(poses.shape[1], complex)
    for point in np.flatnonzero(known.any(0)):
        places = poses[known[:, point], point]
        usual[point] = np.median(places.real) + 1j * np.median(places.imag)
    return usual


def _filled(values: Complex | Floats, where: Mask) -> Complex:
    """Interpolate between the `values` of the frames `where`."""
    if not where.any():
        return np.zeros(len(where), complex)
    frames = np.arange(len(where))
    return np.asarray(np.interp(frames, frames[where], values), complex)
