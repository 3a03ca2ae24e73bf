"""Fine-tuning the pretrained net on corrected photos, and keeping it only if it is better."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import torch
from torch import nn

from unbraid.psa.config import PSAConfig, uses_usual_backbone
from unbraid.psa.finding import ObjectNet, appearance_vectors
from unbraid.psa.finding.net import Example, map_losses
from unbraid.psa.finding.slots import prior_for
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
    model.net.long_level.fill_(0.5)  # it has learned where this user draws outlines
    result = check(taught, held, images, TrainedObjects(run, config, model, data.parts))
    if config.hold_out and not result.keeps_taught:
        model.taught.fill_(False)
        model.net.load_state_dict(ObjectNet.pretrained().state_dict())
    if run.record.get("classes"):
        accuracy = _fit_classes(model, len(run.record["classes"]), taught, held, images)
        result = dataclasses.replace(result, class_accuracy=accuracy)
    result.save(run)
    run.save_model(model, run.step)


def _fit_classes(
    model: ObjectModel,
    count: int,
    taught: Sequence[Lesson],
    held: Sequence[Lesson],
    images: ImageSet,
) -> float | None:
    """Fit the classes to all labels. Return the held-out accuracy of a fit to the taught ones."""
    lessons = [*taught, *held]
    pictures = (Photo(images, lesson.index).picture for lesson in lessons)
    vectors = torch.cat(list(map(appearance_vectors, pictures, (each.objects for each in lessons))))
    categories = torch.tensor([each.category for lesson in lessons for each in lesson.objects])
    split = sum(len(lesson.objects) for lesson in taught)
    accuracy = None
    if held:
        model.fit_classes(vectors[:split], categories[:split], count)
        is_right = torch.tensor(model.classify(vectors[split:])) == categories[split:]
        accuracy = float(is_right.float().mean())
    model.fit_classes(vectors, categories, count)
    return accuracy
