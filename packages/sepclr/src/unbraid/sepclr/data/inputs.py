"""From a cohort's samples to what the encoders take."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.cohort import Cohort, Kind
from unbraid.shared.data import ImageSet, Resize, ResizeVolume
from unbraid.shared.encoders import Backbone, FeatureCache, Features
from unbraid.shared.errors import InputError, warn

_FROZEN_GRID = 4
_MOST_CLIPPED = 0.05
_CLIP = 10.0  # standard deviations; one mistyped cell must not swamp a batch


@dataclass(frozen=True)
class Preprocessing:
    """What was learned from the training rows. It is kept in `config.json`."""

    kind: Kind
    features: list[str]
    fill: list[float]
    """Each feature's median, which stands in for a missing value."""
    mean: list[float]
    scale: list[float]

    @classmethod
    def fit(cls, cohort: Cohort, training: NDArray[np.bool_]) -> "Preprocessing":
        """Look at the training rows alone."""
        if isinstance(cohort.samples, ImageSet):
            return cls(cohort.kind, [], [], [], [])
        rows = cohort.samples[training]
        fill = np.nanmedian(np.where(np.isnan(rows).all(0), 0, rows), 0)
        rows = np.where(np.isnan(rows), fill, rows)
        # A feature that never varied has scale 0, and is passed over whatever it holds later.
        scale = np.where(np.ptp(rows, axis=0) > 0, rows.std(0), 0)
        if not scale.any():
            raise InputError(f"No feature of {cohort.origin} varies among the training rows.")
        return cls("table", cohort.features, fill.tolist(), rows.mean(0).tolist(), scale.tolist())

    def standardise(self, values: NDArray[np.float64]) -> Tensor:
        """Impute and scale `(M, F)`."""
        centred = np.where(np.isnan(values), self.fill, values) - self.mean
        scale = np.where(np.array(self.scale) > 0, self.scale, np.inf)
        scores = centred / scale
        for column in np.flatnonzero((abs(scores) > _CLIP).mean(0) > _MOST_CLIPPED)[:5]:
            warn(
                f"Many values of {self.features[column]} lie over {_CLIP:g} standard deviations "
                "from the training rows', and are clipped. Are they in the same units?"
            )
        return torch.from_numpy(scores.clip(-_CLIP, _CLIP)).float()


class Inputs:
    """Prepares cohorts for one model. Making it fetches the frozen backbone, if there is one."""

    def __init__(
        self, config: SepCLRConfig, preprocessing: Preprocessing, device: torch.device
    ) -> None:
        self.preprocessing, size = preprocessing, config.image_size
        self.cache = FeatureCache(None)
        self.view: Resize | ResizeVolume = Resize(size, size)
        self.shape: tuple[int, ...] = (3, size, size)
        if preprocessing.kind == "table":
            self.shape = (len(preprocessing.features),)
        elif preprocessing.kind == "volumes":
            self.view, self.shape = ResizeVolume(size), (1, size, size, size)
        elif config.encoder == "frozen":
            backbone = Backbone(config.backbone).to(device)
            if config.backbone_size % backbone.patch_size:
                raise InputError(f"--backbone-size must be a multiple of {backbone.patch_size}.")
            self.cache = FeatureCache(backbone, _FROZEN_GRID)
            self.view = Resize(config.backbone_size, config.backbone_size)
            self.shape = (backbone.width, _FROZEN_GRID, _FROZEN_GRID)

    def __call__(self, cohort: Cohort) -> Features:
        """One input per row of `cohort`."""
        if cohort.kind != self.preprocessing.kind:
            raise InputError(
                f"{cohort.origin} holds {cohort.kind} data, but the run was trained on "
                f"{self.preprocessing.kind} data."
            )
        if isinstance(cohort.samples, ImageSet):
            return self.cache.fill(cohort.samples, [self.view])
        return _Rows(self.preprocessing.standardise(cohort.samples))


class _Rows(Features):
    def __init__(self, rows: Tensor) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Tensor:
        return self.rows[index]

    def batch(self, indices: Any) -> Tensor:
        return self.rows[torch.as_tensor(indices)]


def describe_missing(cohort: Cohort) -> str | None:
    """How many cells were imputed, and where."""
    if isinstance(cohort.samples, ImageSet) or not (missing := np.isnan(cohort.samples)).any():
        return None
    counts = missing.sum(0)
    worst = [i for i in np.argsort(-counts, kind="stable")[:5] if counts[i]]
    shares = (missing[side].mean() for side in (~cohort.is_target, cohort.is_target) if side.any())
    by_group = " and ".join(f"{share:.1%}" for share in shares)
    where = "background and target cells" if cohort.is_target.any() else "cells"
    return (
        f"{counts.sum()} missing value(s) in {np.count_nonzero(counts)} feature(s) were imputed "
        f"with the training rows' medians ({by_group} of {where}). Most are in "
        f"{', '.join(f'{cohort.features[i]} ({counts[i]})' for i in worst)}."
    )


def input_metadata(inputs: Inputs, encoder: nn.Module | None) -> dict[str, Any]:
    """What `config.json` has to say about the inputs, for `load` to read."""
    backbone, backbones = inputs.cache.backbone, {}
    if backbone is not None:
        backbones["features"] = backbone.metadata()
    own = None if encoder is None else type(encoder).__name__
    return {
        "preprocessing": asdict(inputs.preprocessing),
        "backbones": backbones,
        "own_encoder": own,
    }
