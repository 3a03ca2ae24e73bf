"""Judging, by the true masks of generated scenes, whether an edit did what it should."""

from collections import defaultdict
from functools import partial

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from unbraid.coda.recipes.diffusion import TrainedCODA
from unbraid.coda.retouching import carry_out, plan_retouch
from unbraid.shared.data import Resize, Scene, Scenes
from unbraid.shared.discovery import to_labels, visible_slots
from unbraid.shared.errors import Limits
from unbraid.shared.processes import on_main

_GONE = 0.25  # an object is gone if less of its mask than this is painted
_IN_PLACE = 0.5  # and it stays if more than this has its colour
_MARGIN = 2  # pixels by which an object that stays may be drawn too large


def judge(scene: Scene, label: int, picture: Tensor) -> tuple[bool, bool]:
    """Whether object `label` is gone from `picture` `(3, H, W)`, and whether the others stay.

    Each pixel counts as the nearest of the scenes' colours and this scene's ground. The object is
    gone when under a quarter of its mask is painted, and what is painted away from the others is
    under half its area, so that it has not merely moved. Another object stays when over half of
    its mask has its colour.
    """
    mask = torch.from_numpy(scene.mask)
    image = torch.from_numpy(scene.image).float()
    true, drawn = (_paints(scene, pixels) for pixels in (image, 255 * picture.movedim(0, -1)))
    own = mask == label
    others = (mask != label) & (mask != 0)
    near = functional.max_pool2d(others[None].float(), 2 * _MARGIN + 1, 1, _MARGIN)[0].bool()
    stray = ((drawn != 0) & ~near).sum()
    gone = (drawn[own] != 0).float().mean() < _GONE and stray < own.sum() / 2
    right = [(drawn == true)[mask == other].float().mean() for other in mask[others].unique()]
    return bool(gone), all(share > _IN_PLACE for share in right)


def _paints(scene: Scene, pixels: Tensor) -> Tensor:
    """For each pixel of `(H, W, 3)`: 0 for the scene's ground, or the nearest colour from 1."""
    paints = np.concatenate([scene.image[scene.mask == 0][:1], Scenes.COLOURS])
    return (pixels[:, :, None] - torch.from_numpy(paints).float()).square().sum(-1).argmin(-1)


def judge_brought(scene: Scene, donor: Scene, label: int, picture: Tensor) -> bool:
    """Whether the donor's object has its colour on over half of its mask, and the others stay.

    What is painted away from every object must be under half the newcomer's area. What it covers
    of another object does not count.
    """
    mask = torch.from_numpy(scene.mask)
    new = torch.from_numpy(donor.mask == label)
    wanted = np.where(new[..., None], donor.image, scene.image)
    true, drawn = (
        _paints(scene, p) for p in (torch.from_numpy(wanted), 255 * picture.movedim(0, -1))
    )
    near = functional.max_pool2d((true != 0)[None].float(), 2 * _MARGIN + 1, 1, _MARGIN)[0].bool()
    parts = [new, *((mask == other) & ~new for other in mask.unique()[1:])]
    there = all((drawn == true)[part].float().mean() > _IN_PLACE for part in parts if part.any())
    return there and bool(((drawn != 0) & ~near).sum() < new.sum() / 2)


def inner_pixel(scene: Scene, label: int) -> tuple[int, int]:
    """Where a user would click on an object: `(x, y)`, as far inside as can be."""
    depth = ndimage.distance_transform_edt(np.pad(scene.mask == label, 1))[1:-1, 1:-1]
    y, x = divmod(int(depth.argmax()), depth.shape[1])
    return x, y


@on_main
def retouch_scores(
    model: TrainedCODA, scenes: Scenes, strength: float | None = None
) -> dict[str, dict[str, float]]:
    """Remove each object of each scene with `retouch`, and bring one in from the next scene."""
    plans = []
    judges = []
    for index in range(len(scenes)):
        scene = scenes.scene(index)
        donor = scenes.scene((index + 1) % len(scenes))
        limits = Limits()
        for label in np.unique(scene.mask)[1:].tolist():
            plans.append(
                plan_retouch(model, scene.image, [inner_pixel(scene, label)], (), None, (), limits)
            )
            judges.append(("retouch_removal", partial(_removed, scene, label)))
        plans.append(
            plan_retouch(model, scene.image, (), (), donor.image, [inner_pixel(donor, 1)], limits)
        )
        judges.append(("retouch_bringing", partial(judge_brought, scene, donor, 1)))
    found: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for plan, (name, passes), result in zip(
        plans, judges, carry_out(model, plans, strength), strict=True
    ):
        drawn = np.array(result.picture)
        for row, picture in (("model", drawn), ("sketch", plan.sketch), ("unedited", plan.photo)):
            found[row][name].append(passes(torch.from_numpy(picture).movedim(-1, 0) / 255))
        found["model"]["untouched"].append(bool((drawn == plan.photo)[~result.region].all()))
    return {
        row: {name: float(np.mean(passed)) for name, passed in verdicts.items()}
        for row, verdicts in found.items()
    }


def _removed(scene: Scene, label: int, picture: Tensor) -> bool:
    return all(judge(scene, label, picture))


@on_main
def single_slot_score(model: TrainedCODA, scenes: Scenes) -> float:
    """The share of objects whose slot, drawn without the others, shows that object and no other."""
    cases = []
    slots = []
    for index in range(len(scenes)):
        scene = scenes.scene(index)
        found = model.find(model.cache.get(scenes, index, model.view))
        mask = torch.from_numpy(scene.mask)
        labels = to_labels(found.masks, scene.mask.shape).cpu()
        ground = scene.image[scene.mask == 0][0]
        empty = scene._replace(image=np.full_like(scene.image, ground), mask=0 * scene.mask)
        for label in mask.unique()[1:].tolist():
            cases.append((empty, scene, label))
            slots.append(found.slots[int(labels[mask == label].mode().values), None])
    drawn = model.generate(torch.stack(slots))
    view = Resize(scenes.size, scenes.size)
    return float(np.mean([judge_brought(*c, view(p)) for c, p in zip(cases, drawn, strict=True)]))


@on_main
def removal_scores(model: TrainedCODA, scenes: Scenes) -> dict[str, dict[str, float]]:
    """For each object of each scene, remove as `edit` does the slot that covers most of it."""
    cases = []
    slots = []
    visible = []
    keep = []
    for index in range(len(scenes)):
        scene = scenes.scene(index)
        found = model.find(model.cache.get(scenes, index, model.view))
        mask = torch.from_numpy(scene.mask)
        labels = to_labels(found.masks, scene.mask.shape).cpu()
        slots.append(found.slots)
        visible.append(visible_slots(labels, model.num_slots))
        for label in mask.unique()[1:].tolist():
            cases.append((index, scene, label))
            own = labels[mask == label].mode().values
            keep.append(visible[-1] & (torch.arange(model.num_slots) != own))
    whole = torch.stack(slots)
    places = torch.tensor([index for index, _, _ in cases])
    edited = model.generate(whole[places], torch.stack(keep), draw=places)
    unedited = model.generate(whole, torch.stack(visible), draw=torch.arange(len(whole)))
    pictures = {"model": edited, "unedited": unedited[places]}
    scores = {}
    view = Resize(scenes.size, scenes.size)
    for row, drawn in pictures.items():
        verdicts = torch.tensor(
            [
                judge(scene, label, view(p))
                for (_, scene, label), p in zip(cases, drawn, strict=True)
            ]
        )
        shares = torch.cat([verdicts.all(1, keepdim=True), verdicts], 1).double().mean(0).tolist()
        scores[row] = dict(zip(("removal", "removed", "others_kept"), shares, strict=True))
    return scores
