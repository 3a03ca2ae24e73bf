"""One photo, divided into segments, of which some are objects."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unbraid.shared.discovery._finder import Cues, Finder, Objects, Outliner, to_labels
from unbraid.shared.discovery.objects._edges import Edges, Labels
from unbraid.shared.discovery.objects._instances import Instance, means_under
from unbraid.shared.discovery.objects._regions import (
    Regions,
    cell_shares,
    connected_parts,
    mean_under,
)

_LEAST_OBJECTNESS = -0.2
_FRAME_WEIGHT, _AREA_WEIGHT, _USUAL_RANK = 0.5, 0.75, -1.5
_MOST_PLAIN_REGIONS = 100
_SALIENCY_GRID = 32
_EDGE_SIDE = 160  # at this size a texture has lost most of its gradient, and an outline has not


class Segments(NamedTuple):
    """The S segments of a photo, numbered from the most like an object to the least."""

    labels: Tensor
    """uint8 `(H, W)`, at the photo's size."""
    scores: Tensor
    """`(S,)` in 0..1, falling. They rank segments across photos too."""
    objects: Tensor
    """Boolean `(S,)`: those that are not background."""


class Parse:
    """What a model finds in one photo. Each part is computed when it is first asked for.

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
        self.model, self.inputs, self.pixels = model, inputs, pixels
        self.raw, self.cues = found or self._survey()
        self._detect = getattr(model, "detect", None)
        self._least = getattr(model, "min_score", 0)

    def _survey(self) -> tuple[Objects, Cues | None]:
        model, inputs = self.model, self.inputs
        return model.survey(inputs) if isinstance(model, Outliner) else (model.find(inputs), None)

    def again(self, model: Finder) -> "Parse":
        """The same photo under another model that takes the same inputs."""
        other = Parse(model, self.inputs, self.pixels)
        other.edges = self.edges
        return other

    def merged(self, share: float) -> "Parse":
        """The same slots, merged only up to this share of the usual cost."""
        cues = self.cues and self.cues._replace(merge_cost=share * self.cues.merge_cost)
        other = Parse(self.model, self.inputs, self.pixels, (self.raw, cues))
        other.edges, other.saliency, other._parts = self.edges, self.saliency, self._parts
        return other

    def with_masks(self, masks: Tensor) -> "Parse":
        """The same photo with a baseline's soft `masks` `(K, h, w)`, treated as the model's are."""
        other = object.__new__(Parse)
        other.model, other.inputs, other.pixels = self.model, self.inputs, self.pixels
        other.raw = Objects(masks, torch.eye(len(masks)))
        other.cues = self.cues and self.cues._replace(merge_cost=0, draws=False)
        other.edges, other.saliency = self.edges, self.saliency
        other._detect, other._least = None, 0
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
            return self._slot_of[0].byte()[self.segments.labels.long()]
        return self.segments.labels

    @functools.cached_property
    def _slot_of(self) -> tuple[Tensor, Tensor]:
        """For each segment, a slot's number that no other has; and the slot that covers most."""
        from scipy.optimize import linear_sum_assignment

        overlap = mean_under(self.coarse[0], self.raw.masks)
        areas = torch.from_numpy(self.coarse[1].area)[:, None]
        numbers = linear_sum_assignment((overlap * areas.sqrt()).numpy(), maximize=True)[1]
        return torch.from_numpy(numbers), overlap.argmax(1)

    @functools.cached_property
    def found(self) -> Objects:
        """The soft masks and the slots that `labels` numbers. Spare ones are zero."""
        if self.cues is None:
            return Objects(*(part.cpu() for part in self.raw))
        labels, tokens = self.coarse[0], self.cues.tokens
        if self.cues.draws:
            (numbers, nearest), slots = self._slot_of, self.raw.slots.cpu().clone()
            masks = torch.zeros(len(slots), *tokens.shape[1:])
            masks[numbers], slots[numbers] = cell_shares(labels, tokens.shape[1:]), slots[nearest]
            return Objects(masks, slots)
        spare = len(self.raw.slots) - int(labels.max()) - 1
        masks = functional.pad(cell_shares(labels, tokens.shape[1:]), (0, 0, 0, 0, 0, spare))
        return Objects(masks, functional.pad(mean_under(labels, tokens), (0, 0, 0, spare)))

    @functools.cached_property
    def _parts(self) -> Labels:
        return connected_parts(self.edges.spread(self.raw.masks))

    @functools.cached_property
    def coarse(self) -> tuple[Labels, Regions]:
        """The ranked segments at the size that they are found at, and their measures."""
        if self.cues is None:
            tokens, limit, most = self.raw.masks, 0.0, _MOST_PLAIN_REGIONS
        else:
            tokens, limit, most = self.cues.tokens, self.cues.merge_cost, len(self.raw.slots)
        labels = Regions(self._parts, self.saliency).merge(tokens, limit, most)
        order = np.argsort(-_rank(Regions(labels, self.saliency)), kind="stable")
        labels = np.argsort(order).astype(np.uint8)[labels]
        return labels, Regions(labels, self.saliency)

    @functools.cached_property
    def segments(self) -> Segments:
        """The connected segments, on the photo's edges."""
        labels, regions = self.coarse
        objects = regions.objectness > _LEAST_OBJECTNESS
        return Segments(
            torch.from_numpy(self.edges.enlarge(labels)),
            torch.from_numpy(_rank(regions) - _USUAL_RANK).sigmoid().float(),
            torch.from_numpy(objects),
        )

    @functools.cached_property
    def candidates(self) -> list[Instance]:
        """Whatever may be an object, best first: what the model detects, or else its segments."""
        found = self._detect(self) if self._detect else self.segment_objects()
        return sorted(found, key=lambda one: -one.score)

    @property
    def objects(self) -> list[Instance]:
        """The candidates that reach the model's least score."""
        return [one for one in self.candidates if one.score >= self._least]

    def segment_objects(self) -> list[Instance]:
        """The segments that are not background."""
        labels, scores, objects = self.segments
        masks = ((labels.numpy() == s, float(scores[s])) for s in objects.nonzero()[:, 0].tolist())
        return [Instance.of(mask, score=score) for mask, score in masks if mask.any()]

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

    def explained(self, objects: Sequence[Instance]) -> float:
        """The share of the photo's squared gradients that lies on these objects or just beside."""
        covered, side = np.zeros(self.pixels.shape[1:], np.uint8), (_EDGE_SIDE, _EDGE_SIDE)
        for one in objects:
            covered[one.window] |= one.mask
        touched = cv2.resize(255 * covered, side, interpolation=cv2.INTER_AREA) > 0
        near = cv2.dilate(touched.view(np.uint8), np.ones((5, 5), np.uint8)) > 0
        small = cv2.resize(self.edges.sharp, side, interpolation=cv2.INTER_AREA)
        lab = cv2.cvtColor(small.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
        energy = np.square(np.gradient(cv2.GaussianBlur(lab, (0, 0), 1), axis=(0, 1))).sum((0, 3))
        return float(energy[near].sum() / max(energy.sum(), 1e-9))

    @property
    def trust(self) -> float:
        """In 0..1: high if the objects are sure, few nearly are, and little else is there."""
        if not (objects := self.objects):
            return 0.0
        sure, all_scores = (sum(one.score for one in some) for some in (objects, self.candidates))
        expected_f1 = 2 * sure / (len(objects) + all_scores)
        # The more varied its features, the more things a photo has that were never found.
        features = self.inputs if self.cues is None else self.cues.descriptors
        variety = float(functional.normalize(features.float(), dim=0).flatten(1).var(1).sum())
        doubt = self.explained(objects) ** 0.25 * min(1.4 * (1.3 - variety), 1)
        return float(sure / len(objects) * expected_f1 * doubt)


def _rank(regions: Regions) -> np.typing.NDArray[np.float64]:
    return np.asarray(
        regions.saliency - _FRAME_WEIGHT * regions.on_frame + _AREA_WEIGHT * np.log(regions.area)
    )


def _unlike_the_frame(features: Tensor) -> Tensor:
    """How far each cell of `(C, h, w)` is from the nearest quarter of the frame's cells."""
    grid = [min(side, _SALIENCY_GRID) for side in features.shape[1:]]
    if grid != list(features.shape[1:]):
        features = functional.adaptive_avg_pool2d(features.float(), (grid[0], grid[1]))
    features = features.float()
    rim = [features[:, 0], features[:, -1], features[:, :, 0], features[:, :, -1]]
    distances = torch.cdist(features.flatten(1).T.contiguous(), torch.cat(rim, 1).T.contiguous())
    near = distances.topk(math.ceil(distances.shape[1] / 4), largest=False).values.mean(1)
    return (1.3 * (near - near.mean()) / near.std(correction=0).clamp_min(1e-6)).view(grid)
