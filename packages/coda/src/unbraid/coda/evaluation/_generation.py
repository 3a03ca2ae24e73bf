"""Measuring what the decoder draws, and what it attends to."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unbraid.coda.recipes.diffusion import TrainedCODA
from unbraid.shared.data import ImageSet, Resize, cropped, evenly_spaced
from unbraid.shared.discovery import Evaluation, to_labels
from unbraid.shared.encoders import Backbone
from unbraid.shared.errors import InputError
from unbraid.shared.metrics import feature_distances, inception
from unbraid.shared.processes import distributed_map, on_main
from unbraid.shared.progress import log, track
from unbraid.shared.storage import atomic
from unbraid.shared.training import pick_precision, seeded

Embedder = tuple[tuple[str, str], Callable[[Tensor], Tensor]]
"""The names of the two distances, and what gives the features of pictures."""

_LARGEST_ON_A_CPU = 128  # pixels a side of the pictures that are drawn unasked
_STAND_IN = "facebook/dinov2-small"
_STAND_IN_VIEW = Resize(224, 224)
_TIMES = (0.1, 0.3, 0.5, 0.7, 0.9)  # the levels of noise at which attention is measured


def draws_quickly(model: TrainedCODA) -> bool:
    """Whether drawing pictures takes seconds. Stable Diffusion on a CPU takes minutes for each."""
    if model.device.type == "cuda":
        return True
    if model.run is None and model.config.pipeline == model.weights.config.pipeline:
        return False  # the authors' pipeline; even its settings may be out of reach
    return model.pipeline.drawn_size(model.config.output_size) <= _LARGEST_ON_A_CPU


def composed(slots: Tensor) -> Tensor:
    """Image b takes slot j from image (b + j) mod B."""
    count = len(slots)
    places = torch.arange(slots.shape[1])
    return slots[(torch.arange(count)[:, None] + places) % count, places]


def add_quality(
    result: Evaluation,
    model: TrainedCODA,
    images: ImageSet,
    count: int,
    features: Embedder,
    work: Path | None = None,
) -> None:
    """Add the distances from real images of reconstructions, compositions and the VAE alone.

    The VAE's row is about as low as the model's could go. Each batch's features are kept in any
    folder `work`, and taken from there if they are in it.
    """
    (frechet, kernel), embed = features
    view = cropped(model.view) if result.protocol == "coda" else model.view
    # Shuffled, or a composition would take its slots from neighbouring frames of one video.
    indices = np.random.default_rng(0).permutation(len(images))[:count].tolist()
    _, autoencoder, size, _ = model.decoder
    whole = dataclasses.replace(view, height=size, width=size)
    slots = torch.stack([model.find(model.cache.get(images, i, view)).slots for i in indices])
    mixed = composed(slots)
    parts = torch.arange(len(slots)).split(model.batch_size)

    passes_a_step = 1 if model.config.guidance == 1 else 2
    passes = 2 * count * model.config.sampling_steps * passes_a_step
    log.info(f"Drawing {2 * count} pictures takes {passes:,} U-Net passes. It resumes if stopped.")

    def drawn(batches: Sequence[Tensor]) -> Iterator[Tensor]:
        for part in track(batches, "Drawing pictures", len(batches)):
            kept = work and work / f"{int(part[0])}.npy"
            if kept and kept.exists():
                yield torch.from_numpy(np.load(kept))
                continue
            real = torch.stack([whole(images.pixels(indices[i])) for i in part])
            coded = autoencoder.decode(autoencoder.moments(real).chunk(2, 1)[0]).cpu()
            made = (model.generate(source[part], draw=part) for source in (slots, mixed))
            found = torch.stack([embed(pictures).cpu() for pictures in (real, coded, *made)])
            if kept:
                with atomic(kept) as scratch:
                    np.save(scratch, found.numpy())
            yield found

    real, *others = torch.cat(distributed_map(drawn, parts), 1)
    scores: dict[str, dict[str, float]] = {"model": {}, "vae": {}}
    rows = (("vae", "reconstruction"), ("model", "reconstruction"), ("model", "composition"))
    for (row, task), fake in zip(rows, others, strict=True):
        distances = feature_distances(real, fake)
        scores[row] |= {
            f"{frechet}_{task}": distances.frechet,
            f"{kernel}_{task}": distances.kernel,
        }
    result.add(
        "Pictures",
        scores,
        {name: ", ".join(name.rsplit("_", 1)) for name in scores["model"]},
        f"Distances from {len(real)} real images; lower is better. `vae` only encodes and decodes "
        "them. A composition takes each slot from another image.",
    )


@on_main
def single_slot_scores(model: TrainedCODA, images: ImageSet, count: int) -> dict[str, float]:
    """How often a slot's picture, drawn alone, is most like that slot's own part of the photo."""
    embed = embedder(model.device)[1]
    view = cropped(model.view)
    right = []
    chance = []
    whole = dataclasses.replace(view, height=model.decoder.size, width=model.decoder.size)
    for index in track(evenly_spaced(len(images), count), "Drawing single slots", count):
        masks, slots = model.find(model.cache.get(images, index, view))
        photo = whole(images.pixels(index))
        labels = to_labels(masks, photo.shape[1:]).cpu()
        shown = labels.unique().long()
        parts = torch.where(labels == shown[:, None, None, None], photo, 0.5)
        drawn = model.generate(slots[shown, None], draw=index)
        made, true = (functional.normalize(embed(p).cpu().float()) for p in (drawn, parts))
        right += ((made @ true.T).argmax(1) == torch.arange(len(shown))).tolist()
        chance += [1 / len(shown)] * len(shown)
    return {"single_slot": float(np.mean(right)), "single_slot_chance": float(np.mean(chance))}


def embedder(device: torch.device) -> Embedder:
    """Inception, or where that cannot be fetched DINOv2."""
    try:
        return ("fid", "kid"), inception(device)
    except InputError as error:
        log.info(f"{error} Using {_STAND_IN}, whose distances are not comparable with FID and KID.")
    try:
        backbone = Backbone(_STAND_IN).to(device)
    except InputError as error:
        message = f"Neither Inception nor {_STAND_IN} can be fetched, so pictures cannot be scored."
        raise InputError(message) from error
    backbone.lower(pick_precision("auto", device))

    def embed(pictures: Tensor) -> Tensor:
        resized = torch.stack([_STAND_IN_VIEW(picture) for picture in pictures]).to(device)
        return torch.cat([backbone(part).mean((2, 3)) for part in resized.split(4)])

    return ("fd_dinov2", "kd_dinov2"), embed


@torch.no_grad()
def register_attention(model: TrainedCODA, slots: Tensor, pictures: Tensor) -> Tensor:
    """The registers' share of each cross-attention, `(layers,)`, as it denoises `pictures`."""
    denoiser, autoencoder, _, _ = model.decoder
    clean = autoencoder.moments(pictures).chunk(2, 1)[0]
    shares = []
    with seeded(model.config.seed):
        noise = torch.randn(clean.shape).to(clean)
    for time in _TIMES:
        timesteps = torch.full(
            (len(clean),), int(time * len(denoiser.alphas_cumprod)), device=clean.device
        )
        with denoiser.record_attention() as seen:
            denoiser(
                denoiser.add_noise(clean, timesteps, noise).latents,
                timesteps,
                model.model.condition(slots),
            )
        shares.append(torch.stack(seen)[..., slots.shape[1] :].sum(-1).mean(1))
    return torch.stack(shares).mean(0).cpu()
