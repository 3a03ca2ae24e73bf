"""Slots on a frozen backbone's features, with no training. They find large things of many parts."""

import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import cv2
import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn import functional

from unbraid.psa.config import PSAConfig
from unbraid.psa.layers import ProbabilisticSlotAttention
from unbraid.shared.data import ImageSet, Resize, evenly_spaced
from unbraid.shared.discovery import Cues, Instance, Objects, Parse, Segmenter, ious
from unbraid.shared.encoders import Backbone, FeatureCache
from unbraid.shared.encoders.components import CLUSTER_THRESHOLDS, Prior, cluster
from unbraid.shared.training import seeded

TOKEN_LENGTH = 6.0
"""The length of a token. It sets how far apart two kinds of thing lie, in deviations of a slot."""

_PHOTOS_FOR_PRIOR = 32
# Segments are also taken where merging has gone this share of its way.
_FINER_MERGE = 0.3
# A segment is stable if the other depth of merging gives it with this IoU.
_STABLE_IOU = 0.8
# This many of the best segments are looked at again from closer,
_CLOSER_VIEWS = 4
# with this share of their size around them,
_VIEW_MARGIN = 0.15
# and at this share of the usual side.
_VIEW_SIDE = 2 / 3
# The log odds that a segment is one whole object, fitted on the training part of COCO.
_BIAS = 3.0
_OWN_WEIGHT = 1.2
_BLENDING_WEIGHT = -4.0
_STABLE_WEIGHT = 0.6


class SlotFinder(Segmenter):
    """Probabilistic slot attention on fixed components of the features. It has nothing to learn.

    Args:
        config: The slots' settings.
        cache: Its backbone's features begin with queries, keys and tokens, and end with attention.
        prior: The components.
    """

    keeps_features = False

    def __init__(self, config: PSAConfig, cache: FeatureCache, prior: Prior) -> None:
        self.config = config
        self.cache = cache
        self.num_slots = config.num_slots
        self.view = Resize(config.image_size, config.image_size)
        self._device = backbone_of(cache).mean.device
        self._prior = Prior(*(tensor.to(self._device) for tensor in prior))
        # Two copies of the components and two coordinates, as in the paste encoder at its start.
        self.model = ProbabilisticSlotAttention(
            2 * prior.axes.shape[1] + 2, config.num_slots, start="tokens", var_floor=0.5
        )

    @torch.no_grad()
    def survey(self, inputs: Tensor) -> tuple[Objects, Cues]:
        """The slots of one input `(C, h, w)`, and what outlining them needs."""
        grid = inputs.shape[1:]
        features = inputs.to(self._device, torch.float32)
        components, saliency = self._prior.apply(features.flatten(1).T[None])
        unit = functional.normalize(components, dim=-1)
        tokens = TOKEN_LENGTH * cluster(torch.cat([unit, unit], -1), grid, CLUSTER_THRESHOLDS)
        with seeded(self.config.seed):
            noise = torch.randn(1, self.num_slots, tokens.shape[-1])
        mixture = self.model(tokens.flatten(1, 2), noise.to(self._device))
        return Objects(mixture.attention[0].T.unflatten(1, grid), mixture.mean[0]), Cues(
            tokens=tokens[0].movedim(-1, 0),
            saliency=saliency[0].view(grid),
            descriptors=descriptors(features, self._prior.mean),
            features=components[0].T.unflatten(1, grid),
            merge_cost=self.config.merge_cost,
        )

    def find(self, inputs: Tensor) -> Objects:
        """The soft masks and slots of one input `(C, h, w)` from `cache`."""
        return self.survey(inputs)[0]

    def reseeded(self) -> Self:
        """The same model with the next seed."""
        other = copy.copy(self)
        other.config = self.config.replace(seed=(self.config.seed + 1) % 2**32)
        return other


def backbone_of(cache: FeatureCache) -> Backbone:
    """The backbone of a cache that is known to have one."""
    assert cache.backbone is not None
    return cache.backbone


def descriptors(features: Tensor, mean: Tensor) -> Tensor:
    """The centred output tokens, given features `(C, h, w)` and a prior's `mean`."""
    tokens = slice(len(mean) // 3 * 2, len(mean))
    return features[tokens] - mean[tokens, None, None]


def prior_for(config: PSAConfig, cache: FeatureCache, images: ImageSet) -> Prior:
    """The components that ship for this backbone, or else ones that are fitted to some photos."""
    backbone = backbone_of(cache)
    if prior := Prior.shipped(backbone.fingerprint):
        return prior
    view = Resize(config.image_size, config.image_size)
    chosen = evenly_spaced(len(images), _PHOTOS_FOR_PRIOR)
    sample = torch.stack([cache.get(images, index, view) for index in chosen])
    return Prior.fit(sample, prior_width(backbone))


def prior_width(backbone: Backbone) -> int:
    """How many channels the queries, keys and tokens have together."""
    return 3 * (backbone.width - 1) // (len(backbone.kinds) - 1)


class Segment(NamedTuple):
    """A segment that may be an object."""

    instance: Instance
    blending: float
    """The cosine between its features and those just around it."""
    stable: bool
    """Whether both depths of merging give it."""


def large_things(parse: Parse) -> list[Instance]:
    """Segments of the photo and of closer views, scored by how likely each is one whole object."""
    usual, finer = segments(parse)
    closer = closer_segments(parse, [segment.instance for segment in usual])
    scored = []
    for instance, blending, stable in (*usual, *finer, *closer):
        odds = _BIAS + _OWN_WEIGHT * special.logit(np.clip(instance.score, 1e-4, 1 - 1e-4))
        odds += _BLENDING_WEIGHT * blending
        if stable:
            odds += _STABLE_WEIGHT
        scored.append(instance._replace(score=float(special.expit(odds))))
    return scored


def segments(parse: Parse) -> tuple[list[Segment], list[Segment]]:
    """The segments that are not background, and the further ones that less merging gives."""
    assert parse.cues is not None
    usual = parse.segment_objects()
    finer = parse.merged(_FINER_MERGE).segment_objects()
    same = ious(usual, finer) > _STABLE_IOU
    features = functional.normalize(parse.cues.descriptors, dim=0)
    grid = features.shape[1:]
    flat = features.flatten(1).float().cpu().numpy()

    def describe(instance: Instance, stable: bool) -> Segment:
        inside = instance.shares(parse.pixels.shape[1:], grid).reshape(grid)
        inside /= inside.max()
        around = cv2.dilate(inside, np.ones((3, 3))) * (1 - inside) ** 2 + 1e-6
        own = flat @ inside.ravel()
        other = flat @ around.ravel()
        return Segment(instance, own @ other / np.linalg.norm(own) / np.linalg.norm(other), stable)

    return (
        [describe(instance, bool(same[index].any())) for index, instance in enumerate(usual)],
        [
            describe(instance, False)
            for index, instance in enumerate(finer)
            if not same[:, index].any()
        ],
    )


def closer_segments(parse: Parse, best_first: Sequence[Instance]) -> Iterator[Segment]:
    """The segments in a closer view of each of the best, less those that the view cuts."""
    model = parse.model
    height, width = parse.pixels.shape[1:]
    patch = backbone_of(model.cache).patch_size
    side = max(round(model.view.height * _VIEW_SIDE / patch), 2) * patch
    for target in best_first[:_CLOSER_VIEWS]:
        x, y, across, down = target.box
        left = max(int(x - _VIEW_MARGIN * across), 0)
        top = max(int(y - _VIEW_MARGIN * down), 0)
        right = min(math.floor(x + (1 + _VIEW_MARGIN) * across) + 1, width)
        bottom = min(math.floor(y + (1 + _VIEW_MARGIN) * down) + 1, height)
        view = parse.pixels[:, top:bottom, left:right]
        if min(view.shape[1:]) < patch:
            continue
        closer = Parse(model, model.cache.compute(view, Resize(side, side)), view)
        for segment in itertools.chain(*segments(closer)):
            found = segment.instance
            moved = found._replace(left=found.left + left, top=found.top + top)
            rows, columns = moved.window
            is_cut = (
                (left > 0 and columns.start == left)
                or (top > 0 and rows.start == top)
                or (right < width and columns.stop == right)
                or (bottom < height and rows.stop == bottom)
            )
            if not is_cut:
                yield segment._replace(instance=moved)
