"""The `find` of version 0.3: slots, slots on closer views, and blobs, under one score."""

import itertools

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from unbraid.psa.finding.slots import closer_segments, segments
from unbraid.psa.recipes.objects.format_3._blobs import Floats, find_blobs
from unbraid.shared.discovery import Instance, Parse, areas, explained_edges, ious, shared_areas

# Where repeated blobs explain this share of the edges, closer views add nothing.
_PLAIN_SCENE = 0.6
# Nothing under this score is listed, whatever `min_score` says.
_LEAST_SCORE = 0.1
# The IoU from which two segments, or a blob and a segment, are two tries at one object.
_SAME = 0.5
_SAME_BLOB = 0.3
# A blob with this share of its area in something else is a part of that.
_WITHIN = 0.7
# A glow or a shadow is seldom over six times its object.
_HALO = 0.15
# Log odds, chosen on the training parts of nuts, nuclei and COCO.
_BLOB = {"bias": -1.3, "own": 0.8, "peers": 2.0, "crowd": -0.5, "part": -1.0, "scene": 1.2}
_SEGMENT = {"bias": 2.8, "own": 1.2, "blends": -4.0, "stable": 0.6}
_SEGMENT |= {"blob": 2.0, "clump": -5.0, "scene": -1.5}


def propose(parse: Parse) -> list[Instance]:
    """The objects of one photo, each scored by how likely it is to be one whole object."""
    blobs, own_odds = find_blobs(parse.edges.photo, parse.saliency.numpy())
    peers, crowd = _repetition(parse, blobs, special.expit(own_odds))
    # Any cluttered photo has blobs. In a photo of many small objects, sure ones repeat.
    repeated = list(itertools.compress(blobs, (own_odds > 1) & (peers > -0.3)))
    scene = explained_edges(parse.edges.photo, repeated)
    usual, finer = segments(parse)
    candidates = [*usual, *finer]
    if scene < _PLAIN_SCENE:
        candidates += closer_segments(parse, [segment.instance for segment in usual])
    masks = [segment.instance for segment in candidates]
    scores = np.array([mask.score for mask in masks])

    blob_areas = areas(blobs)
    shared = shared_areas(masks, blobs)
    iou = shared / (areas(masks)[:, None] + blob_areas - shared)
    is_part = (shared > _WITHIN * blob_areas) & (iou < _SAME)
    in_likely_parts = np.where(is_part & (own_odds > -0.5), shared, 0).sum(1)
    clump = (in_likely_parts / areas(masks)).clip(max=1)
    features = {
        "own": special.logit(scores.clip(1e-4, 1 - 1e-4)),
        "blends": np.array([segment.blending for segment in candidates]),
        "stable": np.array([segment.stable for segment in candidates], float),
        "blob": (iou * special.expit(own_odds + 2)).max(1, initial=0),
        "clump": clump * scene,
        "scene": scene,
    }
    segment_odds = _SEGMENT["bias"] + sum(_SEGMENT[name] * x for name, x in features.items())

    wholeness = scores * (1 - clump)
    wholeness[len(usual) :] = 0
    features = {
        "own": own_odds,
        "peers": peers,
        "crowd": crowd,
        "part": np.where(is_part, wholeness[:, None], 0).max(0, initial=0),
        "scene": np.log(scene + 0.05),
    }
    blob_odds = _BLOB["bias"] + sum(_BLOB[name] * x for name, x in features.items())
    return _distinct(
        _scored(masks, segment_odds), _scored(blobs, blob_odds), iou, shared / blob_areas
    )


def _scored(objects: list[Instance], odds: ArrayLike) -> list[Instance]:
    pairs = zip(objects, special.expit(odds).tolist(), strict=True)
    return [instance._replace(score=probability) for instance, probability in pairs]


def _repetition(
    parse: Parse, blobs: list[Instance], probabilities: Floats
) -> tuple[Floats, Floats]:
    """The log count of other blobs of each one's size and look, and of those of its size alone."""
    vectors = parse.vectors(blobs).numpy()
    sizes = np.log(areas(blobs))
    others = np.argsort(-probabilities, kind="stable")[:1000]
    alike = np.exp(-np.square((sizes[:, None] - sizes[others]) / 0.8) / 2) * probabilities[others]
    alike[others, np.arange(len(others))] = 0
    looks = np.square((vectors @ vectors[others].T).clip(0))
    peers = np.log(0.3 + (alike * looks).sum(1)).clip(max=1.5)
    crowd = np.log(0.3 + alike.sum(1)).clip(max=1.5)
    return peers, crowd


def _distinct(
    masks: list[Instance], blobs: list[Instance], iou: Floats, within: Floats
) -> list[Instance]:
    """Drop repeats of a better one, parts of a better segment, and haloes around better blobs."""
    everything = masks + blobs
    count = len(masks)
    repeats = ious(masks, masks) > _SAME
    sizes = areas(everything)
    inner = shared_areas(everything, blobs)
    inner[inner <= _WITHIN * sizes[count:]] = 0
    alive = np.ones(len(everything), bool)
    cores = np.zeros(len(everything))
    kept = []
    for index in np.argsort([-instance.score for instance in everything], kind="stable").tolist():
        if not alive[index] or everything[index].score < _LEAST_SCORE:
            continue
        kept.append(everything[index])
        if index < count:
            alive[:count] &= ~repeats[index]
            alive[count:] &= (iou[index] <= _SAME_BLOB) & (within[index] <= _WITHIN)
        else:
            cores += inner[:, index - count]
            alive &= cores <= _HALO * sizes
            alive[:count] &= iou[:, index - count] <= _SAME
    return kept
