"""The paper's model: two encoders, trained on augmented views of each sample."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.batches import Batch, TrainingSet, group_batches
from unbraid.sepclr.layers import Branch, TwoSpaces
from unbraid.sepclr.losses import Criterion
from unbraid.shared import training
from unbraid.shared.data import FeatureAugment, ImageAugment, TableAugment, VolumeAugment
from unbraid.shared.encoders import ConvNet, Mlp, PlainConvNet, PooledMlp, ResNet18
from unbraid.shared.errors import InputError
from unbraid.shared.processes import (
    Shard,
    all_gather,
    forked_rng,
    local_rng,
    local_shard,
    rows_of,
    sharded,
)
from unbraid.shared.training import Losses, RecipeObjective, Run, mean_losses

_VALIDATION_BATCHES = 4


class Objective(RecipeObjective):
    """From a batch to the losses that `train` minimises, for the model of any recipe.

    It draws the views, encodes them, and scores them with its `criterion`.

    Args:
        model: From `build_model`.
        config: The settings.
        kind: `table`, `images` or `volumes`, which sets the augmentation.
        categorical: For each supervised attribute, whether it is a category.
    """

    def __init__(
        self, model: TwoSpaces, config: SepCLRConfig, kind: str, categorical: Sequence[bool] = ()
    ) -> None:
        super().__init__()
        self.model, self.criterion = model, self._criterion(config, categorical)
        self.views, self.supervised = config.positives + 1, bool(categorical)
        self.augment, self.borrow = _augmentation(config, kind), config.borrow

    def _criterion(self, config: SepCLRConfig, categorical: Sequence[bool]) -> nn.Module:
        return Criterion(categorical=categorical, **criterion_settings(config))

    def forward(self, batch: Batch, step: int = 0) -> Losses:
        """Score one batch.

        Args:
            batch: `inputs` `(B, ...)`, of which the first `background` are controls.
            step: The optimiser step, from 0.

        Returns:
            The scalar loss, and its named terms.
        """
        inputs, count = batch.inputs, rows_of(batch.inputs).total
        controls = None if batch.controls is None else self._first_views(batch.controls, count)
        views = self._views(inputs, batch.background)
        salient = inputs[None] if self.supervised else views
        if self.borrow and not self.supervised:
            # Whatever varies among controls is not salient, so s should not move along with it.
            if controls is None:
                controls = all_gather(views[0])[: batch.background]
            picks = local_shard(
                torch.randint(len(controls), (2, self.views, count), device=inputs.device), 2
            )
            salient = torch.add(views, controls[picks[0]] - controls[picks[1]], alpha=self.borrow)
        with local_rng(inputs.device):
            codes = self.model.project(self.model(views.flatten(0, 1), salient.flatten(0, 1)))
        c, s = (all_gather(code.unflatten(0, (-1, len(inputs))), 1) for code in codes)
        is_target = torch.arange(count, device=inputs.device) >= batch.background
        attributes = all_gather(batch.attributes) if self.supervised else None
        with torch.autocast(inputs.device.type, enabled=False):
            result: Losses = self.criterion(c, s, is_target, attributes)
        return result

    def _first_views(self, controls: Tensor, count: int) -> Tensor:
        """The views that other processes are about to draw of these rows, from the same noise."""
        with forked_rng(controls.device), sharded(Shard(0, len(controls), count)):
            return self.augment(controls, self.model.view_size)

    def _views(self, inputs: Tensor, background: int) -> Tensor:
        """`(V, B, ...)`."""
        if inputs.ndim > 2:
            return torch.stack(
                [self.augment(inputs, self.model.view_size) for _ in range(self.views)]
            )
        # A table's cells are redrawn within a group, or controls would get the patients' values.
        groups = all_gather(inputs).tensor_split([background])
        views = torch.cat(
            [self.augment(group, None) for _ in range(self.views) for group in groups]
        )
        return local_shard(views.unflatten(0, (self.views, -1)), 1)


def criterion_settings(config: SepCLRConfig) -> dict[str, Any]:
    """The arguments of `Criterion` that a config holds."""
    names = ("common", "salient", "infoless", "independence", "attribute", "anchor")
    weights = {f"{name}_weight": getattr(config, f"{name}_weight") for name in names}
    absent = {"independence_weight": None} if config.independence == "none" else {}
    return weights | absent | {"tau": config.tau}


def build_model(
    config: SepCLRConfig,
    shape: tuple[int, ...],
    encoder: nn.Module | None,
    salient_branch: Callable[[], Branch | None] | None = None,
) -> TwoSpaces:
    """Two branches of one architecture, unless `salient_branch` makes another for s."""
    view_size = config.view_size if len(shape) > 1 and config.encoder != "frozen" else None
    seen = shape if view_size is None else (shape[0], *[view_size] * (len(shape) - 1))

    def branch(dim: int, projector_width: int, seen: tuple[int, ...] = seen) -> Branch:
        if encoder is not None:
            return Branch(copy.deepcopy(encoder), output_width(encoder, seen), dim, projector_width)
        made = _encoder(config, seen)
        return Branch(made, made.width, dim, projector_width)

    common = branch(config.common_dim, config.projector_width)
    if config.attributes:  # the coordinates that follow attributes are the code itself
        own = branch(len(config.attributes), 0, shape)
        return TwoSpaces(common, own, view_size, whole_salient=True)
    salient_branch = salient_branch or partial(branch, config.salient_dim, config.projector_width)
    return TwoSpaces(common, salient_branch(), view_size)


def fit(
    model: TwoSpaces, config: SepCLRConfig, run: Run, data: TrainingSet, **options: Any
) -> None:
    """Train on the training rows, and validate on the others. `options` go to the loop."""
    if data.finished:
        return
    objective = Objective(model, config, data.kind, data.categorical)

    def validate() -> dict[str, float]:
        held_out = group_batches(data, ~data.training, config)
        return mean_losses(objective, map(held_out, range(_VALIDATION_BATCHES)))

    options |= {"model": model, "validate": None if data.training.all() else validate}
    training.fit(objective, group_batches(data, data.training, config), config, run, **options)


def _encoder(config: SepCLRConfig, shape: tuple[int, ...]) -> Any:
    match config.encoder:
        case "conv":
            axes = len(shape) - 1
            return ConvNet(
                shape[0], config.widths, config.strides, dimensions=axes, grid=config.grid
            )
        case "plain":
            return PlainConvNet(shape, config.widths, batch_norm=config.batch_norm)
        case "resnet18":
            return ResNet18(small_stem=config.small_stem)
        case "frozen":
            return PooledMlp(shape[0], config.widths)
        case "mlp" | "residual" | "patches":
            return Mlp(shape[0], config.widths)


def output_width(encoder: nn.Module, shape: tuple[int, ...]) -> int:
    """How many numbers `encoder` gives for one sample of `shape`."""
    try:
        with torch.no_grad():
            return int(copy.deepcopy(encoder).cpu().eval()(torch.zeros(2, *shape))[0].numel())
    except (RuntimeError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"The encoder given cannot take a batch of {shape}: {error}") from error


def _augmentation(config: SepCLRConfig, kind: str) -> Callable[[Tensor, int | None], Tensor]:
    if kind == "table" or config.encoder == "patches":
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
        stretch=min(4 / 3, 1 / config.crop_area**0.5),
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
