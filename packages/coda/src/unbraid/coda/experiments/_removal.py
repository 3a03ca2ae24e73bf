"""Judging, by the true masks of generated scenes, whether an object was removed."""

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.coda.inference import TrainedCODA
from unbraid.shared.data import Resize, Scene, Scenes
from unbraid.shared.discovery import to_labels, visible_slots
from unbraid.shared.processes import on_main

_GONE, _IN_PLACE = 0.25, 0.5
_MARGIN = 2  # pixels by which an object that stays may be drawn too large


def judge(scene: Scene, label: int, picture: Tensor) -> tuple[bool, bool]:
    """Whether object `label` is gone from `picture` `(3, H, W)`, and whether the others stay.

    Each pixel counts as the nearest of the scenes' colours and this scene's ground. The object is
    gone when under a quarter of its mask is painted, and what is painted away from the others is
    under half its area, so that it has not merely moved. Another object stays when over half of
    its mask has its colour.
    """
    mask, image = torch.from_numpy(scene.mask), torch.from_numpy(scene.image).float()
    paints = torch.cat([image[mask == 0][:1], torch.from_numpy(Scenes.COLOURS).float()])
    true, drawn = (
        (pixels[:, :, None] - paints).square().sum(-1).argmin(-1)
        for pixels in (image, 255 * picture.movedim(0, -1))
    )
    own, others = mask == label, (mask != label) & (mask != 0)
    near = functional.max_pool2d(others[None].float(), 2 * _MARGIN + 1, 1, _MARGIN)[0].bool()
    stray = ((drawn != 0) & ~near).sum()
    gone = (drawn[own] != 0).float().mean() < _GONE and stray < own.sum() / 2
    right = [(drawn == true)[mask == other].float().mean() for other in mask[others].unique()]
    return bool(gone), all(share > _IN_PLACE for share in right)


@on_main
def removal_scores(model: TrainedCODA, scenes: Scenes) -> dict[str, dict[str, float]]:
    """For each object of each scene, remove as `edit` does the slot that covers most of it."""
    cases, slots, visible, keep = [], [], [], []
    for index in range(len(scenes)):
        scene, found = scenes.scene(index), model.find(model.cache.get(scenes, index, model.view))
        mask, labels = torch.from_numpy(scene.mask), to_labels(found.masks, scene.mask.shape).cpu()
        slots.append(found.slots)
        visible.append(visible_slots(labels, model.num_slots))
        for label in mask.unique()[1:].tolist():
            cases.append((index, scene, label))
            own = labels[mask == label].mode().values
            keep.append(visible[-1] & (torch.arange(model.num_slots) != own))
    whole, places = torch.stack(slots), torch.tensor([index for index, _, _ in cases])
    pictures = {
        "model": model.generate(whole[places], torch.stack(keep), draw=places),
        "unedited": model.generate(whole, torch.stack(visible), draw=torch.arange(len(whole)))[
            places
        ],
    }
    scores, view = {}, Resize(scenes.size, scenes.size)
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
