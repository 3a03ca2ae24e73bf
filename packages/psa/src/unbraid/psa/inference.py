"""Applying a trained run to new images."""

import os
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from unbraid.psa.config import PSAConfig
from unbraid.psa.model import Output, SlotAutoencoder, build_model, surviving
from unbraid.shared.data import View, check_images, open_images
from unbraid.shared.discovery import Objects, segment_to_folder, to_labels
from unbraid.shared.encoders import Backbone, FeatureCache
from unbraid.shared.errors import InputError, Limits
from unbraid.shared.training import Run, output_folder, pick_device, seeded

__all__ = ["Segmentation", "TrainedPSA", "load"]


class Segmentation(NamedTuple):
    """The objects of one image."""

    name: str
    labels: Tensor
    """The slot of each pixel, `(H, W)`, at the image's own size."""
    slots: Tensor
    """`(K, D)`."""


class TrainedPSA:
    """A run's model with its preprocessing. Make one with `load` or `train`.

    Images go through one at a time, in float32, and all start from the same slot noise. So the
    answer for an image depends on nothing but the image and `config.seed`.
    """

    def __init__(
        self, run: Run, config: PSAConfig, model: SlotAutoencoder, cache: FeatureCache
    ) -> None:
        self.run, self.config, self.model, self.cache = run, config, model.eval(), cache
        self.num_slots = config.num_slots
        self.view = View(config.image_size, config.image_size)
        with seeded(config.seed):
            noise = torch.randn(1, config.num_slots, config.slot_width)
        self._noise = noise.to(next(model.parameters()).device)

    @torch.no_grad()
    def reconstruct(self, inputs: Tensor) -> Output:
        """The whole pass for one input `(C, h, w)` from `cache`, as a batch of one."""
        output: Output = self.model(inputs[None].to(self._noise), self._noise, self.config.prune)
        return output

    @torch.no_grad()
    def find(self, inputs: Tensor) -> Objects:
        """The soft masks and slots of one input `(C, h, w)` from `cache`."""
        if self.config.masks == "decoder":
            encoded, decoded, _, _ = self.reconstruct(inputs)
            assert decoded.masks is not None
            return Objects(decoded.masks[0], encoded.mixture.mean[0])
        mixture, masks = self.model.encode(inputs[None].to(self._noise), self._noise)
        keep = surviving(mixture.weight, self.config.prune)
        if keep is not None:
            # The floor hands a pruned slot's tokens to a survivor even where all of those have 0.
            masks = (masks + 1e-30) * keep[..., None, None]
            masks = masks / masks.sum(1, keepdim=True)
        return Objects(masks[0], mixture.mean[0])

    def segment(self, data: Any, *, split: str | None = None) -> list[Segmentation]:
        """Segment a path, an array or a data set, and keep the results in memory."""
        images, results = open_images(data, split=split), []
        for index in range(len(images)):
            masks, slots = self.find(self.cache.get(images, index, self.view))
            labels = to_labels(masks, images.pixels(index).shape[1:])
            results.append(Segmentation(images.name(index), labels.long().cpu(), slots.cpu()))
        return results

    def export(
        self,
        data: Any,
        out: str | os.PathLike[str],
        *,
        split: str | None = None,
        skip_bad: bool = False,
        max_pixels: int = Limits.max_pixels,
    ) -> Path:
        """Do what `psa segment` does, and return the folder written."""
        images = open_images(data, split=split, max_pixels=max_pixels)
        checked = check_images(images, skip_bad=skip_bad)
        folder = output_folder(out, "segment")
        segment_to_folder(self, checked.images, folder, skipped=checked.skipped)
        return folder

    def variant(self, *, untrained: bool = False, **changes: Any) -> "TrainedPSA":
        """The same run with other `masks`, `prune` or `seed`, or as it was before it saw data."""
        config, model = self.config.replace(**changes), self.model
        config.check()
        if untrained:
            model = new_model(self.run.settings(PSAConfig), self.cache).to(self._noise.device)
        return TrainedPSA(self.run, config, model, self.cache)


def feature_cache(config: PSAConfig, device: torch.device) -> FeatureCache:
    """What turns images into this model's inputs. This is where the backbone is fetched."""
    if config.backbone is None:
        return FeatureCache(None)
    return FeatureCache(Backbone(config.backbone, config.features).to(device))


def new_model(config: PSAConfig, cache: FeatureCache) -> SlotAutoencoder:
    """The model that a run with these settings starts from."""
    shape = None
    if cache.backbone is not None:
        shape = (cache.backbone.width, *cache.backbone.grid(config.image_size, config.image_size))
    with seeded(config.seed):
        return build_model(config, shape)


def load(
    run: str | os.PathLike[str],
    *,
    device: str = "auto",
    masks: Literal["attention", "decoder"] | None = None,
    prune: float | None = None,
    num_slots: int | None = None,
    seed: int | None = None,
    backbone: str | None = None,
) -> TrainedPSA:
    """Open a run folder. The other arguments replace the run's own settings.

    `backbone` is for a machine that keeps the same frozen weights in another place.
    """
    folder, place = Run.open(run, "psa"), pick_device(device)
    trained = folder.settings(PSAConfig)
    given = {
        "masks": masks,
        "prune": prune,
        "num_slots": num_slots,
        "seed": seed,
        "backbone": backbone,
    }
    config = trained.replace(**{name: value for name, value in given.items() if value is not None})
    config.check()
    if config.decoder == "noa" and config.num_slots != trained.num_slots:
        raise InputError(f"--num-slots: this run's noa decoder takes exactly {trained.num_slots}.")
    if backbone is not None and trained.backbone is None:
        raise InputError(f"--backbone: {folder.path} was trained on pixels, and has no backbone.")
    with folder.reading():
        frozen = folder.record["backbones"]["features"] if trained.backbone else {}
    cache = feature_cache(config.replace(backbone=backbone or frozen.get("id")), place)
    if cache.backbone is not None:
        cache.backbone.expect(frozen["fingerprint"])
    model = new_model(config, cache)
    folder.load_model(model)
    return TrainedPSA(folder, config, model.to(place), cache)
