"""Applying `find`, and a head that has learned from it."""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.psa.config import PSAConfig
from unbraid.psa.recipes.base import Parts, Trained, new_model, saved_model
from unbraid.psa.recipes.objects._head import ObjectHead, head_tokens, read_maps
from unbraid.psa.recipes.objects._proposals import propose
from unbraid.psa.recipes.paste._inference import ObjectFinder
from unbraid.shared.data import ImageSet
from unbraid.shared.discovery import Cues, Evaluation, Instance, Objects, Parse
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.report import Report
from unbraid.shared.training import Run


class Finder(ObjectFinder):
    """`find`: the slots of the paste encoder before any training, and every object beside them."""

    min_score = 0.5

    def detect(self, parse: Parse) -> list[Instance]:
        """Whatever may be an object."""
        return propose(parse)


class TrainedObjects(Trained):
    """A run of the preset `objects`. Make one with `load` or `train`.

    Its slots, and so its `masks/`, are those of `find`. Its objects are its head's.
    """

    model: ObjectHead
    min_score = Finder.min_score

    def __init__(self, run: Run, config: PSAConfig, model: ObjectHead, cache: FeatureCache) -> None:
        super().__init__(run, config, model, cache)
        self.num_slots, self.classes = config.num_slots, run.record.get("classes", ())
        self.finder = Finder(config, cache, prior=model.prior)

    def survey(self, inputs: Tensor) -> tuple[Objects, Cues]:
        """The slots of one input `(C, h, w)`, and what outlining them needs."""
        return self.finder.survey(inputs)

    def find(self, inputs: Tensor) -> Objects:
        """The soft masks and slots of one input `(C, h, w)` from `cache`."""
        return self.finder.find(inputs)

    def detect(self, parse: Parse) -> list[Instance]:
        """Whatever may be an object."""
        if not self.model.active:
            return propose(parse)
        return head_objects(self.model, parse.edges.photo, parse.inputs, self.config.sharing)

    def untrained(self) -> Self:
        """A head with random weights, beside the same slots."""
        head = new_model(self.config, self.cache).to(self.device)
        kept = {name: value for name, value in self.model.named_buffers() if name != "active"}
        head.load_state_dict(kept, strict=False)
        return type(self)(self.run, self.config, head, self.cache)

    def initialised(self) -> Self:
        """`find`, which is what training starts from."""
        start = self.untrained()
        start.model.active.fill_(False)
        return start


@torch.no_grad()
def head_objects(
    head: ObjectHead, photo: NDArray[np.uint8], inputs: Tensor, sharing: str
) -> list[Instance]:
    """What the head finds in a photo `(H, W, 3)`, whose features are `inputs`."""
    batch = head.working_photo(photo)[None], head_tokens(inputs)[None]
    maps = head(*(part.to(head.scale.device) for part in batch))[0].cpu()
    return read_maps(maps, photo.shape[:2], sharing)


def load(run: Run, config: PSAConfig, parts: Parts) -> TrainedObjects:
    """Open a run of this recipe."""
    return TrainedObjects(run, config, saved_model(run, config, parts), parts.cache)


def add_scores(result: Evaluation, model: TrainedObjects, images: ImageSet) -> None:
    """It has none but those of every model."""


def add_pictures(report: Report, model: TrainedObjects, result: Evaluation) -> list[str]:
    """Each row's objects, and whether the head is in use. Returns what looks wrong."""
    taught = "the corrected masks" if model.config.labelled else "the surest masks of `find`"
    agreement = f"agrees with {taught} at an F1 of {float(model.model.agreement):.2f}"
    result.add_pictures(
        report, "`initialised` is `find`, and `untrained` a random head. All share its slots."
    )
    if model.model.active:
        report.summary += f" The trained head {agreement}."
        return result.warnings
    kept = (
        "This run keeps its start, and gives the objects of `find`, because the trained head only "
        f"{agreement}. That happens when the objects are of many kinds, when `find` is sure of "
        "few, or when training is short. A few corrected photos may help; give them with "
        "--labelled."
    )
    return [kept, *result.warnings]
