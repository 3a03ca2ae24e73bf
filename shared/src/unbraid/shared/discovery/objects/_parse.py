"""One photo, divided by a model's slots into segments, of which some are objects."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from unbraid.shared.discovery._finder import Cues, Finder, Objects, Outliner, to_labels
from unbraid.shared.discovery.objects._edges import Edges, Labels
from unbraid.shared.discovery.objects._instances import Instance, by_score, means_under
from unbraid.shared.discovery.objects._photo import explained_edges
from unbraid.shared.discovery.objects._regions import (
    Regions,
    cell_shares,
    connected_parts,
    mean_under,
)

# A segment with less objectness is background. It is below 0, since a missed object costs more.
_LEAST_OBJECTNESS = -0.2
# A segment's rank is its saliency, less this times the share of its outline on the frame,
_FRAME_WEIGHT = 0.5
# plus this times the logarithm of its share of the photo.
_AREA_WEIGHT = 0.75
# The rank that gives a score of one half.
_USUAL_RANK = -1.5
# Slots without cues are split into at most this many connected regions.
_MOST_PLAIN_REGIONS = 100
# Saliency is compared on a grid of at most this side, since every pair of cells is visited.
_SALIENCY_GRID = 32
# Brings a standardised distance from the frame to the spread of a model's own saliency.
_SALIENCY_SPREAD = 1.3


class Segments(NamedTuple):
    """The S segments of a photo, numbered from the most like an object to the least."""

    labels: Tensor
    """uint8 `(H, W)`, at the photo's size."""
    scores: Tensor
    """`(S,)` in 0..1, falling. They rank segments across photos too."""
    objects: Tensor
    """Boolean `(S,)`: those that are not background."""


@runtime_checkable
class Proposer(Protocol):
    """A model of slots whose objects are not simply its segments."""

    def propose(self, parse: "Parse") -> list[Instance]:
        """Whatever may be an object."""


class Parse:
    """What a model of slots finds in one photo. Each part is computed when it is first asked for.

    Args:
        model: With cues, its slots give way to their segments. Without, both are kept.
        inputs: `(C, h, w)`, from the model's cache.
        pixels: The photo that those are of, `(3, H, W)`.
        found: Its slots and cues, in place of the model's own.
    """

    def __init__(
        self,
        model: Finder,
        inputs: Tensor,
        pixels: Tensor,
        found: tuple[Objects, Cues | None] | None = None,
    ) -> None:
        self.model = model
        self.inputs = inputs
        self.pixels = pixels
        if found is None:
            found = (
                model.survey(inputs) if isinstance(model, Outliner) else (model.find(inputs), None)
            )
        self.raw, self.cues = found
        self._proposer = model if isinstance(model, Proposer) else None
        self._min_score: float = getattr(model, "min_score", 0)

    def again(self, model: Finder) -> "Parse":
        """The same photo under another model that takes the same inputs."""
        other = Parse(model, self.inputs, self.pixels)
        other.edges = self.edges
        return other

    def merged(self, share: float) -> "Parse":
        """The same slots, merged only up to this share of the usual cost."""
        cues = self.cues and self.cues._replace(merge_cost=share * self.cues.merge_cost)
        other = self._with(self.raw, cues)
        other._parts = self._parts
        return other

    def with_masks(self, masks: Tensor) -> "Parse":
        """The same photo with a baseline's soft `masks` `(K, h, w)`, treated as the model's are."""
        cues = self.cues and self.cues._replace(merge_cost=0, draws=False)
        other = self._with(Objects(masks, torch.eye(len(masks))), cues)
        other._proposer = None
        other._min_score = 0
        return other

    def _with(self, slots: Objects, cues: Cues | None) -> "Parse":
        other = Parse(self.model, self.inputs, self.pixels, (slots, cues))
        other.edges = self.edges
        other.saliency = self.saliency
        return other

    @functools.cached_property
    def edges(self) -> Edges:
        """The photo's edges."""
        return Edges(self.pixels)

    @functools.cached_property
    def saliency(self) -> Tensor:
        """How unlike the photo's frame each cell is, averaged with the model's own opinion."""
        if self.cues is None:
            return _unlike_the_frame(self.inputs.cpu())
        own = self.cues.saliency.cpu()
        unlike = _unlike_the_frame(self.cues.descriptors.cpu())
        return (own + functional.interpolate(unlike[None, None], own.shape)[0, 0]) / 2

    @functools.cached_property
    def labels(self) -> Tensor:
        """The slot of each pixel, `(H, W)`. With cues, that is its segment."""
        if self.cues is None:
            return to_labels(self.raw.masks, self.pixels.shape[1:]).cpu()
        if self.cues.draws:
            numbers, _ = self._slots_of_segments
            return numbers.byte()[self.segments.labels.long()]
        return self.segments.labels

    @functools.cached_property
    def _slots_of_segments(self) -> tuple[Tensor, Tensor]:
        """For each segment, a slot's number that no other has; and the slot that covers most."""
        from scipy.optimize import linear_sum_assignment

        labels, regions = self.coarse
        overlap = mean_under(labels, self.raw.masks)
        areas = torch.from_numpy(regions.area)[:, None]
        _, numbers = linear_sum_assignment((overlap * areas.sqrt()).numpy(), maximize=True)
        return torch.from_numpy(numbers), overlap.argmax(1)

    @functools.cached_property
    def found(self) -> Objects:
        """The soft masks and the slots that `labels` numbers. Spare ones are zero."""
        if self.cues is None:
            return Objects(self.raw.masks.cpu(), self.raw.slots.cpu())
        labels, _ = self.coarse
        grid = self.cues.tokens.shape[1:]
        if self.cues.draws:
            numbers, nearest = self._slots_of_segments
            slots = self.raw.slots.cpu().clone()
            slots[numbers] = slots[nearest]
            masks = torch.zeros(len(slots), *grid)
            masks[numbers] = cell_shares(labels, grid)
            return Objects(masks, slots)
        spare = len(self.raw.slots) - int(labels.max()) - 1
        masks = functional.pad(cell_shares(labels, grid), (0, 0, 0, 0, 0, spare))
        slots = functional.pad(mean_under(labels, self.cues.tokens), (0, 0, 0, spare))
        return Objects(masks, slots)

    @functools.cached_property
    def _parts(self) -> Labels:
        return connected_parts(self.edges.spread(self.raw.masks))

    @functools.cached_property
    def coarse(self) -> tuple[Labels, Regions]:
        """The ranked segments at the size that they are found at, and their measures."""
        parts = Regions(self._parts, self.saliency)
        if self.cues is None:
            labels = parts.merge(self.raw.masks, 0.0, _MOST_PLAIN_REGIONS)
        else:
            labels = parts.merge(self.cues.tokens, self.cues.merge_cost, len(self.raw.slots))
        order = np.argsort(-_rank(Regions(labels, self.saliency)), kind="stable")
        labels = np.argsort(order).astype(np.uint8)[labels]
        return labels, Regions(labels, self.saliency)

    @functools.cached_property
    def segments(self) -> Segments:
        """The connected segments, on the photo's edges."""
        labels, regions = self.coarse
        return Segments(
            torch.from_numpy(self.edges.enlarge(labels)),
            torch.from_numpy(_rank(regions) - _USUAL_RANK).sigmoid().float(),
            torch.from_numpy(regions.objectness > _LEAST_OBJECTNESS),
        )

    @functools.cached_property
    def candidates(self) -> list[Instance]:
        """Whatever may be an object, best first: what the model proposes, or else its segments."""
        return by_score(self._proposer.propose(self) if self._proposer else self.segment_objects())

    @property
    def objects(self) -> list[Instance]:
        """The candidates that reach the model's least score."""
        return [instance for instance in self.candidates if instance.score >= self._min_score]

    def segment_objects(self) -> list[Instance]:
        """The segments that are not background."""
        labels, scores, is_object = self.segments
        objects = []
        for segment in is_object.nonzero()[:, 0].tolist():
            mask = labels.numpy() == segment
            if mask.any():
                objects.append(Instance.of(mask, score=float(scores[segment])))
        return objects

    def vectors(self, objects: Sequence[Instance]) -> Tensor:
        """What each is searched and grouped by, `(n, C)`, of length one."""
        size = self.pixels.shape[1:]
        if self.cues is not None:
            vectors = means_under(objects, size, self.cues.descriptors)
        elif len(self.inputs) > 3:
            vectors = means_under(objects, size, self.inputs)
        else:  # a slot says more than a mean colour does
            vectors = means_under(objects, size, self.raw.masks) @ self.raw.slots.float().cpu()
        return functional.normalize(vectors, dim=1)

    @property
    def clutter(self) -> float:
        """The total variance of the photo's unit features: near 0 if plain, near 1 if varied."""
        features = self.inputs if self.cues is None else self.cues.descriptors
        return float(functional.normalize(features.float(), dim=0).flatten(1).var(1).sum())

    @property
    def trust(self) -> float:
        """In 0..1: high if the objects are sure, few nearly are, and little else is there."""
        objects = self.objects
        if not objects:
            return 0.0
        expected_right = sum(instance.score for instance in objects)
        expected_true = sum(instance.score for instance in self.candidates)
        precision = expected_right / len(objects)
        f1 = 2 * expected_right / (len(objects) + expected_true)
        coverage = explained_edges(self.edges.photo, objects) ** 0.25
        # The more varied its features, the more things a photo has that were never found.
        plainness = min(1.4 * (1.3 - self.clutter), 1)
        return float(precision * f1 * coverage * plainness)


def _rank(regions: Regions) -> NDArray[np.float64]:
    return np.asarray(
        regions.saliency - _FRAME_WEIGHT * regions.on_frame + _AREA_WEIGHT * np.log(regions.area)
    )


def _unlike_the_frame(features: Tensor) -> Tensor:
    """How far each cell of `(C, h, w)` is from the nearest quarter of the frame's cells."""
    grid = (min(features.shape[1], _SALIENCY_GRID), min(features.shape[2], _SALIENCY_GRID))
    features = features.float()
    if grid != features.shape[1:]:
        features = functional.adaptive_avg_pool2d(features, grid)
    rim = [features[:, 0], features[:, -1], features[:, :, 0], features[:, :, -1]]
    distances = torch.cdist(features.flatten(1).T.contiguous(), torch.cat(rim, 1).T.contiguous())
    near = distances.topk(math.ceil(distances.shape[1] / 4), largest=False).values.mean(1)
    standardised = (near - near.mean()) / near.std(correction=0).clamp_min(1e-6)
    return (_SALIENCY_SPREAD * standardised).view(grid)
