"""From a cohort's samples to what the encoders take."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.patches import COMPONENTS, PatchBank, Seen
from unbraid.sepclr.data.preprocessing import Preprocessing
from unbraid.sepclr.data.preprocessing import describe_missing as describe_missing
from unbraid.sepclr.layers import Flattened
from unbraid.shared.data import ImageSet, Resize, ResizeVolume
from unbraid.shared.encoders import Backbone, FeatureCache, Features
from unbraid.shared.errors import InputError
from unbraid.shared.hub import is_hub_id

_FROZEN_GRID = 4


class Inputs:
    """Prepares cohorts for one model. Making it fetches the frozen backbone, if there is one."""

    def __init__(
        self, config: SepCLRConfig, preprocessing: Preprocessing, device: torch.device
    ) -> None:
        self.preprocessing, size = preprocessing, config.image_size
        self.cache = FeatureCache(None)
        self.bank: PatchBank | None = None
        """For the encoder `patches`. Whoever makes this fits or loads it."""
        self.view: Resize | ResizeVolume = Resize(size, size)
        self.shape: tuple[int, ...] = (3, size, size)
        self.whitens = config.encoder == "residual" and config.method == "sepclr"
        if preprocessing.kind == "table":
            self.shape = (len(preprocessing.scaling.origin),)
        elif preprocessing.kind == "volumes":
            self.view, self.shape = ResizeVolume(size, preprocessing.window), (1, size, size, size)
        elif config.encoder in {"frozen", "patches"}:
            backbone = _backbone(config.backbone).to(device)
            if config.backbone_size % backbone.patch_size:
                raise InputError(f"--backbone-size must be a multiple of {backbone.patch_size}.")
            self.cache = FeatureCache(backbone, _FROZEN_GRID)
            self.view = Resize(config.backbone_size, config.backbone_size)
            self.shape = (backbone.width, _FROZEN_GRID, _FROZEN_GRID)
            if config.encoder == "patches":
                self.cache.grid, self.shape = None, (2 * min(backbone.width, COMPONENTS),)
        self.cache.on_disk = config.cache

    def __call__(self, cohort: Cohort) -> Features:
        """One input per row of `cohort`."""
        if cohort.kind != self.preprocessing.kind:
            raise InputError(
                f"{cohort.origin} holds {cohort.kind} data, but the run was trained on "
                f"{self.preprocessing.kind} data."
            )
        if self.bank is not None:
            return _Rows(torch.stack([one.row for one in self.seen(cohort)]))
        if isinstance(cohort.samples, ImageSet):
            return self.tokens(cohort)
        rows = (scaling := self.preprocessing.scaling)(cohort)
        if self.whitens and scaling.whitener.size:
            rows = (rows - scaling.origin) @ scaling.whitener
        return _Rows(torch.from_numpy(rows).float())

    def tokens(self, cohort: Cohort) -> Features:
        """Each image's frozen features, or without a backbone its resized pixels."""
        return self.cache.fill(cohort.samples, [self.view])

    def seen(self, cohort: Cohort) -> list[Seen]:
        """What the bank of patches makes of each image."""
        assert self.bank is not None
        return self.bank.see_all(self.tokens(cohort), cohort.digests)


def _backbone(name: str) -> Backbone:
    try:
        return Backbone(name)
    except InputError as error:
        if not is_hub_id(name):
            raise
        raise InputError(
            f"{error} A new run can also do without it, and see less, with --preset photos-cpu."
        ) from error


class _Rows(Features):
    def __init__(self, rows: Tensor) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Tensor:
        return self.rows[index]

    def batch(self, indices: Any) -> Tensor:
        return self.rows[torch.as_tensor(indices)]


def flattened(inputs: Features) -> NDArray[np.float32]:
    """One vector of moderate length per input."""
    batches = (inputs.batch(rows.tolist()) for rows in torch.arange(len(inputs)).split(32))
    return torch.cat([Flattened()(batch) for batch in batches]).numpy()


def input_metadata(inputs: Inputs, encoder: nn.Module | None) -> dict[str, Any]:
    """What `config.json` has to say about the inputs, for `load` to read."""
    backbone, backbones = inputs.cache.backbone, {}
    if backbone is not None:
        backbones["features"] = backbone.metadata()
    own = None if encoder is None else type(encoder).__name__
    return {
        "preprocessing": inputs.preprocessing.record(),
        "backbones": backbones,
        "own_encoder": own,
    }
