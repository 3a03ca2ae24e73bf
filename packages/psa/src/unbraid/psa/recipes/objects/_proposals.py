"""Finding objects with no training: slots, slots on closer views, and blobs, under one score."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from scipy import special
from torch.nn import functional

from unbraid.psa.recipes.objects._blobs import Floats, find_blobs
from unbraid.shared.data import Resize
from unbraid.shared.discovery import Instance, Parse, ious, overlaps

_FINER = 0.3  # segments are also taken where merging has gone this share of its way
_ZOOMS, _MARGIN = 4, 0.15  # the best segments are looked at again, with this much around them
_PLAIN_SCENE = 0.6  # where repeated blobs explain this share of the edges, closer views add none
_LEAST_SCORE = 0.1  # nothing under it is listed, whatever `min_score` says
_SAME, _SAME_BLOB, _WITHIN = 0.5, 0.3, 0.7  # IoUs of two tries at one object; the share of a part
_HALO = 0.15  # a glow or a shadow is seldom over six times its object
# Log odds, chosen on the training parts of nuts, nuclei and COCO.
_BLOB = {"bias": -1.3, "own": 0.8, "peers": 2.0, "crowd": -0.5, "part": -1.0, "scene": 1.2}
_SEGMENT = {"bias": 2.8, "own": 1.2, "blends": -4.0, "stable": 0.6}
_SEGMENT |= {"blob": 2.0, "clump": -5.0, "scene": -1.5}


def propose(parse: Parse) -> list[Instance]:
    """The objects of one photo, each scored by how likely it is to be one whole object."""
    blobs, own_odds = find_blobs(parse.edges.photo, parse.saliency.numpy())
    likely = own_odds > -0.5
    peers, crowd = _repetition(parse, blobs, special.expit(own_odds))
    # Any cluttered photo has blobs. In a photo of many small objects, sure ones repeat.
    scene = parse.explained(list(itertools.compress(blobs, (own_odds > 1) & (peers > -0.3))))
    whole, finer = _segments(parse)
    seen = [*whole, *finer]
    if scene < _PLAIN_SCENE:
        seen += _closer(parse, [one.instance for one in whole])
    segments, closer = [one.instance for one in seen], np.arange(len(seen)) >= len(whole)

    sizes, areas = (np.array([one.area for one in some], float) for some in (blobs, segments))
    shared, scores = overlaps(segments, blobs), np.array([one.score for one in segments])
    iou, parts = shared / (areas[:, None] + sizes - shared), shared > _WITHIN * sizes
    parts &= iou < _SAME
    clump = ((shared * parts) @ likely / areas).clip(max=1)
    features = {
        "own": special.logit(scores.clip(1e-4, 1 - 1e-4)),
        "blends": np.array([one.blends for one in seen]),
        "stable": np.array([one.stable for one in seen]),
        "blob": (iou * special.expit(own_odds + 2)).max(1, initial=0),
        "clump": clump * scene,
        "scene": scene,
    }
    segment_odds = _SEGMENT["bias"] + sum(_SEGMENT[name] * x for name, x in features.items())

    part = (parts * (scores * (1 - clump) * ~closer)[:, None]).max(0, initial=0)
    features = {"own": own_odds, "peers": peers, "crowd": crowd, "part": part}
    features["scene"] = np.log(scene + 0.05)
    blob_odds = _BLOB["bias"] + sum(_BLOB[name] * x for name, x in features.items())
    chances = special.expit(np.concatenate([segment_odds, blob_odds])).tolist()
    scored = [one._replace(score=p) for one, p in zip(segments + blobs, chances, strict=True)]
    return _distinct(scored[: len(segments)], scored[len(segments) :], iou, shared / sizes)


class _Segment(NamedTuple):
    instance: Instance
    blends: float
    """The cosine between its features and those just around it."""
    stable: bool
    """Whether both depths of merging give it."""


def _segments(parse: Parse) -> tuple[list[_Segment], list[_Segment]]:
    """Those that are not background, and the others that less merging gives."""
    assert parse.cues is not None
    usual, finer = parse.segment_objects(), parse.merged(_FINER).segment_objects()
    same, features = ious(usual, finer) > 0.8, functional.normalize(parse.cues.descriptors, dim=0)
    grid, flat = features.shape[1:], features.flatten(1).float().cpu().numpy()

    def judged(one: Instance, stable: bool) -> _Segment:
        inside = one.shares(parse.pixels.shape[1:], grid).reshape(grid)
        inside /= inside.max()
        around = cv2.dilate(inside, np.ones((3, 3))) * (1 - inside) ** 2 + 1e-6
        own, other = flat @ inside.ravel(), flat @ around.ravel()
        return _Segment(one, own @ other / np.linalg.norm(own) / np.linalg.norm(other), stable)

    new = itertools.compress(finer, np.ravel(~same.any(0)))
    return [*map(judged, usual, map(bool, np.ravel(same.any(1))))], [
        judged(one, False) for one in new
    ]


def _closer(parse: Parse, segments: list[Instance]) -> Iterator[_Segment]:
    """The segments of a closer view of each of the best, less those that the view cuts."""
    model, (height, width) = parse.model, parse.pixels.shape[1:]
    assert model.cache.backbone is not None
    patch = model.cache.backbone.patch_size
    side = max(round(model.view.height * 2 / 3 / patch), 2) * patch
    for left, top, across, down in (one.box for one in segments[:_ZOOMS]):
        x0, x1 = max(int(left - _MARGIN * across), 0), int(left + (1 + _MARGIN) * across) + 1
        y0, y1 = max(int(top - _MARGIN * down), 0), int(top + (1 + _MARGIN) * down) + 1
        if min((view := parse.pixels[:, y0:y1, x0:x1]).shape[1:]) < patch:
            continue
        closer = Parse(model, model.cache.compute(view, Resize(side, side)), view)
        for segment in itertools.chain(*_segments(closer)):
            rows, columns = (one := segment.instance).window
            cuts = (x0 > 0 == one.left), (y0 > 0 == one.top)
            if not (any(cuts) or x0 + columns.stop == x1 < width or y0 + rows.stop == y1 < height):
                yield segment._replace(instance=one._replace(left=one.left + x0, top=one.top + y0))


def _repetition(parse: Parse, blobs: list[Instance], chances: Floats) -> tuple[Floats, Floats]:
    """The log count of other blobs of each one's size and look, and of those of its size alone."""
    vectors, sizes = parse.vectors(blobs).numpy(), np.log([one.area for one in blobs])
    others = np.argsort(-chances, kind="stable")[:1000]
    alike = np.exp(-np.square((sizes[:, None] - sizes[others]) / 0.8) / 2) * chances[others]
    alike[others, np.arange(len(others))] = 0
    looks = np.square((vectors @ vectors[others].T).clip(0))
    peers, crowd = (np.log(0.3 + w.sum(1)).clip(max=1.5) for w in (alike * looks, alike))
    return peers, crowd


def _distinct(
    segments: list[Instance], blobs: list[Instance], iou: Floats, within: Floats
) -> list[Instance]:
    """Drop repeats of a better one, parts of a better segment, and haloes around better blobs."""
    everything, count = segments + blobs, len(segments)
    repeats, alive = ious(segments, segments) > _SAME, np.ones(len(everything), bool)
    inner, areas = overlaps(everything, blobs), np.array([one.area for one in everything])
    inner *= inner > _WITHIN * areas[count:]
    kept, cores = [], np.zeros(len(everything))
    for index in np.argsort([-one.score for one in everything], kind="stable").tolist():
        if alive[index] and everything[index].score >= _LEAST_SCORE:
            kept.append(everything[index])
            if index < count:
                alive &= ~np.r_[
                    repeats[index], (iou[index] > _SAME_BLOB) | (within[index] > _WITHIN)
                ]
            else:
                cores += inner[:, index - count]
                alive &= cores <= _HALO * areas
                alive[:count] &= iou[:, index - count] <= _SAME
    return kept
