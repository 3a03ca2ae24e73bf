"""Applying a trained autoencoder of slots."""

import functools
import os
from contextlib import suppress

import torch
from torch import Tensor
from torch.distributions import MixtureSameFamily

from unbraid.psa.config import PSAConfig
from unbraid.psa.layers import SlotAutoencoder, aggregate_posterior
from unbraid.psa.layers._autoencoder import Encoded, Output
from unbraid.psa.layers._decoders import MaskedDecoder
from unbraid.psa.layers._mixture import surviving_slots
from unbraid.psa.recipes.base import Parts, Trained, saved_model
from unbraid.psa.recipes.slots._scenes import compose
from unbraid.shared.data import ImageSet, evenly_spaced
from unbraid.shared.discovery import Editor, Objects, edit_outputs
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.errors import InputError
from unbraid.shared.metrics import compositional_contrast
from unbraid.shared.processes import on_main
from unbraid.shared.progress import track
from unbraid.shared.report import write_sheet
from unbraid.shared.training import Run, read_tensors, seeded, write_tensors

_POSTERIOR = "posterior.safetensors"
_POSTERIOR_IMAGES = 1024
_CONTRAST_IMAGES = 4  # each takes a whole Jacobian of the decoder
_LARGEST_JACOBIAN = 1 << 22  # entries


class TrainedPSA(Trained, Editor):
    """A run's model with its preprocessing. Make one with `load` or `train`.

    Images go through one at a time, in float32, and all start from the same slot noise. So the
    answer for an image depends on nothing but the image and `config.seed`.
    """

    model: SlotAutoencoder

    def __init__(
        self, run: Run, config: PSAConfig, model: SlotAutoencoder, cache: FeatureCache
    ) -> None:
        super().__init__(run, config, model, cache)
        self.num_slots = config.num_slots
        self.needs_every_slot = config.decoder == "noa"
        self._noise = slot_noise(config).to(self.device)

    @torch.no_grad()
    def reconstruct(self, inputs: Tensor) -> Output:
        """The whole pass for one input `(C, h, w)` from `cache`, as a batch of one."""
        batch = inputs[None].to(self._noise)
        config = self.config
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
        keep = surviving_slots(mixture.weight, self.config.prune, self.config.merge)
        if keep is not None:
            # The floor hands a pruned slot's tokens to a survivor even where all of those have 0.
            masks = (masks + 1e-30) * keep[..., None, None]
            masks = masks / masks.sum(1, keepdim=True)
        return Objects(masks[0], mixture.mean[0])

    @torch.no_grad()
    def generate(self, slots: Tensor, keep: Tensor | None = None) -> Tensor:
        """Draw pictures from slots.

        Args:
            slots: `(B, K, D)`.
            keep: `(B, K)`: the slots to draw. By default all.

        Returns:
            `(B, 3, H, W)` in 0..1, on the CPU.
        """
        if self.config.backbone is not None:
            raise InputError(
                f"{self.run.path} decodes frozen features, so it cannot draw pictures. Train with "
                "--preset scenes-cpu, which decodes pixels, or use coda."
            )
        slots = slots.to(self._noise)
        keep = torch.ones(slots.shape[:2]).bool() if keep is None else keep
        keep = keep.to(slots.device)
        if not keep.any(1).all():
            raise InputError("No slot is left to draw. Keep one or more.")
        if self.config.decoder == "noa":
            slots = _in_vacated_places(slots, keep, self.num_slots)
            keep = None
        pictures: Tensor = self.model.decoder(slots, keep).reconstruction
        return pictures.clamp(0, 1).cpu()

    @functools.cached_property
    def posterior(self) -> MixtureSameFamily:
        """The aggregate posterior over slots, of up to 1,024 training images, on the CPU."""
        if self.run.packed:
            raise InputError(
                f"{self.run.path} is packed, and sampling needs the training images' slots."
            )
        if not self._has_posterior():
            raise InputError(
                f"{self.run.path} has no {_POSTERIOR} for its weights. Run its `psa train` again."
            )
        return aggregate_posterior(**self.run.tensors(_POSTERIOR))

    def _has_posterior(self) -> bool:
        """Whether the run's posterior is whole, and that of its newest weights."""
        with suppress(InputError):
            metadata = read_tensors(self.run.path / _POSTERIOR, metadata_only=True)[1]
            return bool(metadata.get("step") == self.run.step)
        return False

    @on_main
    def keep_statistics(self, images: ImageSet) -> None:
        """Keep the means, variances and weights of some training images, for `posterior`."""
        if self._has_posterior():
            return
        chosen = evenly_spaced(len(images), _POSTERIOR_IMAGES)
        parts: dict[str, list[Tensor]] = {"mean": [], "var": [], "weight": []}
        for index in track(chosen, "Posterior", len(chosen)):
            mixture = self.encode(self.cache.get(images, index, self.view)).mixture
            for name, values in parts.items():
                values.append(getattr(mixture, name))
        tensors = {name: torch.cat(values) for name, values in parts.items()}
        write_tensors(self.run.path / _POSTERIOR, tensors, {"step": self.run.step})

    def contrast(self, images: ImageSet) -> float | None:
        """The compositional contrast on a few images, if the decoder is small enough."""
        config = self.config
        entries = config.num_slots * config.slot_width * 3 * config.image_size**2
        if config.backbone or config.decoder == "transformer" or entries > _LARGEST_JACOBIAN:
            return None

        def decode(slots: Tensor) -> Tensor:
            pixels: Tensor = self.model.decoder(slots[None]).reconstruction
            return pixels

        contrasts = []
        for index in range(min(len(images), _CONTRAST_IMAGES)):
            masks, slots = self.find(self.cache.get(images, index, self.view))
            is_present = masks.flatten(1).any(1)
            contrasts.append(compositional_contrast(decode, slots[is_present][None]))
        return float(torch.cat(contrasts).mean())

    @torch.no_grad()
    def sample(
        self,
        count: int = 16,
        out: str | os.PathLike[str] | None = None,
        *,
        independent: bool = False,
        overwrite: bool = False,
    ) -> Tensor:
        """Compose new scenes, with as many objects as the training images have.

        Args:
            count: How many.
            out: A file for a sheet of them.
            independent: Take K independent draws of `posterior` for each, as the paper does. That
                gives few objects. The noa and transformer decoders always do.
            overwrite: Replace files that have been changed, or that Unbraid did not write.

        Returns:
            `(count, 3, H, W)` in 0..1.
        """
        if count < 1:
            raise InputError(f"--count cannot be {count}: it should be at least 1.")
        decoder = self.model.decoder
        outputs = edit_outputs(out, overwrite)
        with seeded(self.config.seed):
            if independent or not isinstance(decoder, MaskedDecoder) or self.config.backbone:
                slots = self.posterior.sample((count, self.num_slots))
            else:
                means = self.posterior.component_distribution.mean
                known = means.unflatten(0, (-1, self.run.settings(PSAConfig).num_slots))
                slots = compose(known, lambda scenes: decoder(scenes.to(self.device)), count)
        pictures = torch.cat([self.generate(scene[None]) for scene in slots])
        if outputs is not None:
            with outputs.writing_file() as path:
                write_sheet(path, pictures)
        return pictures

    def variant(self, **changes: object) -> "TrainedPSA":
        """The same run with other `masks`, `prune`, `merge` or `seed`."""
        config = self.config.replace(**changes)
        config.check()
        return type(self)(self.run, config, self.model, self.cache)


def load(run: Run, config: PSAConfig, parts: Parts) -> TrainedPSA:
    """Open a run of this recipe."""
    return TrainedPSA(run, config, saved_model(run, config, parts), parts.cache)


def slot_noise(config: PSAConfig) -> Tensor:
    """What every image's slots start from, `(1, K, D)`."""
    with seeded(config.seed):
        return torch.randn(1, config.num_slots, config.slot_width)


def _in_vacated_places(slots: Tensor, keep: Tensor, count: int) -> Tensor:
    """The first `count` slots, with kept ones from beyond them in the places of the others."""
    if (keep.sum(1) != count).any():
        raise InputError(
            f"This run's noa decoder takes exactly {count} slots. Bring as many as you remove."
        )
    chosen = slots[:, :count].clone()
    chosen[~keep[:, :count]] = slots[:, count:][keep[:, count:]]
    return chosen
