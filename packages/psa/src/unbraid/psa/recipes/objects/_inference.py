"""Applying a run of this recipe."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from torch import Tensor

from unbraid.psa.config import PSAConfig
from unbraid.psa.finding import Finder, ObjectNet, appearance_vectors, lazy_slots
from unbraid.psa.recipes.base import Parts
from unbraid.psa.recipes.objects._model import ObjectModel, build_model
from unbraid.shared.data import ImageReading, ImageSet, kept_reading
from unbraid.shared.discovery import Detection, Photo
from unbraid.shared.places import references
from unbraid.shared.storage import digest_of
from unbraid.shared.training import Run, seeded


class TrainedObjects(Finder):
    """A run of the recipe `objects`. Make one with `load` or `train`.

    It is the taught net if that beat `find` on the held-out labels, and otherwise `find`.
    """

    def __init__(self, run: Run, config: PSAConfig, model: ObjectModel, parts: Parts) -> None:
        slots = lazy_slots(config, lambda: parts.cache, model.prior)
        super().__init__(model.net.eval(), config, slots, parts.precision)
        self.run = run
        self.model = model
        self.net_alone = bool(model.taught)
        self.classes = run.record["classes"] if model.class_weights.numel() else ()
        self._parts = parts

    @property
    def reading(self) -> ImageReading:
        """How photos were read in training."""
        return kept_reading(self.run.record)

    def detect(self, photo: Photo) -> Detection:
        """Find the objects of one photo, with their classes if the run has learned some."""
        found = super().detect(photo)
        if not self.classes:
            return found
        categories = self.model.classify(appearance_vectors(photo.picture, found.objects))
        pairs = zip(found.objects, categories, strict=True)
        objects = [instance._replace(category=category) for instance, category in pairs]
        return dataclasses.replace(found, objects=objects)

    def identity(self) -> str:
        """A hash of the settings and the weights."""
        return digest_of(repr((super().identity(), self.model.class_weights.tolist())))

    def method(self) -> str:
        """How it finds objects."""
        if not self.model.taught:
            return super().method()
        return f"{super().method()} The net was then fine-tuned on corrected photos."

    def record(self, beside: Path) -> Mapping[str, object]:
        """Where the run is, and the settings that `load` may have changed."""
        changes = {name: getattr(self.config, name) for name in ("merge_cost", "num_slots", "seed")}
        return {
            "run": references(self.run.path, beside),
            "load": changes,
            "vectors": self.vector_kind,
        }

    def before_training(self) -> dict[str, Self]:
        """The rows `initialised`, which is `find`, and `untrained`, a net with random weights."""
        with seeded(self.config.seed):
            untrained = self._with_net(ObjectNet().state_dict())
        untrained.net_alone = True
        if not self.model.taught:
            return {"initialised": self, "untrained": untrained}
        stored = self.run.initial_weights() or ObjectModel().state_dict()
        weights = {name: stored[f"net.{name}"] for name in self.net.state_dict()}
        return {"initialised": self._with_net(weights), "untrained": untrained}

    def keep_statistics(self, images: ImageSet) -> None:
        """It keeps nothing of its training photos but its weights."""

    def _with_net(self, weights: Mapping[str, Tensor]) -> Self:
        """An untaught model with the same slots, and these weights in its net."""
        model = build_model(self.run.settings(PSAConfig), self._parts)
        model.net.load_state_dict(weights)
        if (prior := self.model.prior) is not None:
            model.keep_prior(prior)
        other = type(self)(self.run, self.config, model.to(self._parts.device), self._parts)
        other._slots = self._slots
        return other


def load(run: Run, config: PSAConfig, parts: Parts) -> TrainedObjects:
    """Open a run of this recipe. The usual backbone is fetched only if a photo needs it."""
    model = build_model(run.settings(PSAConfig), parts)
    run.load_model(model)
    return TrainedObjects(run, config, model.to(parts.device), parts)
