"""From a batch to the weighted sum of the terms."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.sepclr import losses
from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.independence import KernelPenalty, TotalCorrelation, VariationalBound
from unbraid.sepclr.model import TwoSpaces
from unbraid.shared.data import FeatureAugment, ImageAugment, TableAugment, VolumeAugment
from unbraid.shared.processes import (
    Shard,
    all_gather,
    forked_rng,
    local_rng,
    local_shard,
    rows_of,
    sharded,
)
from unbraid.shared.training import Losses

__all__ = ["Batch", "Criterion", "Objective"]


class Batch(NamedTuple):
    """Background samples, then target samples."""

    inputs: Tensor
    background: int
    """How many rows of the whole batch come before its first target."""
    attributes: Tensor
    """`(B, A)`, NaN where unknown."""
    controls: Tensor | None = None
    """The whole batch's background samples, if `inputs` are only one process's images."""


class Criterion(nn.Module):
    """L = λ_C [align(c) + 2 unif(c)] + λ_S [align(s) + 2 unif(s°)] + β infoless + λ k-JEM.

    The config may swap k-JEM for another term, the whole for a baseline, or the salient terms for
    supervised ones, whose attributes are `categorical` or not.

    Args:
        config: The settings.
        categorical: For each supervised attribute, whether it is a category.
    """

    def __init__(self, config: SepCLRConfig, categorical: Sequence[bool] = ()) -> None:
        super().__init__()
        self.config, self.categorical = config, categorical
        dims = (config.common_dim, len(categorical) or config.salient_dim)
        self.penalty: nn.Module | None = None
        match config.independence if config.objective == "sepclr" else "none":
            case "kjem" | "kmi" | "mmd" as kernel:
                self.penalty = KernelPenalty(kernel, config.tau)
            case "club" | "vub" | "l1out" as bound:
                self.penalty = VariationalBound(bound, config.direction, *dims)
            case "tc":
                self.penalty = TotalCorrelation(*dims)

    def forward(
        self, c: Tensor, s: Tensor, is_target: Tensor, attributes: Tensor | None = None
    ) -> Losses:
        """Score projected codes.

        Args:
            c: Common codes of unit length, `(V, B, D)` for V views.
            s: Salient codes, `(V, B, E)`. With `attributes` they have one view.
            is_target: Boolean, `(B,)`.
            attributes: `(B, A)`, NaN where unknown.

        Returns:
            The scalar loss, and its named terms.
        """
        config, tau = self.config, self.config.tau
        if config.objective != "sepclr":
            return self._baseline(c, s, is_target)
        if attributes is None:
            terms = losses.sepclr_terms(c, s, is_target, tau)
            weights = {
                "common_align": config.common_weight,
                "common_uniformity": 2 * config.common_weight,
                "salient_align": config.salient_weight,
                "salient_uniformity": 2 * config.salient_weight,
                "infoless": config.infoless_weight,
            }
        else:
            terms = losses.contrast_terms("common", c, tau)
            weights = dict.fromkeys(terms, config.common_weight)
            terms["attributes"] = losses.attribute_loss(
                s[0], attributes, self.categorical, is_target, tau
            )
            weights["attributes"] = config.attribute_weight
            if config.anchor_weight:
                terms["anchor"] = losses.attribute_anchor(
                    s[0], attributes, self.categorical, is_target
                )
                weights["anchor"] = config.anchor_weight
        if self.penalty is not None:
            kept = losses.without_background(s, is_target).expand(len(c), -1, -1)
            penalties = [self.penalty(*views, is_target) for views in zip(c, kept, strict=True)]
            value, critic = (torch.stack(parts).mean() for parts in zip(*penalties, strict=True))
            terms[config.independence], weights[config.independence] = (
                value,
                config.independence_weight,
            )
            if not isinstance(self.penalty, KernelPenalty):
                terms["critic"], weights["critic"] = critic, 1.0
        return Losses(torch.stack([weights[name] * terms[name] for name in terms]).sum(), terms)

    def _baseline(self, c: Tensor, s: Tensor, is_target: Tensor) -> Losses:
        tau = self.config.tau
        if self.config.objective == "simclr":
            terms = {"simclr": losses.info_nce(c, tau)}
        else:
            terms = {
                "simclr": losses.info_nce(c, tau, rows=~is_target),
                "supcon": losses.info_nce(functional.normalize(s, dim=-1), tau, labels=is_target),
            }
        return Losses(torch.stack(list(terms.values())).sum(), terms)


class Objective(nn.Module):
    """The model as the training loop sees it: it draws the views, encodes them and scores them.

    Args:
        model: What is trained.
        config: The settings.
        kind: `table`, `images` or `volumes`, which sets the augmentation.
        categorical: For each supervised attribute, whether it is a category.
    """

    def __init__(
        self, model: TwoSpaces, config: SepCLRConfig, kind: str, categorical: Sequence[bool] = ()
    ) -> None:
        super().__init__()
        self.model, self.criterion = model, Criterion(config, categorical)
        self.views, self.supervised = config.positives + 1, bool(categorical)
        self.augment, self.borrow = _augmentation(config, kind), config.borrow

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


def _augmentation(config: SepCLRConfig, kind: str) -> Callable[[Tensor, int | None], Tensor]:
    if kind == "table":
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
