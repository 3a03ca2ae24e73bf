"""Fine-tuning the pretrained net on corrected photos, and keeping it only if it is better."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import nn

from unbraid.psa.config import PSAConfig, uses_usual_backbone
from unbraid.psa.finding import ObjectNet
from unbraid.psa.finding._slots import prior_for
from unbraid.psa.finding.net import Example, map_losses
from unbraid.psa.recipes.base import TrainingData
from unbraid.psa.recipes.objects._check import check
from unbraid.psa.recipes.objects._crops import Crops
from unbraid.psa.recipes.objects._inference import TrainedObjects
from unbraid.psa.recipes.objects._lessons import Lesson, hold_out, read_lessons
from unbraid.psa.recipes.objects._model import ObjectModel, build_model
from unbraid.shared import training
from unbraid.shared.data import ImageSet
from unbraid.shared.discovery import Photo
from unbraid.shared.losses import Losses
from unbraid.shared.training import Epochs, Run, Sampled


class Objective(nn.Module):
    """The cross-entropies of the net's maps. A few photos are too few to update batch norm."""

    def __init__(self, model: ObjectModel, config: PSAConfig) -> None:
        super().__init__()
        self.model = model

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.model.net.eval()
        return self

    def forward(self, batch: Example, step: int = 0) -> Losses:
        """Score a batch of crops."""
        terms = map_losses(self.model.net(batch.pixels), batch)
        return Losses(torch.stack(list(terms.values())).sum(), terms)


def fit(run: Run, config: PSAConfig, data: TrainingData) -> None:
    """Teach the net from `data.labelled`. Without labels, the run keeps `find` as it is."""
    model = build_model(config, data.parts)
    if not uses_usual_backbone(config):
        model.keep_prior(prior_for(config, data.parts.cache, data.used))
    model.to(data.parts.device)
    images = data.labelled
    if images is None:
        run.save_model(model, step=0)
        return

    start = TrainedObjects(run, config, model, data.parts)
    lessons = read_lessons(images, start, config.complete, config.max_images)
    taught, held = hold_out(lessons, images, config.hold_out)
    crops = Crops(taught, images, config.seed, config.flip)
    batches = Sampled(crops.batch, Epochs(len(crops), config.batch_size, config.seed))
    training.fit(Objective(model, config), batches, config, run, model=model)

    model.taught.fill_(True)
    result = check(taught, held, images, TrainedObjects(run, config, model, data.parts))
    if config.hold_out and not result.taught_is_better:
        model.taught.fill_(False)
        model.net.load_state_dict(ObjectNet.pretrained().state_dict())
    if run.record.get("classes"):
        _fit_classes(TrainedObjects(run, config, model, data.parts), lessons, images)
    result.save(run)
    run.save_model(model, run.step)


def _fit_classes(trained: TrainedObjects, lessons: Sequence[Lesson], images: ImageSet) -> None:
    vectors = [trained.class_vectors(Photo(images, each.index), each.objects) for each in lessons]
    categories = [instance.category for lesson in lessons for instance in lesson.objects]
    count = len(trained.run.record["classes"])
    trained.model.fit_classes(torch.cat(vectors), torch.tensor(categories), count)
