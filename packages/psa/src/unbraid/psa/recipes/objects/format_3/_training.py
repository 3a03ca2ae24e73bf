"""Teaching the head, from corrected photos or from the surest masks of `find`."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from unbraid.psa.config import PSAConfig
from unbraid.psa.finding.slots import prior_for
from unbraid.psa.recipes.base import Parts, TrainingData, new_model
from unbraid.psa.recipes.objects.format_3._head import (
    REACH,
    STRIDE,
    ObjectHead,
    depth_of,
    head_tokens,
)
from unbraid.psa.recipes.objects.format_3._inference import TrainedHead
from unbraid.shared import processes, training
from unbraid.shared.data import ImageSet, evenly_spaced
from unbraid.shared.discovery import (
    Instance,
    Photo,
    as_photo,
    as_region,
    class_names,
    ious,
    true_objects,
)
from unbraid.shared.losses import Losses, weighted_sum
from unbraid.shared.processes import Shard, distributed_map, local_rng
from unbraid.shared.progress import track
from unbraid.shared.training import BatchShard, Epochs, Run, seeded

_CROP = 48  # cells a side of a training crop, which holds an object of the usual size with room
_USUAL_SIDE = 32.0  # working pixels across the median object; the head sees about twice as far
_LEAST_SIDE = 280  # of the working photo, so that outlines stay fine
_MOST_ZOOM = 2.0  # and cheap
_SURE = 0.55  # the score from which a blob or a segment teaches an object
_DOUBTFUL = 0.3  # and from which it is not taught as background
_LEAST_AGREEMENT = 0.7  # F1 with those on which it was taught; under it the head only blurs them
_PASTED = 0.6  # the share of crops about an object that get a shifted copy
_NUDGE = (0.9, 1.3)  # its shift, in widths of an object
_ODD_SIZE = 3.0  # times the usual width, beyond which an object teaches nothing
_HEAD_SURE = 0.7  # its own score from which an object counts in that F1
_JUDGED = 40


class Batch(NamedTuple):
    """Crops of working photos, with their targets."""

    photos: Tensor
    """`(B, 3, 2 h, 2 w)`."""
    tokens: Tensor
    """Of the whole photos, `(B, rows, columns, C)`."""
    windows: Tensor
    """`(B, 2, 3)`: where each crop lies in its photo."""
    targets: Tensor
    """`(B, 6, h, w)`: foreground, depth, the two offsets, the class, and 1 where known."""


class Example(NamedTuple):
    """One photo, and what is known or believed of its objects."""

    size: tuple[int, ...]
    number: int
    objects: list[Instance]
    unknown: list[Instance]


class Objective(nn.Module):
    """Cross-entropies for foreground, depth and class, and a smooth L1 error for the offsets."""

    def __init__(self, model: ObjectHead, config: PSAConfig) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Batch, step: int = 0) -> Losses:
        """Score one batch."""
        with local_rng(batch.photos.device):
            maps = self.model(*batch[:3])
        plain, offsets, classes, known = batch.targets.split([2, 2, 1, 1], 1)
        errors = functional.binary_cross_entropy_with_logits(maps[:, :2], plain, reduction="none")
        misses = functional.smooth_l1_loss(maps[:, 2:4], offsets, reduction="none", beta=0.1)
        inside = known * plain[:, :1]
        terms = {"foreground": errors[:, :1] * known, "depth": errors[:, 1:] * known}
        terms["offsets"] = misses * inside
        if maps.shape[1] > 4:
            wrong = functional.cross_entropy(maps[:, 4:], classes[:, 0].long(), reduction="none")
            terms["class"] = wrong * inside[:, 0]
        return weighted_sum(terms, {"depth": 2.0})


def build_model(config: PSAConfig, parts: Parts) -> ObjectHead:
    """A new head for the backbone's features."""
    shape = parts.input_shape(config)
    return ObjectHead(shape[0] // 6 * 2, shape[0] // 2)


def fit(run: Run, config: PSAConfig, data: TrainingData) -> None:
    """Train a stored run further. Its head is kept only if it has learned."""
    cache = data.parts.cache
    model = new_model(config, cache)
    for name, value in prior_for(config, cache, data.used)._asdict().items():
        model.get_buffer(name).copy_(value)
    start = TrainedHead(run, config, model.to(data.parts.device), cache).initialised()
    if data.labelled is None:
        images = data.used
        examples = _usual(distributed_map(partial(_found, start, images), range(len(images))))
    else:
        images = data.labelled
        with seeded(config.seed):
            model.with_classes(len(run.record["classes"]))
        look = partial(_corrected, images, list(class_names(images)))
        examples = distributed_map(look, range(len(images)))
    _set_scale(model, examples)

    def read(index: int) -> tuple[NDArray[np.uint8], Tensor]:
        return as_photo(images.pixels(index)), cache.get(images, index, start.view)

    crops = _Crops(model, examples, read, config)
    training.fit(Objective(model, config), crops, config, run, model=model)

    trained = TrainedHead(run, config, model, cache)
    matched = 0
    total = 0
    for index in evenly_spaced(len(examples), _JUDGED):
        taught = examples[index].objects
        found = trained.head_objects(*read(examples[index].number))
        sure = [instance for instance in found if instance.score >= _HEAD_SURE]
        paired = ious(sure, taught) > 0.5
        matched += min(paired.any(0).sum(), paired.any(1).sum())
        total += len(sure) + len(taught)
    model.agreement.fill_(2 * matched / max(total, 1))
    model.active.fill_(data.labelled is not None or float(model.agreement) >= _LEAST_AGREEMENT)
    run.save_model(model, run.step)


def _found(start: TrainedHead, images: ImageSet, indices: Sequence[int]) -> Iterator[Example]:
    for index in track(indices, "Finding objects", len(indices)):
        photo = Photo(images, index)
        candidates = start.parse(photo).candidates
        sure = [one for one in candidates if one.score >= _SURE]
        doubtful = [one for one in candidates if _DOUBTFUL <= one.score < _SURE]
        yield Example(photo.size, index, sure, doubtful)


def _usual(examples: Sequence[Example]) -> list[Example]:
    """With each object that is far larger than most among the unknown. It may be a clump."""
    areas = [one.area for example in examples for one in example.objects]
    most = _ODD_SIZE**2 * np.quantile(areas or [0], 0.7)
    return [
        example._replace(
            objects=[one for one in example.objects if one.area <= most],
            unknown=example.unknown + [one for one in example.objects if one.area > most],
        )
        for example in examples
    ]


def _corrected(images: ImageSet, labels: list[int], indices: Sequence[int]) -> Iterator[Example]:
    for index in indices:
        objects = true_objects(images, index, labels)
        crowds = as_region(images.truth(index).crowd)
        yield Example(tuple(images.pixels(index).shape[1:]), index, objects, crowds)


def _set_scale(model: ObjectHead, examples: Sequence[Example]) -> None:
    """Bring the median object to the usual size.

    Micrographs keep their objects' size in pixels, whatever their own; photos of another camera
    keep it as a share of the frame. The measure that varies less between these photos is taken.
    """
    sizes = [
        (np.median([one.area for one in objects]) ** 0.5, math.sqrt(math.prod(size)))
        for size, _, objects, _ in examples
        if objects
    ]
    own, frames = np.log(sizes or [(_USUAL_SIDE, _LEAST_SIDE)]).T
    large = np.median(own - frames) > math.log(1 / 12)
    allowance = 0.05 if large else -0.05
    relative = (own - frames).std() < own.std() + allowance
    frame = math.exp(np.median(frames))
    zoom = _USUAL_SIDE / math.exp(np.median(own))
    zoom = min(max(zoom, _LEAST_SIDE / frame), _MOST_ZOOM)
    model.relative.fill_(bool(relative))
    model.scale.fill_(zoom * (frame if relative else 1))


class _Crops:
    """Batches of random crops, half of them about an object, mirrored at random."""

    def __init__(
        self,
        model: ObjectHead,
        examples: Sequence[Example],
        read: Callable[[int], tuple[NDArray[np.uint8], Tensor]],
        config: PSAConfig,
    ) -> None:
        self.photos = []
        self.tokens = []
        for photo, inputs in (read(example.number) for example in examples):
            self.photos.append(model.working_photo(photo).half())
            self.tokens.append(head_tokens(inputs).half())
        pairs = zip(examples, self.photos, strict=True)
        self.targets = [_targets(example, photo.shape[1:]) for example, photo in pairs]
        self.inner = [(targets[1] > 0.7).nonzero().numpy() for targets in self.targets]
        self.sides = [
            4 * float(t[2:4, t[0] > 0].float().abs().mean()) * REACH for t in self.targets
        ]
        self.seed = config.seed
        self.order = Epochs(len(examples), 1, config.seed)
        self.rows = Shard.of(config.batch_size, processes.rank(), processes.count())

    def __call__(self, number: int) -> BatchShard:
        places = range(number * self.rows.total, (number + 1) * self.rows.total)[self.rows.chosen]
        crops = zip(*map(self._crop, places), strict=True)
        return BatchShard(Batch(*map(torch.stack, crops)), self.rows)

    def _crop(self, place: int) -> Batch:
        random = np.random.default_rng([self.seed, place])
        index = int(self.order(place)[0])
        grid = np.array(self.targets[index].shape[1:])
        inner = self.inner[index]
        centre = random.choice(inner) if place % 2 and len(inner) else random.integers(grid)
        corner = centre - _CROP // 2 + random.integers(-_CROP // 4, _CROP // 4, 2)
        top, left = corner.clip(0, (grid - _CROP).clip(0)).tolist()

        def cut(maps: Tensor, stride: int) -> Tensor:
            side = _CROP * stride
            y = top * stride
            x = left * stride
            part = maps[:, y : y + side, x : x + side].float()
            return functional.pad(part, (0, side - part.shape[2], 0, side - part.shape[1]))

        photo = cut(self.photos[index], STRIDE)
        targets = cut(self.targets[index], 1)
        if place % 2 and len(inner) and random.random() < _PASTED:
            # `find` is least sure of objects that touch, so copies are laid against those it has.
            turn = random.uniform(0, 2 * math.pi)
            step = random.uniform(*_NUDGE) * self.sides[index]
            nudge = [round(step * math.sin(turn)), round(step * math.cos(turn))]
            over = _shifted(targets, nudge)
            cover = functional.interpolate(over[None, :1], None, STRIDE, "bilinear")[0]
            photo = photo.lerp(_shifted(photo, [STRIDE * s for s in nudge]), cover)
            targets = torch.where(over[0] > 0, over, targets)
        height, width = grid.tolist()
        across = [_CROP / width, 0, (2 * left + _CROP) / width - 1]
        window = torch.tensor([across, [0, _CROP / height, (2 * top + _CROP) / height - 1]])
        for axis in (axis for axis in (1, 2) if random.random() < 0.5):
            photo = photo.flip(axis)
            targets = targets.flip(axis)
            targets[1 + axis] *= -1
            window[:, 2 - axis] *= -1
        gain = random.lognormal(0, 0.3)
        shift = random.normal(0, 0.15)
        return Batch(photo * gain + shift, self.tokens[index], window, targets)


def _shifted(maps: Tensor, shift: Sequence[int]) -> Tensor:
    down, right = (max(min(s, maps.shape[1] - 1), 1 - maps.shape[1]) for s in shift)
    return functional.pad(maps, (right, -right, down, -down))


def _targets(example: Example, size: Sequence[int]) -> Tensor:
    """Those of `Batch` for a whole working photo of `size`. Smaller objects lie over larger."""
    grid = size[0] // STRIDE, size[1] // STRIDE
    maps = np.zeros((6, *grid), np.float32)
    maps[5] = 1
    by_size = sorted(example.objects, key=lambda one: -one.area)
    for number, one in enumerate([*example.unknown, *by_size]):
        scales = [n / side for n, side in zip(grid[::-1], example.size[::-1], strict=True)]
        left, top, width, height = (v * scales[i % 2] for i, v in enumerate(one.box))
        x = int(left)
        y = int(top)
        shape = min(math.ceil(left + width), grid[1]) - x, min(math.ceil(top + height), grid[0]) - y
        shift = np.array([left - x, top - y]) + (np.array(scales) - 1) / 2
        warp = np.column_stack([np.diag(scales), shift])
        mask = cv2.warpAffine(255 * one.mask.view(np.uint8), warp, shape) > 127
        part = maps[:, y : y + shape[1], x : x + shape[0]]
        if number < len(example.unknown):
            part[5, mask] = 0
        elif mask.any():
            cells = np.argwhere(mask)
            offsets = ((cells.mean(0) - cells) / REACH).T
            part[:, mask] = np.array([1, 0, 0, 0, one.category, 1])[:, None]
            part[1, mask] = depth_of(mask)[mask]
            part[2:4, mask] = offsets
    return torch.from_numpy(maps).half()
