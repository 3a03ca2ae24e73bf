"""Applying a trained run to new images."""

import functools
import os
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor
from torch.distributions import MixtureSameFamily

from unbraid.psa.blocks import TrainedBlocks, new_autoencoder
from unbraid.psa.config import PSAConfig
from unbraid.psa.model import Encoded, Output, SlotAutoencoder, build_model, surviving
from unbraid.psa.posterior import load_posterior
from unbraid.shared.data import View
from unbraid.shared.discovery import Editor, Objects, Segmentation
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.errors import InputError
from unbraid.shared.report import write_sheet
from unbraid.shared.training import Run, pick_device, seeded

__all__ = ["Segmentation", "TrainedPSA", "load"]


class TrainedPSA(Editor):
    """A run's model with its preprocessing. Make one with `load` or `train`.

    Images go through one at a time, in float32, and all start from the same slot noise. So the
    answer for an image depends on nothing but the image and `config.seed`.
    """

    def __init__(
        self, run: Run, config: PSAConfig, model: SlotAutoencoder, cache: FeatureCache
    ) -> None:
        self.run, self.config, self.model, self.cache = run, config, model.eval(), cache
        self.num_slots, self.needs_every_slot = config.num_slots, config.decoder == "noa"
        self.view = View(config.image_size, config.image_size)
        with seeded(config.seed):
            noise = torch.randn(1, config.num_slots, config.slot_width)
        self.device = next(model.parameters()).device
        self._noise = noise.to(self.device)

    @torch.no_grad()
    def reconstruct(self, inputs: Tensor) -> Output:
        """The whole pass for one input `(C, h, w)` from `cache`, as a batch of one."""
        batch, config = inputs[None].to(self._noise), self.config
        output: Output = self.model(batch, self._noise, config.prune, config.merge)
        return output

    @torch.no_grad()
    def encode(self, inputs: Tensor) -> Encoded:
        """The mixture of one input `(C, h, w)` from `cache`, as a batch of one."""
        return self.model.encode(inputs[None].to(self._noise), self._noise, self.config.merge)

    def find(self, inputs: Tensor) -> Objects:
        """The soft masks and slots of one input `(C, h, w)` from `cache`."""
        if self.config.masks == "decoder":
            encoded, decoded, _, _ = self.reconstruct(inputs)
            assert decoded.masks is not None
            return Objects(decoded.masks[0], encoded.mixture.mean[0])
        mixture, masks = self.encode(inputs)
        keep = surviving(mixture.weight, self.config.prune, self.config.merge)
        if keep is not None:
            # The floor hands a pruned slot's tokens to a survivor even where all of those have 0.
            masks = (masks + 1e-30) * keep[..., None, None]
            masks = masks / masks.sum(1, keepdim=True)
        return Objects(masks[0], mixture.mean[0])

    @torch.no_grad()
    def generate(self, slots: Tensor, keep: Tensor | None = None) -> Tensor:
        """Pictures `(B, 3, H, W)` in 0..1, from the `slots` `(B, K, D)` that `keep` marks."""
        if self.config.backbone is not None:
            raise InputError(
                f"{self.run.path} decodes frozen features, so it cannot draw pictures. Train with "
                "--preset scenes-cpu or scenes-gpu, which decode pixels, or use coda."
            )
        slots = slots.to(self._noise)
        keep = torch.ones(slots.shape[:2]).bool() if keep is None else keep
        keep = keep.to(slots.device)
        if not keep.any(1).all():
            raise InputError("No slot is left to draw. Keep one or more.")
        if self.config.decoder == "noa":
            slots, keep = _in_vacated_places(slots, keep, self.num_slots), None
        pictures: Tensor = self.model.decoder(slots, keep).reconstruction
        return pictures.clamp(0, 1).cpu()

    @functools.cached_property
    def posterior(self) -> MixtureSameFamily:
        """The aggregate posterior over slots, of up to 1,024 training images, on the CPU."""
        return load_posterior(self.run)

    def sample(self, count: int = 16, out: str | os.PathLike[str] | None = None) -> Tensor:
        """New scenes `(count, 3, H, W)`, each decoded from K draws of `posterior`.

        `out` gets a sheet of them.
        """
        if count < 1:
            raise InputError(f"--count cannot be {count}: it should be at least 1.")
        with seeded(self.config.seed):
            slots = self.posterior.sample((count, self.num_slots))
        pictures = torch.cat([self.generate(scene[None]) for scene in slots])
        if out is not None:
            write_sheet(Path(out).expanduser(), pictures)
        return pictures

    def variant(self, **changes: Any) -> "TrainedPSA":
        """The same run with other `masks`, `prune`, `merge` or `seed`."""
        config = self.config.replace(**changes)
        config.check()
        return TrainedPSA(self.run, config, self.model, self.cache)

    def untrained(self) -> "TrainedPSA":
        """The same run as it was before it saw data."""
        model = new_model(self.run.settings(PSAConfig), self.cache).to(self.device)
        return TrainedPSA(self.run, self.config, model, self.cache)


def _in_vacated_places(slots: Tensor, keep: Tensor, count: int) -> Tensor:
    """The first `count` slots, with kept ones from beyond them in the places of the others."""
    if (keep.sum(1) != count).any():
        raise InputError(
            f"This run's noa decoder takes exactly {count} slots. Bring as many as you remove."
        )
    chosen = slots[:, :count].clone()
    chosen[~keep[:, :count]] = slots[:, count:][keep[:, count:]]
    return chosen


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
    merge: float | None = None,
    num_slots: int | None = None,
    seed: int | None = None,
    backbone: str | None = None,
) -> TrainedPSA | TrainedBlocks:
    """Open a run folder. The other arguments replace the run's own settings.

    A run of the additive or the joint decoder gives a `TrainedBlocks`.
    `backbone` is for a machine that keeps the same frozen weights in another place.
    """
    folder, place = Run.open(run, "psa"), pick_device(device)
    trained = folder.settings(PSAConfig)
    config = trained.override(
        masks=masks, prune=prune, merge=merge, num_slots=num_slots, seed=seed, backbone=backbone
    )
    config.check()
    if config.has_blocks:
        if (masks, num_slots) != (None, None):
            raise InputError(f"{folder.path} has blocks, so --masks and --num-slots do not apply.")
        autoencoder = new_autoencoder(config)
        folder.load_model(autoencoder)
        return TrainedBlocks(folder, config, autoencoder.to(place))
    if config.decoder == "noa" and config.num_slots != trained.num_slots:
        raise InputError(f"--num-slots: this run's noa decoder takes exactly {trained.num_slots}.")
    if backbone is not None and trained.backbone is None:
        raise InputError(f"--backbone: {folder.path} was trained on pixels, and has no backbone.")
    with folder.reading():
        frozen = folder.record["backbones"]["features"] if trained.backbone else {}
    cache = FeatureCache.of(backbone or frozen.get("id"), place, config.features)
    if cache.backbone is not None:
        cache.backbone.expect(frozen["fingerprint"])
    model = new_model(config, cache)
    folder.load_model(model)
    return TrainedPSA(folder, config, model.to(place), cache)
