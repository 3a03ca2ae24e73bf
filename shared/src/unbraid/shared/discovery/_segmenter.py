"""Models that find objects by dividing a photo among slots."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Self

import torch
from torch import Tensor, nn

from unbraid.shared.data import ImageReading, ImageSet, Resize, kept_reading
from unbraid.shared.discovery._detector import Detector
from unbraid.shared.discovery._finder import Objects
from unbraid.shared.discovery.objects._instances import Instance
from unbraid.shared.discovery.objects._parse import Parse
from unbraid.shared.discovery.objects._photo import Detection, Photo
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.storage import digest_of
from unbraid.shared.training import Run


class Segmenter(Detector):
    """A `Finder` that takes a user's data. Its objects are the segments of its slots."""

    num_slots: int
    view: Resize
    cache: FeatureCache
    model: nn.Module
    made_of_slots = True
    keeps_features = True
    """Whether an export leaves its images' features in the cache."""

    @abstractmethod
    def find(self, inputs: Tensor) -> Objects:
        """The soft masks and slots of one input `(C, h, w)` from `cache`."""

    def parse(self, photo: Photo) -> Parse:
        """The photo's slots and segments."""
        inputs = photo.features(self.cache, self.view, keep=self.keeps_features)
        return photo.once(self, lambda: Parse(self, inputs, photo.pixels))

    def detect(self, photo: Photo) -> Detection:
        """The segments that are not background."""
        parse = self.parse(photo)
        reason = "" if parse.objects else "Nothing stands out from the background."
        return Detection(parse.objects, parse.trust, reason)

    def vectors(self, photo: Photo, objects: Sequence[Instance]) -> Tensor:
        """The mean features under each object, as unit vectors `(n, C)`."""
        return self.parse(photo).vectors(objects)

    def identity(self) -> str:
        """A hash of the settings and the weights."""
        settings = repr((type(self), getattr(self, "config", None), self.cache.maker))
        weights = self.model.state_dict().values()
        return digest_of(settings, *(tensor.cpu().numpy().tobytes() for tensor in weights))

    def photos(self, images: ImageSet) -> Iterator[Photo]:
        """Each of `images`, once its batch has been through the backbone."""
        for index in self.cache.ahead(images, range(len(images)), [self.view]):
            yield Photo(images, index)


class TrainedSegmenter(Segmenter):
    """One that was trained, and can be set beside what it was before."""

    @property
    def reading(self) -> ImageReading:
        """How images were read in training. A published checkpoint has no run to say so."""
        run: Run | None = getattr(self, "run", None)
        return ImageReading() if run is None else kept_reading(run.record)

    @abstractmethod
    def untrained(self) -> Self:
        """The same model with random weights, which have seen no data."""

    @abstractmethod
    def initialised(self) -> Self | None:
        """The same model after any closed-form start and before its first step, if that is kept."""

    def before_training(self) -> dict[str, Self]:
        """The rows `initialised` and `untrained`. Models with the same weights are one object."""
        untrained = self.untrained()
        start = self.initialised()
        if start is None:
            return {"untrained": untrained}
        if _same_weights(start.model, untrained.model):
            start = untrained
        return {"initialised": start, "untrained": untrained}


def _same_weights(first: nn.Module, second: nn.Module) -> bool:
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))
