"""Applying the paste encoder: from a run, or with no training at all."""

import copy
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from unbraid.psa.config import PSAConfig
from unbraid.psa.layers import SlotAutoencoder
from unbraid.psa.recipes import slots
from unbraid.psa.recipes.base import Parts, new_model, saved_model
from unbraid.psa.recipes.paste._encoder import Components
from unbraid.psa.recipes.slots._inference import TrainedPSA, slot_noise
from unbraid.shared.data import ImageSet, Resize, evenly_spaced
from unbraid.shared.discovery import Cues, Evaluation, Objects, Segmenter
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.encoders.components import GENERAL, Prior
from unbraid.shared.hub import at_commit
from unbraid.shared.places import references
from unbraid.shared.report import Report
from unbraid.shared.training import Run

_PHOTOS_FOR_PRIOR = 32


class TrainedPaste(TrainedPSA):
    """A run whose encoder has learned from pasted objects."""

    def survey(self, inputs: Tensor) -> tuple[Objects, Cues | None]:
        """The slots of one input `(C, h, w)`, and what outlining them needs."""
        config = self.config
        if not config.outline:
            return self.find(inputs), None
        found, cues = _survey(self.model, config, inputs, self._noise)
        plain = (config.masks, config.prune, config.merge) == ("attention", None, None)
        return found if plain else self.find(inputs), cues


class ObjectFinder(Segmenter):
    """The same model before its first gradient step, which needs no run.

    Args:
        config: Settings whose encoder is `paste`.
        cache: Of their backbone.
        images: For a backbone that has no prior, one is fitted to some of these.
        prior: One that has been fitted already.
    """

    keeps_features = False

    def __init__(
        self,
        config: PSAConfig,
        cache: FeatureCache,
        images: ImageSet | None = None,
        prior: Prior | None = None,
    ) -> None:
        assert cache.backbone is not None
        self.config, self.cache, self.num_slots = config, cache, config.num_slots
        self.view = Resize(config.image_size, config.image_size)
        self.model: SlotAutoencoder = new_model(config.replace(recipe="paste"), cache).eval()
        if (prior := prior or _components(self.model).prior) is None:
            assert images is not None
            chosen = evenly_spaced(len(images), _PHOTOS_FOR_PRIOR)
            sample = torch.stack([cache.get(images, index, self.view) for index in chosen])
            prior = Prior.fit(sample, sample.shape[1] // 2)
        self.prior = prior
        _components(self.model).use(prior)
        self.model.to(cache.backbone.mean.device)

    def survey(self, inputs: Tensor) -> tuple[Objects, Cues]:
        """The slots of one input `(C, h, w)`, and what outlining them needs."""
        noise = slot_noise(self.config).to(_components(self.model).mean)
        return _survey(self.model, self.config, inputs, noise)

    def find(self, inputs: Tensor) -> Objects:
        """The soft masks and slots of one input `(C, h, w)` from `cache`."""
        return self.survey(inputs)[0]

    def reseeded(self) -> Self:
        """The same model with the next seed."""
        other = copy.copy(self)
        other.config = self.config.replace(seed=(self.config.seed + 1) % 2**32)
        return other

    def record(self, beside: Path) -> dict[str, Any]:
        """The settings that `find` takes."""
        assert self.cache.backbone is not None
        names = ("num_slots", "merge_cost", "image_size", "seed")
        settings = {name: getattr(self.config, name) for name in names}
        name, commit = self.cache.backbone.name, self.cache.backbone.commit
        backbone = (
            references(Path(name), beside) if Path(name).is_dir() else at_commit(name, commit)
        )
        return {"find": settings | {"backbone": backbone}}


def load(run: Run, config: PSAConfig, parts: Parts) -> TrainedPaste:
    """Open a run of this recipe."""
    return TrainedPaste(run, config, saved_model(run, config, parts), parts.cache)


def add_pictures(report: Report, model: TrainedPSA, result: Evaluation) -> list[str]:
    """The masks; and unless they are outlined, each slot. Returns what looks wrong."""
    if not model.config.outline:
        return slots.add_pictures(report, model, result)
    result.add_pictures(report, "Each row's masks follow the photo's edges.")
    return result.warnings


def _components(model: SlotAutoencoder) -> Components:
    assert isinstance(model.standardise, Components)
    return model.standardise


@torch.no_grad()
def _survey(
    model: SlotAutoencoder, config: PSAConfig, inputs: Tensor, noise: Tensor
) -> tuple[Objects, Cues]:
    components = _components(model)(inputs[None].to(noise))
    tokens = model.encoder(components)
    mixture = model.layer(tokens.flatten(1, 2), noise)
    found = Objects(mixture.attention[0].T.unflatten(1, tokens.shape[1:3]), mixture.mean[0])
    width = len(inputs) // 6
    centre = _components(model).mean[2 * width :, None, None]
    return found, Cues(
        tokens=tokens[0].movedim(-1, 0),
        saliency=components[0, -1],
        descriptors=inputs[2 * width : 3 * width].to(centre) - centre,
        features=components[0, :GENERAL],
        merge_cost=config.merge_cost,
    )
