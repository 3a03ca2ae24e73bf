"""Where each subject is in a frame, and which is which."""

import functools
import math
from dataclasses import dataclass

import cv2
import numpy as np

from unbraid.sta.following._skeleton import Floats
from unbraid.sta.following.video._ground import Ground, Picture

_LEAST_AREA = 0.15  # of a usual body's; a smaller blob is a speck
_EM_ROUNDS = 5  # to share a blob among animals that touch
_SHAPE_MEMORY = 0.9  # the share of its shape that an animal keeps while it touches another
_REACH = 1.5  # body lengths; an animal that was further from a blob does not join another in it
_FURTHEST = 4  # body lengths, beyond which all distances cost alike
_CROWDING_COST = 5  # of a blob that is one body too small for its animals, in body lengths
_MOST_BODIES = 30  # that are counted in a frame
_PIXEL_VARIANCE = np.eye(2) / 12


@dataclass(frozen=True)
class Body:
    """A cloud of pixels, as a Gaussian."""

    centre: Floats
    covariance: Floats

    @classmethod
    def of(cls, points: Floats, weights: Floats) -> "Body":
        """From `(n, 2)` and `(n,)`."""
        mass = max(float(weights.sum()), 1e-9)
        centre = weights @ points / mass
        offsets = points - centre
        return cls(centre, (offsets.T * weights) @ offsets / mass + _PIXEL_VARIANCE)

    @property
    def axis(self) -> float:
        """The angle of its long axis, up to half a turn."""
        (xx, xy), (_, yy) = self.covariance.tolist()
        return math.atan2(2 * xy, xx - yy) / 2

    @property
    def sizes(self) -> Floats:
        """Its width and its length, were it an ellipse."""
        return np.asarray(4 * np.sqrt(np.linalg.eigvalsh(self.covariance)))

    def log_density(self, points: Floats) -> Floats:
        """Of its Gaussian at `(n, 2)`, but for a constant."""
        (xx, xy), (_, yy) = self.covariance.tolist()
        determinant = xx * yy - xy**2
        x = points[:, 0] - self.centre[0]
        y = points[:, 1] - self.centre[1]
        distance = (x * (yy * x - 2 * xy * y) + xx * y * y) / determinant
        return np.asarray(-(distance + math.log(determinant)) / 2)


@dataclass(frozen=True)
class Blob:
    """Connected pixels that differ from the ground.

    Attributes:
        points: Their x and y, `(n, 2)`.
        weights: How much each counts, `(n,)`.
        contrast: Theirs, if that tells a trunk from wings.
    """

    points: Floats
    weights: Floats
    contrast: Floats | None

    @functools.cached_property
    def body(self) -> Body:
        """All of it as one body."""
        return Body.of(self.points, self.weights)

    @property
    def area(self) -> int:
        """In pixels."""
        return len(self.points)

    def trunk(self, share: Floats | float = 1.0) -> Body:
        """The body in one animal's `share` of the pixels: their stronger half of contrast."""
        if self.contrast is None:
            return Body.of(self.points, self.weights * share)
        ordered = np.sort(self.contrast * share)
        peak = np.interp(0.98 * (self.area - 1), np.arange(self.area), ordered)  # a quick quantile
        return Body.of(self.points, np.maximum(self.contrast - peak / 2, 1e-3) ** 2 * share)


def find_blobs(ground: Ground, contrast: Picture, count: int, whole: bool) -> list[Blob]:
    """Find the largest blobs in a frame.

    Args:
        ground: That of the recording.
        contrast: The frame's, against that ground.
        count: How many subjects there should be. Up to two more blobs are returned.
        whole: Let limbs count as the trunk does. Otherwise the trunk alone counts.

    Returns:
        The blobs, the largest first.
    """
    image, level = (contrast, ground.threshold) if whole else ground.bodies(contrast)
    mask: Picture = (image > math.floor(level)).view(np.uint8)
    if whole:  # clothes of the ground's own colour cut a figure in two
        side = round(ground.width / 2) | 1  # an even one would shift the mask
        mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((side, side), np.uint8))
    # Labelling is the dearest step, and most of the frame is empty.
    x, y, width, height = cv2.boundingRect(mask)
    if not width:
        return []
    window = np.s_[y - y % 2 : y + height, x - x % 2 : x + width]  # OpenCV scans 2 × 2 blocks
    corner = (window[1].start, window[0].start)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask[window])
    found = []
    for label in 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA], kind="stable")[: count + 2]:
        left, top, width, height, _ = stats[label].tolist()
        rows, columns = np.nonzero(labels[top : top + height, left : left + width] == label)
        rows += corner[1] + top
        columns += corner[0] + left
        points = np.stack([columns, rows], 1, dtype=float)
        values = image[rows, columns].astype(float)
        weights = np.ones(len(points)) if whole else values - level
        found.append(Blob(points, weights, None if whole or ground.patchy else values))
    return found


class Tracker:
    """Keeps `count` subjects apart from frame to frame.

    Args:
        ground: That of their recording.
        count: How many there are.
        whole: As for `find_blobs`.

    Attributes:
        bodies: Where each was last found, or None before that.
        area: The usual body's, in working pixels.
        length: The usual body's, in working pixels.
        counts: How many bodies each of the ground's samples holds.
    """

    def __init__(self, ground: Ground, count: int, whole: bool) -> None:
        self._ground = ground._replace(samples=[])
        self._whole = whole
        self._steps = np.zeros((count, 2))
        self.bodies: list[Body | None] = [None] * count
        samples = [
            find_blobs(ground, ground.contrast(s), _MOST_BODIES, whole) for s in ground.samples
        ]
        largest = float(np.median([blobs[0].area for blobs in samples if blobs] or [1]))
        usual = [blob for blobs in samples for blob in blobs[:count] if blob.area > largest / 3]
        self.area = float(np.median([blob.area for blob in usual] or [1]))
        self.length = float(np.median([blob.body.sizes[1] for blob in usual] or [ground.width]))
        self.counts = [sum(blob.area > self.area / 2 for blob in blobs) for blobs in samples]

    def update(self, contrast: Picture) -> list[bool]:
        """Move `bodies` to the next frame, and return which of them were found in it."""
        blobs = find_blobs(self._ground, contrast, len(self.bodies), self._whole)
        blobs = [blob for blob in blobs if blob.area > _LEAST_AREA * self.area]
        found = [False] * len(self.bodies)
        for blob, animals in zip(blobs, self._assign(blobs), strict=True):
            if not animals:
                continue
            bodies = [blob.trunk()] if len(animals) == 1 else self._split(blob, animals)
            for animal, body in zip(animals, bodies, strict=True):
                before = self.bodies[animal]
                if before is not None:
                    step = body.centre - before.centre
                    self._steps[animal] = step.clip(-self.length, self.length)
                self.bodies[animal] = body
                found[animal] = True
        return found

    def _assign(self, blobs: list[Blob]) -> list[list[int]]:
        """The animals of each blob. A blob has a seat for each, and its later seats cost more."""
        from scipy.optimize import linear_sum_assignment

        count = len(self.bodies)
        if not blobs:
            return []
        if count == len(blobs) == 1:
            return [[0]]
        costs = np.empty((count, len(blobs), count))
        for place, blob in enumerate(blobs):
            lacking_room = np.maximum(np.arange(1, count + 1) - blob.area / self.area, 0)
            for animal in range(count):
                distance = min(self._distance(animal, blob), _FURTHEST)
                costs[animal, place] = distance + _CROWDING_COST * lacking_room**2
        owners: list[list[int]] = [[] for _ in blobs]
        for animal, column in zip(*linear_sum_assignment(costs.reshape(count, -1)), strict=True):
            place, seat = divmod(int(column), count)
            blob = blobs[place]
            has_room = seat == 0 or blob.area > (seat + 0.5) * self.area
            if has_room or self._was_near(animal, blob):
                owners[place].append(int(animal))
        return owners

    def _distance(self, animal: int, blob: Blob) -> float:
        """From where an animal is expected, in body lengths."""
        body = self.bodies[animal]
        if body is None:
            return 1.0
        expected = body.centre + self._steps[animal] / 2
        offsets = blob.points[::3] - expected
        to_edge = float(np.hypot(offsets[:, 0], offsets[:, 1]).min())
        return (to_edge + math.dist(blob.body.centre, expected) / 2) / self.length

    def _was_near(self, animal: int, blob: Blob) -> bool:
        body = self.bodies[animal]
        return body is not None and math.dist(blob.body.centre, body.centre) < _REACH * self.length

    def _split(self, blob: Blob, animals: list[int]) -> list[Body]:
        """Fit a Gaussian mixture, from where the animals were. Each keeps the shape that it had."""
        direction = np.array([math.cos(blob.body.axis), math.sin(blob.body.axis)])
        offsets = np.linspace(-0.25, 0.25, len(animals)) * blob.body.sizes[1]
        round_shape = np.eye(2) * (self.length / 5) ** 2
        bodies = [
            self.bodies[animal] or Body(blob.body.centre + offset * direction, round_shape)
            for animal, offset in zip(animals, offsets, strict=True)
        ]
        shapes = [np.linalg.eigvalsh(body.covariance) for body in bodies]
        for _ in range(_EM_ROUNDS):
            densities = np.stack([body.log_density(blob.points) for body in bodies])
            shares = np.exp(densities - densities.max(0)) + 1e-9
            shares /= shares.sum(0)
            bodies = [
                _with_shape(blob.trunk(share), shape)
                for share, shape in zip(shares, shapes, strict=True)
            ]
        return bodies


def _with_shape(body: Body, variances: Floats) -> Body:
    """The body at its own place and angle, but with nearly these variances along its axes."""
    own, axes = np.linalg.eigh(body.covariance)
    mixed = _SHAPE_MEMORY * variances + (1 - _SHAPE_MEMORY) * own
    return Body(body.centre, axes * mixed @ axes.T)
