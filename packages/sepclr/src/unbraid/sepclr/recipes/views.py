"""From a batch to its augmented views, their codes and the losses on those."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.batches import Batch
from unbraid.sepclr.layers import TwoSpaces
from unbraid.sepclr.losses import Criterion
from unbraid.shared.data import FeatureAugment, ImageAugment, TableAugment, VolumeAugment
from unbraid.shared.losses import Losses
from unbraid.shared.processes import (
    Shard,
    all_gather,
    forked_rng,
    local_rng,
    local_shard,
    rows_of,
    sharded,
)

_MOST_STRETCH = 4 / 3  # of a crop's aspect ratio, as in SimCLR


class ViewsObjective(nn.Module):
    """Draws the views of a batch, encodes them, and scores the codes with `criterion`."""

    def __init__(
        self, model: TwoSpaces, config: SepCLRConfig, kind: str, criterion: Criterion
    ) -> None:
        super().__init__()
        self.model = model
        self.criterion = criterion
        self.views = config.positives + 1
        self.supervised = bool(criterion.categorical)
        self.augment = _augmentation(config, kind)
        self.borrow = config.borrow

    def forward(self, batch: Batch, step: int = 0) -> Losses:
        """Score one batch, whose first `background` rows are controls."""
        inputs = batch.inputs
        count = rows_of(inputs).total
        controls = None if batch.controls is None else self._first_views(batch.controls, count)
        views = self._views(inputs, batch.background)
        if self.supervised:
            salient_views = inputs[None]
        elif self.borrow:
            if controls is None:
                controls = all_gather(views[0])[: batch.background]
            salient_views = self._with_borrowed_variation(views, controls, count)
        else:
            salient_views = views

        with local_rng(inputs.device):
            codes = self.model(views.flatten(0, 1), salient_views.flatten(0, 1))
            codes = self.model.project(codes)
        common, salient = (all_gather(code.unflatten(0, (-1, len(inputs))), 1) for code in codes)
        is_target = torch.arange(count, device=inputs.device) >= batch.background
        attributes = all_gather(batch.attributes) if self.supervised else None
        with torch.autocast(inputs.device.type, enabled=False):
            losses: Losses = self.criterion(common, salient, is_target, attributes)
        return losses

    def _with_borrowed_variation(self, views: Tensor, controls: Tensor, count: int) -> Tensor:
        """Add the difference of two random controls: what varies among them is not salient."""
        picks = torch.randint(len(controls), (2, self.views, count), device=views.device)
        first, second = local_shard(picks, 2)
        return torch.add(views, controls[first] - controls[second], alpha=self.borrow)

    def _first_views(self, controls: Tensor, count: int) -> Tensor:
        """The views that other processes are about to draw of these rows, from the same noise."""
        with forked_rng(controls.device), sharded(Shard(0, len(controls), count)):
            return self.augment(controls, self.model.view_size)

    def _views(self, inputs: Tensor, background: int) -> Tensor:
        """From `(B, ...)` to `(V, B, ...)`."""
        if inputs.ndim > 2:
            size = self.model.view_size
            return torch.stack([self.augment(inputs, size) for _ in range(self.views)])
        # A table's cells are redrawn within a group, or controls would get the patients' values.
        groups = all_gather(inputs).tensor_split([background])
        views = [self.augment(group, None) for _ in range(self.views) for group in groups]
        return local_shard(torch.cat(views).unflatten(0, (self.views, -1)), 1)


def _augmentation(config: SepCLRConfig, kind: str) -> Callable[[Tensor, int | None], Tensor]:
    if kind == "table" or config.recipe == "patches":
        return TableAugment(mask=config.mask, redraw=config.redraw, noise=config.noise)
    if kind == "volumes":
        return VolumeAugment(
            degrees=config.degrees,
            shift=config.shift,
            zoom=(1 - config.crop_area) / 3,
            gain=config.jitter,
            noise=config.noise,
        )
    if config.encoder == "frozen":
        return FeatureAugment(area=config.crop_area, noise=config.jitter)
    return ImageAugment(
        area=config.crop_area,
        stretch=min(_MOST_STRETCH, 1 / config.crop_area**0.5),
        flip=config.flip,
        degrees=config.degrees,
        shift=config.shift,
        brightness=config.jitter,
        contrast=config.jitter,
        saturation=config.jitter,
        hue=config.jitter / 4,
        grey=config.grey,
        noise=config.noise,
    )
