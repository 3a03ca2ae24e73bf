"""From a cohort's samples to what the encoders take."""

import itertools
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor, nn

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.cohort import Cohort, Kind, Schema
from unbraid.sepclr.data.patches import COMPONENTS, PatchBank, Seen
from unbraid.sepclr.data.scaling import Scaling
from unbraid.sepclr.data.suspects import outliers
from unbraid.sepclr.layers import Flattened
from unbraid.shared.data import ImageSet, Resize, ResizeVolume, kept_brightness
from unbraid.shared.encoders import Backbone, FeatureCache, Features
from unbraid.shared.errors import InputError
from unbraid.shared.hub import is_hub_id
from unbraid.shared.processes import on_main
from unbraid.shared.training import Run, write_tensors

_FILE = "preprocessing.safetensors"
_FEWEST_COMPARED = 5
_FROZEN_GRID = 4


@dataclass(frozen=True)
class Preprocessing:
    """What was learned from the training rows.

    Attributes:
        kind: Of the data.
        features: Their names, for a table.
        fill: Each feature's median as it was given, to notice other units by. It may be empty.
        scale: Its standard deviation, likewise.
        schema: How the cohort was read.
        arrays: For a table, its `scaling`.
    """

    kind: Kind
    features: list[str]
    fill: list[float]
    scale: list[float]
    schema: Schema
    arrays: Scaling | None = None

    @classmethod
    def fit(
        cls, cohort: Cohort, training: NDArray[np.bool_], transform: str, reduce: bool = True
    ) -> "Preprocessing":
        """Look at the training rows alone. The last two arguments are those of `Scaling.fit`."""
        if isinstance(cohort.samples, ImageSet):
            return cls(cohort.kind, [], [], [], cohort.schema)
        scaling = Scaling.fit(cohort, training, transform, reduce)
        if scaling.library or len(scaling.kept) < len(cohort.features):
            return cls("table", cohort.features, [], [], cohort.schema, scaling)
        rows = scaling.measured(cohort.samples[training])
        rows[np.apply_along_axis(outliers, 0, rows)] = np.nan
        rows[:, np.isnan(rows).all(0)] = 0
        usual = np.nanmedian(rows, 0).tolist(), np.nanstd(rows, 0).tolist()
        return cls("table", cohort.features, *usual, cohort.schema, scaling)

    @classmethod
    def load(cls, run: Run) -> "Preprocessing":
        """What `record` and `save` wrote."""
        with run.reading():
            saved = dict(run.record["preprocessing"])
            schema = Schema(**saved["schema"], brightness=kept_brightness(run.record))
            self = cls(saved["kind"], saved["features"], saved["fill"], saved["scale"], schema)
        if self.kind != "table":
            return self
        arrays = {name: tensor.numpy() for name, tensor in run.tensors(_FILE).items()}
        return replace(self, arrays=Scaling(**arrays, design=saved["design"]))

    @property
    def scaling(self) -> Scaling:
        """That of a table."""
        assert self.arrays is not None
        return self.arrays

    def record(self) -> dict[str, Any]:
        """Its part of `config.json`."""
        saved = {name: value for name, value in vars(self).items() if name != "arrays"}
        schema, design = asdict(self.schema), self.arrays.design if self.arrays else {}
        return saved | {"brightness": schema.pop("brightness"), "schema": schema, "design": design}

    @on_main
    def save(self, folder: Path) -> None:
        """Write the arrays, which are too large for `config.json`."""
        if self.arrays is not None:
            tensors = {k: torch.tensor(v.copy()) for k, v in self.arrays.arrays().items()}
            write_tensors(folder / _FILE, tensors, {})

    def other_adjusters(self, other: "Preprocessing") -> list[str]:
        """The columns of `--adjust` whose categories, mean or spread differ in `other`."""
        own, theirs = (one.arrays.design if one.arrays else {} for one in (self, other))
        return [name for name in own if f"{np.array(own[name])}" != f"{np.array(theirs.get(name))}"]

    def repairs(self, cohort: Cohort) -> dict[str, NDArray[np.intp]]:
        """Those of `Scaling.repairs`. Images have none."""
        return {} if self.arrays is None else self.arrays.repairs(cohort)

    def doubts(self, cohort: Cohort) -> Iterator[str]:
        """How new data differs from the training rows in more than its content."""
        colours = self.schema.colour, cohort.schema.colour
        if None not in colours and colours[0] != colours[1]:
            then, now = ("in colour" if colour else "grey" for colour in colours)
            yield f"The run was trained on images that are {then}, and these are {now}."
        if cohort.kind != "table" or self.arrays is None:
            return
        yield from self.arrays.doubts(cohort)
        if not self.scale or sparse.issparse(cohort.samples):
            return
        odd = (i for i, values in enumerate(cohort.samples.T) if self._in_other_units(i, values))
        for column in itertools.islice(odd, 5):
            yield (
                f"{self.features[column]} is about {np.nanmedian(cohort.samples[:, column]):.3g} "
                f"here, and was about {self.fill[column]:.3g} in training. Is it in the same units?"
            )

    def _in_other_units(self, column: int, values: NDArray[Any]) -> bool:
        """Whether nearly all its values are several times larger or smaller than they were."""
        known = abs(values[np.isfinite(values) & (values != 0)])
        usual, spread = abs(self.fill[column]), self.scale[column]
        if len(known) < _FEWEST_COMPARED or not spread:
            return False
        low, middle, high = np.quantile(known, [0.1, 0.5, 0.9])
        if usual > 3 * spread:  # a quantity that is always far from 0
            return bool(not 1 / 2 < middle / usual < 2 and abs(middle - usual) > 3 * spread)
        return bool(low > 4 * (usual + spread) or high < min(usual or spread, spread) / 4)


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
            self.view, self.shape = ResizeVolume(size), (1, size, size, size)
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


def describe_missing(cohort: Cohort) -> str | None:
    """How many cells were imputed, and where."""
    if (
        not isinstance(cohort.samples, np.ndarray)
        or not (missing := np.isnan(cohort.samples)).any()
    ):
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
        "preprocessing": inputs.preprocessing.record(),
        "backbones": backbones,
        "own_encoder": own,
    }
