"""Building the paste encoder, and training its head beside the decoder."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.psa.config import PSAConfig
from unbraid.psa.finding.slots import SlotFinder, prior_for
from unbraid.psa.layers import SlotAutoencoder
from unbraid.psa.losses import reconstruction_losses
from unbraid.psa.recipes.base import Parts, TrainingData, new_model, start_from_data
from unbraid.psa.recipes.paste._composites import MOST_LABELS, Composites, confident, known
from unbraid.psa.recipes.paste._encoder import Components, PasteTokens
from unbraid.psa.recipes.slots._training import new_decoder, new_layer
from unbraid.shared.data import Resize
from unbraid.shared.encoders import FeatureCache, Features
from unbraid.shared.encoders.components import Prior
from unbraid.shared.encoders.layers import grid_positions
from unbraid.shared.errors import warn
from unbraid.shared.training import Losses, Run, fit_samples

# The weight of a cell's position beside its unit vector, which lets neighbours be told apart.
_POSITION = 0.5
_TEMPERATURE = 0.1
_LABELLED_SHARE = 0.5  # of the training samples, however few the labelled photos are


def grouping_loss(cells: Tensor, shares: Tensor) -> Tensor:
    """Each cell should be nearer to the mean of its own label than to that of any other.

    The loss is the cross-entropy of a softmax over -‖u - μ‖² / 2T. A label of n cells weighs √n,
    so that small objects count.

    Args:
        cells: u, `(B, N, D)`.
        shares: How much of each cell each label covers, `(B, N, L)`.

    Returns:
        The mean over the batch.
    """
    with torch.autocast(cells.device.type, enabled=False):
        sizes = shares.sum(1, keepdim=True)
        means = shares.mT @ cells / sizes.mT.clamp_min(1e-6)
        logits = (cells @ means.mT - means.square().sum(-1)[:, None] / 2) / _TEMPERATURE
        log_probabilities = logits.masked_fill(sizes < 1e-3, -1e4).log_softmax(-1)
        weights = shares / sizes.clamp_min(1).sqrt()
        return (
            -(weights * log_probabilities).sum((1, 2)) / weights.sum((1, 2)).clamp_min(1e-6)
        ).mean()


class Objective(nn.Module):
    """From features and their labels' shares to both losses."""

    def __init__(self, model: SlotAutoencoder, config: PSAConfig) -> None:
        super().__init__()
        self.model = model
        self.config = config

    def forward(self, batch: tuple[Tensor, Tensor], step: int = 0) -> Losses:
        features, shares = batch
        output = self.model(features, prune=self.config.prune, merge=self.config.merge)
        assert isinstance(self.model.encoder, PasteTokens)
        positions = _POSITION * grid_positions(features.shape[2:], device=features.device)
        cells = [self.model.encoder.head(output.target), positions.expand(len(features), -1, -1)]
        grouping = grouping_loss(torch.cat(cells, -1), shares)
        error, terms = reconstruction_losses(output)
        return Losses(grouping + error, {"grouping": grouping, "reconstruction": error, **terms})


def build_model(config: PSAConfig, parts: Parts) -> SlotAutoencoder:
    """A new model with any prior that is shipped for its backbone."""
    shape = parts.input_shape(config)
    cache = parts.cache
    components = Components(shape[0])
    components.prior = Prior.shipped(cache.backbone.fingerprint) if cache.backbone else None
    return SlotAutoencoder(
        PasteTokens(config.slot_width),
        new_layer(config),
        new_decoder(config, (components.channels, *shape[1:])),
        num_slots=config.num_slots,
        standardise=components,
        sample=config.sample_slots,
    )


def fit(run: Run, config: PSAConfig, data: TrainingData) -> None:
    """Train on composites of `used`, and validate on composites of `held_out`."""
    cache = data.parts.cache
    used = data.used
    held_out = data.held_out
    model = new_model(config, cache)
    view = Resize(config.image_size, config.image_size)
    photos = cache.fill(used, [view])
    teacher = SlotFinder(config, cache, prior_for(config, cache, used))
    hosts = confident(teacher, used)
    corrected = known(data.labelled, config.image_size) if data.labelled else []
    cutouts = [cutout for host in (*hosts, *corrected) for cutout in host.cutouts]
    if not cutouts:
        warn("No object stands out enough to be pasted, so the photos are trained on as they are.")
    # A short run sees few pictures, and need not wait for more.
    count = min(config.composites, config.steps * config.accumulate * config.batch_size)
    samples = _Samples(cache, view)
    samples.add(Composites(hosts, cutouts, count, config.seed), count)
    if corrected:
        wanted = max(round(count * _LABELLED_SHARE / (1 - _LABELLED_SHARE)), 2 * len(corrected))
        samples.add(Composites(corrected, [], 2 * len(corrected), config.seed), wanted)
    held = _Samples(cache, view)
    if len(held_out):
        held_hosts = confident(teacher, held_out)
        held.add(Composites(held_hosts, cutouts, len(held_out), config.seed), len(held_out))
    start = partial(start_from_data, model, photos, config.seed)
    fit_samples(Objective(model, config), config, run, samples, held, initialise=start)


class _Samples:
    """The features of some composites, with their labels' shares of each cell."""

    def __init__(self, cache: FeatureCache, view: Resize) -> None:
        self._cache = cache
        self._view = view
        self._places: list[tuple[Features, Composites, int]] = []

    def add(self, pictures: Composites, count: int) -> None:
        """Add `count` samples, going through `pictures` as often as that takes."""
        features = self._cache.fill(pictures, [self._view])
        self._places += [(features, pictures, index % len(pictures)) for index in range(count)]

    def __len__(self) -> int:
        return len(self._places)

    def batch(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        places = [self._places[index] for index in indices]
        # Stacked with channels last, which is how they are stored and read.
        features = torch.stack([stored[i].movedim(0, -1) for stored, _, i in places])
        labels = torch.from_numpy(np.stack([pictures.compose(i)[1] for _, pictures, i in places]))
        rows, columns = features.shape[1:3]
        # Count each label's pixels in each cell. The last column gathers the unknown ones.
        cells = labels.unflatten(2, (columns, -1)).unflatten(1, (rows, -1)).transpose(2, 3)
        cells = cells.reshape(len(places), rows * columns, -1).clamp_max(MOST_LABELS).long()
        counts = torch.zeros(*cells.shape[:2], MOST_LABELS + 1).scatter_add_(
            2, cells, torch.ones(()).expand(cells.shape)
        )
        return features.movedim(-1, 1), counts[..., :-1] / cells.shape[-1]
