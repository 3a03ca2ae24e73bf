"""How much of a true object `retouch` takes from one pixel of it, and how well it fills the hole.

Each photo's largest object is cut in two slots, across its longer side. Three other objects get a
slot each, and the background one or three. No diffusion weights are needed. The rules were chosen
on the even photos, so the odd ones are scored.
"""

import argparse
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cv2
import numpy as np
import torch
from sklearn.cluster import KMeans

from unbraid.coda.layers import SlotAttention, SlotDiffusion, SlotEncoder
from unbraid.coda.retouching import plan_retouch
from unbraid.coda.retouching._choosing import distance_from
from unbraid.shared.data import Resize, open_images
from unbraid.shared.discovery import Objects
from unbraid.shared.discovery.objects._regions import cell_shares
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.errors import Limits

VIEW, RIM, ASTRAY = Resize(336, 336), 5, 0.04


def slot_labels(truth: Any, chosen: int, features: torch.Tensor, grounds: int) -> Any:
    """1 and 2 are the chosen object's halves, 3 to 5 other objects, and the rest background."""
    cells = KMeans(grounds, n_init=1, random_state=0).fit_predict(features.flatten(1).T.numpy())
    labels = cv2.resize(6 + cells.reshape(24, 24).astype("u1"), truth.shape[::-1], interpolation=0)
    areas = np.bincount(truth[truth > 0])
    for number, other in enumerate([o for o in np.argsort(-areas) if o != chosen and areas[o]][:3]):
        labels[truth == other] = 3 + number
    places = np.nonzero(truth == chosen)
    along = max(places, key=np.ptp)
    labels[places] = 1 + (along > np.median(along))
    return labels


def measured(pixels: torch.Tensor, labels: Any, features: torch.Tensor) -> list[float]:
    """The coverage, the area taken far from the object, and the rim errors of three fills."""
    masks = cell_shares(labels, features.shape[1:])
    model: Any = SimpleNamespace(
        model=SlotDiffusion(SlotEncoder(384, SlotAttention(384, 8), 8), torch.zeros(1, 8), None),
        cache=SimpleNamespace(backbone="dinov2", get=lambda *_: features),
        find=lambda _: Objects(masks, torch.zeros(len(masks), 8)),
        **{"brightness": "fit", "view": VIEW, "needs_every_slot": False},
    )
    y, x = divmod(int(distance_from(np.pad(labels, 1) != 1).argmax()), labels.shape[1] + 2)
    plan = plan_retouch(model, pixels, [(x - 1, y - 1)], (), None, (), Limits())
    hole, own = plan.weight == 1, np.isin(labels, (1, 2))
    astray = hole & (distance_from(own) > ASTRAY * max(own.shape))
    rim = hole & ~own & (distance_from(~hole) <= RIM)
    kinds = cv2.INPAINT_NS, cv2.INPAINT_TELEA
    fills = [plan.sketch, *(cv2.inpaint(plan.photo, hole.view("u1"), 3, kind) for kind in kinds)]
    errors = [np.abs(fill.astype(float) - plan.photo)[rim].mean() for fill in fills]
    return [hole[own].mean(), astray.sum() / own.sum(), *errors]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path)
    images = open_images(parser.parse_args().coco, "eval")
    cache, cases = FeatureCache.of("facebook/dinov2-small", torch.device("cpu")), []
    for index in range(len(images)):
        truth = images.truth(index).instances.numpy()
        shares = np.bincount(truth[truth > 0], minlength=2) / truth.size
        if (shares := shares * (shares <= 0.4)).max() >= 0.03:
            cases.append((index, truth, int(shares.argmax())))
    found: dict[int, list[list[float]]] = {1: [], 3: []}
    for index, truth, chosen in cases[1::2]:
        features = cache.get(images, index, VIEW)
        for grounds, rows in found.items():
            labels = slot_labels(truth, chosen, features, grounds)
            rows.append(measured(images.pixels(index), labels, features))
    for grounds, rows in found.items():
        covered, astray, ours, ns, telea = np.array(rows).T
        print(
            f"{len(rows)} photos, {grounds} background slots: {covered.mean():.1%} covered, and "
            f"{(covered >= 0.98).mean():.0%} of objects to 98%; {(astray > 0.5).mean():.0%} take "
            f"half as much again from elsewhere. Rim error {np.nanmean(ours):.1f}; cv2.inpaint "
            f"{np.nanmean(ns):.1f} (Navier-Stokes) and {np.nanmean(telea):.1f} (Telea)."
        )
