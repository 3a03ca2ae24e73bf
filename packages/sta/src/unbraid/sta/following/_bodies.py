"""Where each subject is in a frame, and which is which."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from unbraid.sta.following._ground import Ground, Picture

Values = NDArray[np.floating[Any]]

_LEAST_MASS = 0.15  # of a usual body's
_ROUNDS, _REACH = 5, 1.5


class Body(NamedTuple):
    """A weighted cloud of pixels."""

    centre: Values
    covariance: Values
    mass: float

    @classmethod
    def of(cls, points: Values, weights: Values) -> "Body":
        """From `(n, 2)` and `(n,)`."""
        mass = max(float(weights.sum()), 1e-9)
        centre = weights @ points / mass
        offsets = points - centre
        return cls(centre, (offsets.T * weights) @ offsets / mass + np.eye(2) / 12, mass)

    @property
    def axis(self) -> float:
        """The angle of its long axis, up to half a turn."""
        (xx, xy), (_, yy) = self.covariance.tolist()
        return math.atan2(2 * xy, xx - yy) / 2

    @property
    def sizes(self) -> Values:
        """Its width and its length, were it an ellipse."""
        return np.asarray(4 * np.sqrt(np.linalg.eigvalsh(self.covariance)))

    def log_density(self, points: Values) -> Values:
        """Of its Gaussian at `(n, 2)`, but for a constant."""
        offsets = points - self.centre
        distance = (offsets @ np.linalg.inv(self.covariance) * offsets).sum(1)
        return np.asarray(-(distance + np.log(np.linalg.det(self.covariance))) / 2)


class Blob(NamedTuple):
    """Connected pixels that differ from the ground."""

    points: Values
    weights: Values
    body: Body
    values: Values | None
    """Their contrast, if that tells a trunk from wings."""

    def trunk(self, share: Values | float = 1.0) -> Body:
        """The body in one animal's `share` of the pixels: their stronger half of contrast."""
        if self.values is None:
            return Body.of(self.points, self.weights * share)
        peak = np.quantile(self.values * share, 0.98)
        return Body.of(self.points, (self.values - peak / 2).clip(1e-3) ** 2 * share)


def blobs(ground: Ground, contrast: Picture, most: int, whole: bool) -> list[Blob]:
    """The heaviest blobs. With `whole`, limbs count as the trunk does; without, it alone counts."""
    image, level = (contrast, ground.threshold) if whole else ground.bodies(contrast)
    mask = (image > level).view(np.uint8)
    if whole:  # clothes of the ground's own colour cut a figure in two
        side = round(ground.width / 2) | 1  # an even one would shift the mask
        mask = np.asarray(cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((side, side), np.uint8)))
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
    found = []
    for label in 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA], kind="stable")[: most + 2]:
        left, top, width, height, _ = stats[label]
        rows, columns = np.nonzero(labels[top : top + height, left : left + width] == label)
        points = np.stack([columns + left, rows + top], 1)
        values = image[points[:, 1], points[:, 0]].astype(float)
        weights = np.ones(len(points)) if whole else values - level
        body = Body.of(places := points.astype(float), weights)
        found.append(Blob(places, weights, body, None if whole or ground.patchy else values))
    return sorted(found, key=lambda blob: -len(blob.points))


class Tracker:
    """Keeps `count` subjects apart from frame to frame.

    Args:
        ground: Of their recording.
        count: How many there are.
        whole: As for `blobs`.

    Attributes:
        length: The usual body's, in working pixels.
        extra: The share of the ground's samples that hold more bodies than `count`.
    """

    def __init__(self, ground: Ground, count: int, whole: bool) -> None:
        self._ground, self._whole = ground, whole
        self.bodies: list[Body | None] = [None] * count
        self._steps = np.zeros((count, 2))
        seen = [blobs(ground, ground.contrast(s), count, whole) for s in ground.samples]
        largest = float(np.median([len(found[0].points) for found in seen if found] or [1]))
        usual = [b for found in seen for b in found[:count] if len(b.points) > largest / 3]
        self._area = float(np.median([len(blob.points) for blob in usual] or [1]))
        self.length = float(np.median([blob.body.sizes[1] for blob in usual] or [ground.width]))
        crowded = [
            len(found) > count and len(found[count].points) > self._area / 2 for found in seen
        ]
        self.extra = float(np.mean(crowded))

    def update(self, contrast: Picture) -> list[bool]:
        """Move `bodies` to one frame. Returns which of them were found."""
        found = blobs(self._ground, contrast, len(self.bodies), self._whole)
        found = [blob for blob in found if len(blob.points) > _LEAST_MASS * self._area]
        seen = [False] * len(self.bodies)
        for blob, animals in zip(found, self._assign(found), strict=True):
            shares = [blob.trunk()] if len(animals) == 1 else self._split(blob, animals)
            for animal, body in zip(animals, shares, strict=False):
                if (before := self.bodies[animal]) is not None:
                    self._steps[animal] = (body.centre - before.centre).clip(
                        -self.length, self.length
                    )
                self.bodies[animal], seen[animal] = body, True
        return seen

    def _assign(self, found: list[Blob]) -> list[list[int]]:
        """The animals of each blob. A blob has a place for each, and the later places cost more."""
        from scipy.optimize import linear_sum_assignment

        count, owners = len(self.bodies), list[list[int]]([] for _ in found)
        if not found:
            return owners
        costs = np.empty((count, len(found), count))
        for animal, body in enumerate(self.bodies):
            for place, blob in enumerate(found):
                away = 1.0
                if body is not None:
                    guess = body.centre + self._steps[animal] / 2
                    nearest = np.linalg.norm(blob.points[::3] - guess, axis=1).min()
                    away = (nearest + np.linalg.norm(blob.body.centre - guess) / 2) / self.length
                room = len(blob.points) / self._area
                lacking = (np.arange(1, count + 1) - room).clip(0)
                costs[animal, place] = min(away, 4) + 5 * lacking**2
        for animal, slot in zip(*linear_sum_assignment(costs.reshape(count, -1)), strict=True):
            place, before = divmod(int(slot), count)
            blob, body = found[place], self.bodies[animal]
            near = body is not None and (
                np.linalg.norm(blob.body.centre - body.centre) < _REACH * self.length
            )
            if not before or near or len(blob.points) > (before + 0.5) * self._area:
                owners[place].append(int(animal))
        return owners

    def _split(self, blob: Blob, animals: list[int]) -> list[Body]:
        """A Gaussian mixture, started where the animals were. Each keeps the shape that it had."""
        along = np.array([np.cos(blob.body.axis), np.sin(blob.body.axis)]) * blob.body.sizes[1] / 2
        bodies = []
        for place, animal in zip(np.linspace(-0.5, 0.5, len(animals)), animals, strict=True):
            fresh = Body(blob.body.centre + place * along, np.eye(2) * (self.length / 5) ** 2, 1)
            bodies.append(self.bodies[animal] or fresh)
        shapes = [np.linalg.eigvalsh(body.covariance) for body in bodies]
        for _ in range(_ROUNDS if bodies else 0):
            densities = np.stack([body.log_density(blob.points) for body in bodies])
            shares = np.exp(densities - densities.max(0)) + 1e-9
            bodies = [blob.trunk(share) for share in shares / shares.sum(0)]
            for number, (body, shape) in enumerate(zip(bodies, shapes, strict=True)):
                sizes, axes = np.linalg.eigh(body.covariance)
                bodies[number] = body._replace(
                    covariance=axes * (0.9 * shape + 0.1 * sizes) @ axes.T
                )
        return bodies
