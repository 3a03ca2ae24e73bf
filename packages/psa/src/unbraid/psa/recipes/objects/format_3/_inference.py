"""Applying a stored head."""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.psa.config import PSAConfig
from unbraid.psa.recipes.base import Parts, Trained, new_model, saved_model
from unbraid.psa.recipes.objects.format_3._head import ObjectHead, head_tokens, read_maps
from unbraid.psa.recipes.objects.format_3._proposals import propose
from unbraid.psa.recipes.paste._inference import components_of, survey_slots
from unbraid.shared.data import ImageSet
from unbraid.shared.discovery import Cues, Evaluation, Instance, Objects, Parse
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.report import Report
from unbraid.shared.training import Run


class TrainedHead(Trained):
    """A run of the preset `objects` from before version 0.4. Its slots were never trained."""

    model: ObjectHead
    min_score = 0.5

    def __init__(self, run: Run, config: PSAConfig, model: ObjectHead, cache: FeatureCache) -> None:
        super().__init__(run, config, model, cache)
        self.num_slots = config.num_slots
        self.classes = run.record.get("classes", ())
        self._slots = new_model(config.replace(recipe="paste"), cache).eval()
        components_of(self._slots).use(model.prior)
        self._slots.to(self.device)

    def survey(self, inputs: Tensor) -> tuple[Objects, Cues]:
        """The slots of one input `(C, h, w)`, and what outlining them needs."""
        return survey_slots(self._slots, self.config, inputs)

    def find(self, inputs: Tensor) -> Objects:
        """The soft masks and slots of one input `(C, h, w)` from `cache`."""
        return self.survey(inputs)[0]

    def propose(self, parse: Parse) -> list[Instance]:
        """Whatever may be an object."""
        if not self.model.active:
            return propose(parse)
        return self.head_objects(parse.edges.photo, parse.inputs)

    @torch.no_grad()
    def head_objects(self, photo: NDArray[np.uint8], inputs: Tensor) -> list[Instance]:
        """What the head finds in a photo `(H, W, 3)`, whose features are `inputs`."""
        working = self.model.working_photo(photo)[None].to(self.device)
        maps = self.model(working, head_tokens(inputs)[None].to(self.device))[0].cpu()
        return read_maps(maps, photo.shape[:2], self.run.record["sharing"])

    def method(self) -> str:
        """How it finds objects."""
        return "Objects were found by a run of the preset objects of Unbraid 0.3."

    def untrained(self) -> Self:
        """A head with random weights, beside the same slots."""
        head = new_model(self.config, self.cache).to(self.device)
        kept = {name: value for name, value in self.model.named_buffers() if name != "active"}
        head.load_state_dict(kept, strict=False)
        return type(self)(self.run, self.config, head, self.cache)

    def initialised(self) -> Self:
        """The blobs and slots that training started from."""
        start = self.untrained()
        start.model.active.fill_(False)
        return start

    def before_training(self) -> dict[str, Self]:
        """The rows `initialised` and `untrained`. A run that kept its start is its own first."""
        start = self.initialised() if self.model.active else self
        return {"initialised": start, "untrained": self.untrained()}


def load(run: Run, config: PSAConfig, parts: Parts) -> TrainedHead:
    """Open a run of this recipe."""
    return TrainedHead(run, config, saved_model(run, config, parts), parts.cache)


def add_scores(result: Evaluation, model: TrainedHead, images: ImageSet) -> None:
    """It has none but those of every model."""


def add_pictures(report: Report, model: TrainedHead, result: Evaluation) -> list[str]:
    """Show each row's objects, and say whether the head is in use. Return what looks wrong."""
    result.add_pictures(
        report, "`initialised` is the `find` of version 0.3, and `untrained` a random head."
    )
    state = "uses its trained head" if model.model.active else "keeps its start"
    report.summary += (
        f" This run of version 0.3 {state}. Today's `psa find` is usually better, and a new run "
        "with --labelled starts from it."
    )
    return result.warnings
