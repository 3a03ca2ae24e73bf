"""From a pixel or a slot to the whole of an object."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from unbraid.coda.layers import SlotDiffusion
from unbraid.coda.retouching._cues import cues
from unbraid.shared.discovery import Choice, Editor, Objects, Parse, SlottedPhoto, choice_numbers
from unbraid.shared.discovery.objects._regions import cell_shares
from unbraid.shared.errors import Limits
from unbraid.shared.report import to_picture

Mask = NDArray[np.bool_]

_MOST_OBJECTS = 32  # in one photo
_LEAST_COSINE = 0.9  # of a pixel's token with that of the clicked one, for it to be the same thing
_SLOTS_SHARE = 0.15  # of a slot's pixels in a region, from which it holds what is there
_FAINT = 0.2  # a slot's least attention to a fragment; a thin limb fills no more of a cell

# A neighbouring segment joins an object if `_continuity`, less a penalty for its size, is high.
_LEAST_CONTINUITY = 0.85
_SIZE_PENALTY = 0.6  # for each factor of e by which it is over twice the object's area
_LIKENESS_WEIGHT = 0.67  # of the two segments' mean features, beside the likeness at their seam
_SEAM_CELLS = (1.5, 3.1)  # the cells on a seam are mixed, so those that are compared lie apart

# What else the object's slots hold is a fragment of it, if it is small and near.
_LARGEST_FRAGMENT = 0.6  # of the object's area
_FRAGMENT_REACH = 0.75  # of the square root of that area


class PhotoObjects(SlottedPhoto):
    """A photo's connected objects, whatever slots they fall into."""

    def __init__(self, model: Editor, source: Any, limits: Limits) -> None:
        super().__init__(model, source, limits)
        assert isinstance(model.model, SlotDiffusion)
        photo_cues = cues(model.model, self.inputs.to(self.slots.device))
        masks = self.found.masks
        self.plain_ground = model.cache.backbone is None
        """Whether the model is one for objects on a plain ground."""
        if self.plain_ground:  # a slot's halo would join an object to its neighbour
            masks = functional.interpolate(masks[None], photo_cues.saliency.shape, mode="bilinear")
            ground = (photo_cues.saliency < 0).float()[None]
            masks = torch.cat([masks[0] * (1 - ground), ground])
        else:  # no segments are merged here, since `_whole` joins them by their features
            photo_cues = photo_cues._replace(merge_cost=0)
        found = Objects(masks, torch.empty(_MOST_OBJECTS, 0))
        parse = Parse(model, self.inputs, self.pixels, (found, photo_cues))
        self.photo = np.array(to_picture(self.original))
        self.segments = parse.segments
        self.cues = photo_cues
        self.objects: Mask = self.segments.objects[self.segments.labels.long()].numpy()
        self._coarse, self._regions = parse.coarse

    def named(self, flag: str, choices: Sequence[Choice]) -> Mask:
        """The mask `(H, W)` of the objects that a user has chosen, by a pixel or by a slot.

        Args:
            flag: The option that they were typed after, for messages.
            choices: A pixel picks the object that it lies in. A slot picks every object that lies
                mostly in it, and at least the one that it covers best.

        Returns:
            Their union.
        """
        segment_of_pixel = self.segments.labels
        segments = []
        grown = np.zeros(self.labels.shape, bool)
        for choice in choices:
            in_slot = self.chosen(flag, [choice])[self.labels.long()]
            match choice_numbers(flag, choice):
                case [x, y] if self.plain_ground and not self.objects[y, x]:
                    grown |= self._grown(x, y)
                case [x, y]:
                    segments.append(int(segment_of_pixel[y, x]))
                case _:
                    areas = segment_of_pixel.flatten().bincount()
                    covered = segment_of_pixel[in_slot].bincount(minlength=len(areas))
                    shares = covered / areas.clamp_min(1)
                    segments += ((shares > 0.5) | (shares == shares.max())).nonzero()[:, 0].tolist()
        if self.plain_ground:
            return np.isin(segment_of_pixel.numpy(), segments) | grown
        return np.asarray(np.any([grown, *map(self._whole, segments)], 0))

    def _whole(self, segment: int) -> Mask:
        """The mask of a whole object: a segment, the neighbours that continue it, and fragments."""
        regions = self._regions
        continuity = _continuity(self.cues.descriptors.float().cpu(), self._coarse)[segment]
        excess_size = np.log(regions.area / (2 * regions.area[segment])).clip(0)
        continues = continuity - _SIZE_PENALTY * excess_size > _LEAST_CONTINUITY
        joined = continues & (regions.contact[segment] > 0)
        joined[segment] = True
        whole = joined[self.segments.labels.numpy()]
        return np.asarray(whole | self._fragments(whole))

    def _fragments(self, whole: Mask) -> Mask:
        """The pixels near an object that its slots attend to, unless another object is nearer."""
        slots = self.slots_in(whole, 0.5)
        rest = slots[self.labels.long()].numpy() & ~whole
        _, pieces, statistics, _ = cv2.connectedComponentsWithStats(rest.view(np.uint8))
        too_large = statistics[:, cv2.CC_STAT_AREA] > _LARGEST_FRAGMENT * whole.sum()
        other_objects = rest & too_large[pieces]
        reach = np.minimum(_FRAGMENT_REACH * whole.sum() ** 0.5, distance_from(other_objects))
        near = distance_from(whole) <= reach
        attention = self.found.masks[slots].sum(0).float().cpu().numpy()
        attended = cv2.resize(attention, whole.shape[::-1]) > _FAINT
        return np.asarray(near & attended)

    def _grown(self, x: int, y: int) -> Mask:
        """Grow a region of like pixels from one that was taken for background."""
        tokens = functional.normalize(self.cues.tokens, dim=0)
        height, width = self.labels.shape
        own = tokens[:, y * tokens.shape[1] // height, x * tokens.shape[2] // width]
        likeness = (tokens.movedim(0, -1) @ own).cpu().numpy()
        alike = cv2.resize(likeness, (width, height)) > _LEAST_COSINE
        alike &= (self.segments.labels == self.segments.labels[y, x]).numpy()
        alike[y, x] = True
        parts = cv2.connectedComponents(alike.view(np.uint8))[1]
        return np.asarray(parts == parts[y, x])

    def slots_in(self, region: Mask, share: float = _SLOTS_SHARE) -> Tensor:
        """The slots `(K,)` with that `share` of their pixels in a region, or the one with most."""
        count = len(self.slots)
        inside = self.labels[torch.from_numpy(region)].bincount(minlength=count)
        areas = self.labels.flatten().bincount(minlength=count)
        shares = inside / areas.clamp_min(1)
        return (shares >= min(share, float(shares.max()))) & (inside > 0)


def _continuity(features: Tensor, labels: NDArray[np.uint8]) -> NDArray[Any]:
    """How alike each two segments are, by their mean features and across the seam between them.

    Args:
        features: `(C, h, w)`.
        labels: The S segments, as an image.

    Returns:
        `(S, S)`. Two parts of one object score about 1.5.
    """
    cells = features.flatten(1).T
    unit = functional.normalize(cells - cells.mean(0), dim=1)
    # The cube all but leaves out the cells that a segment shares with another.
    members = cell_shares(labels, features.shape[1:]).flatten(1) ** 3
    places = torch.cartesian_prod(*map(torch.arange, features.shape[1:])).float()
    apart = torch.cdist(places, places)
    near = ((apart > _SEAM_CELLS[0]) & (apart < _SEAM_CELLS[1])).float()
    seam = members @ (unit @ unit.T * near) @ members.T / (members @ near @ members.T + 1e-6)
    within = (seam.diagonal() * seam.diagonal()[:, None]).clamp_min(0.01).sqrt()
    means = functional.normalize(members @ unit, dim=1)
    return (_LIKENESS_WEIGHT * means @ means.T + (seam / within).clamp_max(1.2)).numpy()


def distance_from(region: Mask) -> NDArray[Any]:
    """The distance of each pixel from the nearest one in `region`, `(H, W)`."""
    return np.asarray(cv2.distanceTransform((~region).view(np.uint8), cv2.DIST_L2, 3))
