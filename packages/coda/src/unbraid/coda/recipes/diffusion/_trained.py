"""Applying trained weights to new images."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from unbraid.coda.config import CODAConfig
from unbraid.coda.data import whole_view
from unbraid.coda.layers import SlotDiffusion
from unbraid.coda.layers._denoiser import Known
from unbraid.coda.pretrained.pipeline import Decoder, Pipeline
from unbraid.coda.pretrained.weights import (
    RunWeights,
    Weights,
    check_unet,
    check_width,
    weights_of,
)
from unbraid.coda.recipes.diffusion._model import Parts, build_model
from unbraid.coda.retouching import (
    Retouched,
    carry_out,
    cues,
    plan_retouch,
    retouch_folder,
)
from unbraid.shared.config import FileSettings
from unbraid.shared.data import Unsquashed
from unbraid.shared.discovery import (
    Choice,
    Cues,
    Editor,
    Objects,
    check_changes,
    edit_outputs,
)
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.encoders.layers import merge_targets
from unbraid.shared.errors import Limits
from unbraid.shared.training import (
    Run,
    load_weights,
    pick_precision,
    seeded,
)

# Pictures are drawn in batches of about four of Stable Diffusion's, which fit on a small GPU.
_PIXELS_AT_ONCE = 4 * 512**2
_MOST_AT_ONCE = 64


class TrainedCODA(Editor):
    """Trained weights with their preprocessing. Make one with `load` or `train`.

    Images are encoded one at a time, in float32, and all start from the same slot noises. The
    pipeline is loaded when a picture is first drawn, and never for finding objects.
    """

    model: SlotDiffusion

    def __init__(
        self,
        weights: Weights,
        config: CODAConfig,
        model: SlotDiffusion,
        cache: FeatureCache,
        decoder: Decoder | None = None,
    ) -> None:
        self.weights = weights
        self.run = weights.run
        self.name = weights.name
        self.config = config
        self.model = model.eval()
        self.cache = cache
        self.num_slots = config.num_slots
        self.view = whole_view(config, cache)
        self.device = model.registers.device
        with seeded(config.seed):
            noise = torch.randn(config.restarts, config.num_slots, config.slot_width)
        self._noise = noise.to(self.device)
        self._decoder = decoder

    @torch.no_grad()
    def find(self, inputs: Tensor) -> Objects:
        """The soft masks and slots of one input `(C, h, w)` from `cache`."""
        copies = inputs.to(self._noise).expand(len(self._noise), -1, -1, -1)
        slots, masks = self.model.encoder(copies, self._noise)
        # The restart whose attention is most decided has the greatest sum of squares.
        best = masks.square().sum((1, 2, 3)).argmax()
        return Objects(_merged(masks[best], self.config.merge_cosine), slots[best])

    def survey(self, inputs: Tensor) -> tuple[Objects, Cues | None]:
        """The slots of one input `(C, h, w)`; and for a run that outlines, what that needs."""
        objects = self.find(inputs)
        if not self.config.outline:
            return objects, None
        return objects, cues(self.model, inputs.to(self.device))

    def reseeded(self) -> Self:
        """The same weights with the next seed."""
        config = self.config.replace(seed=(self.config.seed + 1) % 2**32)
        return type(self)(self.weights, config, self.model, self.cache)

    def untrained(self) -> Self:
        """The same encoder with the random weights that a new run would start from."""
        parts = Parts(self.cache, self.model.registers.detach().cpu(), self.device)
        model = build_model(self.weights.config, parts)
        config = self.config.replace(merge_cosine=None)  # its soft masks would all be one object
        return type(self)(self.weights, config, model.to(self.device), self.cache)

    def initialised(self) -> Self | None:
        """The encoder before its first gradient step: a random one, or that of `--init`."""
        start = self.untrained()
        if self.run is None or (self.config.init is None and self.config.grouping == "learned"):
            return start
        kept = self.run.initial_weights()
        if kept is None:
            return None
        load_weights(start.model, weights_of(kept, denoiser=False), self.run.path)
        return type(self)(self.weights, self.config, start.model, self.cache)

    @functools.cached_property
    def pipeline(self) -> Pipeline:
        """The frozen pipeline's settings."""
        return Pipeline(self.config.pipeline)

    @property
    def decoder(self) -> Decoder:
        """The U-Net with its trained projections, and the VAE."""
        if self._decoder is None:
            check_width(self.pipeline, self.weights)
            decoder = Decoder.of(self.pipeline, self.config)
            check_unet(decoder.denoiser, self.pipeline, self.weights, self.config)
            self.weights.fill_denoiser(decoder.denoiser)
            decoder.denoiser.to(self.device)
            decoder.autoencoder.to(self.device)
            self._decoder = decoder
        return self._decoder

    @property
    def batch_size(self) -> int:
        """How many pictures are drawn at once."""
        return min(max(_PIXELS_AT_ONCE // self.decoder.size**2, 1), _MOST_AT_ONCE)

    def drawn_size(self, shape: Sequence[int]) -> tuple[int, int]:
        """The size at which a photo of `(H, W)` is drawn: square, unless it is seen unsquashed."""
        side = self.decoder.size
        cell = self.decoder.size // self.decoder.shape[-1]
        if not isinstance(self.view, Unsquashed):
            return side, side
        return Unsquashed(side, side, multiple=cell).size_for(shape)

    def redraw(self, slots: Tensor, keep: Tensor, shape: Sequence[int]) -> Tensor:
        """`generate`, for a photo of `(H, W)`."""
        return self.generate(slots, keep, size=self.drawn_size(shape))

    @torch.no_grad()
    def generate(
        self,
        slots: Tensor,
        keep: Tensor | None = None,
        *,
        draw: int | Tensor = 0,
        known: Known | None = None,
        size: tuple[int, int] | None = None,
    ) -> Tensor:
        """Draw pictures from slots.

        Args:
            slots: `(B, K, C)`, from `find`. K need not be the model's.
            keep: `(B, K)`: the slots to use. By default all.
            draw: Numbers the starting noise, for all pictures or `(B,)` for each. With the seed it
                fixes the picture, so that two edits differ by their slots alone.
            known: Latents of B pictures, to draw only a region of each.
            size: `(H, W)`, in multiples of the latent's cell. By default the pipeline's square.

        Returns:
            `(B, 3, H, W)` in 0..1, on the CPU.
        """
        denoiser, autoencoder, side, shape = self.decoder
        if size is not None:
            shape = (shape[0], size[0] * shape[1] // side, size[1] * shape[2] // side)
        slots = slots.to(self._noise)
        config = self.config
        pictures = []
        keep = torch.ones(slots.shape[:2]).bool() if keep is None else keep
        draws = torch.as_tensor(draw).expand(len(slots))
        precision = pick_precision("auto", self.device) if self.device.type == "cuda" else "fp32"
        dtype = torch.float16 if precision == "fp16" else torch.bfloat16
        for part in torch.arange(len(slots)).split(self.batch_size):
            noise = torch.empty(len(part), *shape)
            for row, number in zip(noise, draws[part].tolist(), strict=True):
                with seeded(config.seed, number):
                    row.normal_()
            attention_mask = keep[part].to(self.device)
            with torch.autocast(self.device.type, dtype, enabled=precision != "fp32"):
                latents = denoiser.sample(
                    noise.to(self.device),
                    self.model.condition(slots[part], attention_mask),
                    self.model.condition(slots[part], torch.zeros_like(attention_mask)),
                    steps=config.sampling_steps,
                    guidance=config.guidance,
                    known=known and Known(*(each[part] for each in known)),
                )
            pictures.append(autoencoder.decode(latents).cpu())
        return torch.cat(pictures)

    def retouch(
        self,
        image: Any,
        out: str | os.PathLike[str] | None = None,
        *,
        remove: Sequence[Choice] = (),
        keep: Sequence[Choice] = (),
        other: Any = None,
        bring: Sequence[Choice] = (),
        strength: float | None = None,
        max_pixels: int = Limits.max_pixels,
        overwrite: bool = False,
    ) -> Retouched:
        """Remove objects or bring some in, and leave every other pixel as it is.

        Args:
            image: A file, or one image as an array, a tensor or a PIL picture.
            out: Where to write the photo. Only a lossless format keeps the other pixels exact.
            remove: A list of objects to take out: each a pixel `(x, y)` of it, or a slot.
            keep: A list of the only objects to leave in.
            other: Another photo.
            bring: A list of its objects to add, each where it lies in its own photo.
            strength: How much of the region is drawn anew, from above 0 to 1. By default 0.9
                where an object was removed, and 0.3 for a new one or on the miniature.
            max_pixels: Larger image files are refused.
            overwrite: Replace files that have been changed, or that Unbraid did not write.

        Returns:
            The `picture` at the photo's own size, and the `region` `(H, W)` that may have changed.
        """
        check_changes(remove, keep, other, bring)
        outputs = edit_outputs(out, overwrite, image, other)
        limits = Limits(max_pixels=max_pixels)
        plan = plan_retouch(self, image, remove, keep, other, bring, limits)
        (result,) = carry_out(self, [plan], strength)
        if outputs is not None:
            with outputs.writing_file() as path:
                result.save(path)
        return result

    def retouch_folder(
        self,
        folder: str | os.PathLike[str],
        edits: str | os.PathLike[str],
        out: str | os.PathLike[str],
        *,
        strength: float | None = None,
        max_pixels: int = Limits.max_pixels,
        overwrite: bool = False,
    ) -> Path:
        """Make one retouched photo for each row of a table.

        Args:
            folder: The photos.
            edits: A table with `image`, and any of the columns `remove`, `keep`, `other`, `bring`.
            out: A new or empty folder, or one that this wrote before.
            strength: As for `retouch`.
            max_pixels: Larger image files are refused.
            overwrite: Replace files that have been changed, or that Unbraid did not write.

        Returns:
            That folder, which holds `images/`, `regions/` and `edits.csv`.
        """
        files = FileSettings(max_pixels=max_pixels, overwrite=overwrite)
        return retouch_folder(self, folder, edits, out, strength, files)


def _merged(masks: Tensor, cosine: float | None) -> Tensor:
    """Merge the masks `(K, h, w)` of slots that attend to one object. The larger takes both."""
    if cosine is None:
        return masks
    flat = masks.flatten(1)
    unit = functional.normalize(flat, dim=1)
    return (merge_targets(unit @ unit.T > cosine, flat.sum(1)).T @ flat).view_as(masks)


def load(run: Run, config: CODAConfig, parts: Parts) -> TrainedCODA:
    """Open the model that `fit` saved."""
    weights = RunWeights(run)
    return from_weights(weights, config.replace(pipeline=weights.config.pipeline), parts)


def from_weights(weights: Weights, config: CODAConfig, parts: Parts) -> TrainedCODA:
    """A model with the weights of a run, or of a checkpoint in the authors' layout."""
    model = build_model(config, parts)
    weights.fill_encoder(model)
    if parts.decoder is not None:
        weights.fill_denoiser(parts.decoder.denoiser)
        model.denoiser = parts.decoder.denoiser
    return TrainedCODA(weights, config, model.to(parts.device), parts.cache, parts.decoder)
