"""From a cohort's samples to what the encoders take."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.preprocessing import Preprocessing
from unbraid.sepclr.geometry import Mask
from unbraid.sepclr.layers import Flattened
from unbraid.shared.data import ImageSet, Resize, ResizeVolume
from unbraid.shared.encoders import Backbone, FeatureCache, Features
from unbraid.shared.errors import InputError
from unbraid.shared.hub import is_hub_id
from unbraid.shared.training import Run

_FROZEN_GRID = 4  # cells a side that a backbone's tokens are averaged onto
_FLATTENED_AT_ONCE = 32


class Inputs:
    """Prepares cohorts for one model. Making it fetches the frozen backbone, if there is one.

    Attributes:
        shape: Of one sample, as the encoders get it.
        view: Resizes an image or a volume.
        cache: Keeps the resized samples, or their frozen features.
        whitens: Whether a table's rows are whitened by the controls.
    """

    def __init__(
        self, config: SepCLRConfig, preprocessing: Preprocessing, device: torch.device
    ) -> None:
        size = config.image_size
        self.preprocessing = preprocessing
        self.cache = FeatureCache(None)
        self.view: Resize | ResizeVolume = Resize(size, size)
        self.shape: tuple[int, ...] = (3, size, size)
        self.whitens = config.recipe == "cohort"
        if preprocessing.kind == "table":
            self.shape = (len(preprocessing.scaling.origin),)
        elif preprocessing.kind == "volumes":
            self.view = ResizeVolume(size, preprocessing.window)
            self.shape = (1, size, size, size)
        elif config.reads_features:
            backbone = _backbone(config).to(device)
            self.cache = FeatureCache(backbone, _FROZEN_GRID)
            self.view = Resize(config.backbone_size, config.backbone_size)
            self.shape = (backbone.width, _FROZEN_GRID, _FROZEN_GRID)
        self.cache.on_disk = config.cache

    def __call__(self, cohort: Cohort) -> Features:
        """One input per row of `cohort`."""
        self.check_kind(cohort)
        if isinstance(cohort.samples, ImageSet):
            return self.tokens(cohort)
        scaling = self.preprocessing.scaling
        rows = scaling(cohort)
        if self.whitens and scaling.whitener.size:
            rows = (rows - scaling.origin) @ scaling.whitener
        return Vectors(torch.from_numpy(rows).float())

    def check_kind(self, cohort: Cohort) -> None:
        """Refuse images for a run of a table, and the like."""
        if cohort.kind != self.preprocessing.kind:
            raise InputError(
                f"{cohort.origin} holds {cohort.kind} data, but the run was trained on "
                f"{self.preprocessing.kind} data."
            )

    def tokens(self, cohort: Cohort) -> Features:
        """Each image's frozen features, or without a backbone its resized pixels."""
        return self.cache.fill(cohort.samples, [self.view])

    def fit(self, cohort: Cohort, training: Mask) -> None:
        """Learn from the training rows whatever a recipe's inputs need beyond `preprocessing`."""

    def load(self, run: Run) -> None:
        """Take that from a run."""

    def save(self, folder: Path) -> None:
        """Keep all that was learned in a run."""
        self.preprocessing.save(folder)

    def metadata(self, encoder: nn.Module | None) -> dict[str, object]:
        """What `config.json` has to say about the inputs, for `load` to read."""
        backbone = self.cache.backbone
        return {
            "preprocessing": self.preprocessing.record(),
            "backbones": {} if backbone is None else {"features": backbone.metadata()},
            "own_encoder": None if encoder is None else type(encoder).__name__,
        }


def _backbone(config: SepCLRConfig) -> Backbone:
    try:
        backbone = Backbone(config.backbone)
    except InputError as error:
        if not is_hub_id(config.backbone):
            raise
        raise InputError(
            f"{error} A new run can also do without it, and see less, with --preset photos-cpu."
        ) from error
    if config.backbone_size % backbone.patch_size:
        raise InputError(f"--backbone-size must be a multiple of {backbone.patch_size}.")
    return backbone


class Vectors(Features):
    """Inputs that are the rows of one matrix `(M, F)`."""

    def __init__(self, rows: Tensor) -> None:
        self.rows = rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Tensor:
        return self.rows[index]

    def batch(self, indices: Sequence[int]) -> Tensor:
        """Those rows, `(B, F)`."""
        return self.rows[torch.as_tensor(indices)]


def flattened(inputs: Features) -> NDArray[np.float32]:
    """One vector of moderate length per input, `(M, F)`."""
    parts = torch.arange(len(inputs)).split(_FLATTENED_AT_ONCE)
    return torch.cat([Flattened()(inputs.batch(rows.tolist())) for rows in parts]).numpy()
