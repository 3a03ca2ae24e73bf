"""Two measures of `psa find` that need true masks: `python benchmarks/objects.py COCO [RUN]`.

It gives the rank correlation between a photo's trust, which needs no labels, and its mBO; and
how often the nearest other object has the right class.
"""

import sys

import numpy as np
import torch
from scipy import stats

from unbraid import psa
from unbraid.psa.recipes.paste._inference import ObjectFinder
from unbraid.shared.data import open_images
from unbraid.shared.discovery import Parse
from unbraid.shared.discovery.scoring._stability import judge
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.metrics import segmentation_scores


def main(data: str, run: str | None = None) -> None:
    """Print both."""
    images, config = open_images(data, "eval"), psa.PRESETS["photos-paste-cpu"]
    cache = FeatureCache.of(config.backbone, torch.device("cpu"), config.feature_kinds)
    model = psa.load(run) if run else ObjectFinder(config, cache, images)
    pairs, vectors, classes = [], [], []
    for index in range(len(images)):
        parse = Parse(model, cache.get(images, index, model.view), images.pixels(index))
        truth, segments = images.truth(index), parse.segments
        unknown = (truth.ignore | truth.crowd)[None]
        scores = segmentation_scores(
            truth.instances[None], parse.labels[None], unknown, protocol="standard"
        )
        verdict = judge("", parse, model.reseeded())
        pairs.append((verdict.trust, float(scores.mbo), verdict.agreement))
        for segment in segments.objects.nonzero()[:, 0]:
            if len(under := truth.classes[segments.labels == segment]):
                vectors.append(segments.vectors[segment])
                classes.append(int(under.mode().values))

    trust, mbo, agreement = np.array([pair for pair in pairs if np.isfinite(pair[1])]).T
    for name, values in (("Trust", trust), ("Agreement", agreement)):
        print(f"{name} against mBO, {len(mbo)} photos: {stats.spearmanr(values, mbo)}")
    quarters = np.array_split(mbo[trust.argsort()], 4)
    print("mBO by quarter of trust:", [round(float(part.mean()), 3) for part in quarters])
    true = np.array(classes)
    for name, among in (("objects that have a class", true > 0), ("all objects", true >= 0)):
        chosen, kinds = torch.stack(vectors)[among], true[among]
        nearest = (chosen @ chosen.T).fill_diagonal_(-2).argmax(1)
        chance = np.mean([(kinds == kind).mean() for kind in kinds[kinds > 0]])
        right = (kinds[nearest] == kinds)[kinds > 0].mean()
        print(f"Right class, among {len(kinds)} {name}: {right:.3f}; chance {chance:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
