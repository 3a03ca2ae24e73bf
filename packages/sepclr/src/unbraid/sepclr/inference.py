"""Applying a trained run to new samples."""

import os
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import nn

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.preprocessing import Preprocessing, describe_missing
from unbraid.sepclr.data.reading import read_cohort
from unbraid.sepclr.exports import Export, only_path
from unbraid.sepclr.geometry import Floats
from unbraid.sepclr.layers import TwoSpaces
from unbraid.sepclr.recipes import inputs_of, new_model, recipe_of
from unbraid.sepclr.recipes.base import Parts
from unbraid.sepclr.recipes.contrastive import load_pretrained
from unbraid.sepclr.recipes.frozen_common import FrozenCommon, recorded_backbone
from unbraid.sepclr.recipes.inputs import Inputs
from unbraid.shared.config import Precision, flag
from unbraid.shared.encoders import Features
from unbraid.shared.errors import InputError, Limits, warn
from unbraid.shared.progress import log, track
from unbraid.shared.training import Run, feature_precision, load_weights, pick_device

if TYPE_CHECKING:
    from unbraid.sepclr.evaluation import Evaluation

_BATCH_ELEMENTS = 1 << 19  # numbers in a batch of inputs, which then fits in a processor's cache
_LARGEST_BATCH = 128
_SET_IN_TRAINING = ("adjust", "brightness", "intensity", "order", "measured")


class Embedding(NamedTuple):
    """The codes of M samples.

    Attributes:
        common: c, `(M, common_dim)`.
        salient: s, `(M, salient_dim)`.
    """

    common: Floats
    salient: Floats
    projected: Floats
    """s after its projector, where training puts the background at 0."""


class TrainedSepCLR:
    """A run's model with its preprocessing. Make one with `load` or `train`."""

    def __init__(
        self,
        run: Run,
        config: SepCLRConfig,
        model: TwoSpaces,
        inputs: Inputs,
        encoder: nn.Module | None = None,
    ) -> None:
        self.run = run
        self.config = config
        self.model = model.eval()
        self.inputs = inputs
        self.own_encoder = encoder
        self._is_trained = True
        self.frozen: FrozenCommon | None = None
        self.evaluation: Evaluation | None = None
        """The held-out scores, if this comes from `train`."""

    @property
    def device(self) -> torch.device:
        """Where the model is."""
        return next(self.model.parameters()).device

    def untrained(self) -> "TrainedSepCLR":
        """The same model with the random weights that it had before any training."""
        model = new_model(self.config, self.inputs.shape, self.own_encoder).to(self.device)
        start = TrainedSepCLR(self.run, self.config, model, self.inputs, self.own_encoder)
        start.frozen = self.frozen
        start._is_trained = False
        return start

    def initialised(self) -> "TrainedSepCLR":
        """The same model just before its first gradient step, with any `--pretrained` weights."""
        start = self.untrained()
        if (kept := self.run.initial_weights()) is not None:
            load_weights(start.model, kept, self.run.path)
        elif self.own_encoder is None:  # nothing else is set before the first step of such a run
            load_pretrained(start.model, self.config)
        return start

    def read(
        self,
        data: object,
        *,
        labelled: bool | None = True,
        skip_bad: bool = False,
        max_pixels: int = Limits.max_pixels,
        max_voxels: int = Limits.max_voxels,
        max_cells: int = Limits.max_cells,
        **columns: Any,
    ) -> Cohort:
        """Read `data` with the run's columns, or others. Features are matched by name."""
        schema = self.inputs.preprocessing.schema
        own = {"features": schema.columns, "exclude": (), "split_column": None}
        if not labelled:
            own["id"] = None
        if str(only_path(data)) != self.run.record["data"].get("origin"):
            own["encoding"] = None
        chosen = self.config.columns().replace(**own | columns)
        if len(chosen.features) != len(schema.columns):
            raise InputError(f"--features: the run takes {len(schema.columns)} features.")
        for name in _SET_IN_TRAINING:
            if getattr(chosen, name) != getattr(self.config, name):
                raise InputError(f"{flag(name)} is set in training, and cannot change afterwards.")
        cohort = read_cohort(
            data,
            chosen,
            labelled=labelled,
            schema=schema,
            skip_bad=skip_bad,
            limits=Limits(max_pixels=max_pixels, max_voxels=max_voxels, max_cells=max_cells),
        )
        for doubt in self.inputs.preprocessing.doubts(cohort):
            cohort.notes.append(doubt)
            warn(f"{cohort.origin}: {doubt}")
        return cohort

    @torch.no_grad()
    def encode(self, inputs: Features) -> Embedding:
        """The codes of prepared inputs, in float32.

        Every batch is padded to one size, so that a row's answer does not depend on the others.

        Args:
            inputs: From `inputs`.

        Returns:
            A row of each code per input.
        """
        codes = self.learned_codes(inputs)
        if self.frozen is None:
            return codes
        return codes._replace(common=self.frozen(inputs, erased=self._is_trained))

    @torch.no_grad()
    def learned_codes(self, inputs: Features) -> Embedding:
        """As `encode`, but with the c that was trained, even under `--frozen-common`.

        Args:
            inputs: From `inputs`.

        Returns:
            A row of each code per input.
        """
        size = min(max(_BATCH_ELEMENTS // inputs[0].numel(), 1), _LARGEST_BATCH)
        starts = range(0, len(inputs), size)
        parts = []
        for start in track(starts, "Encoding", len(starts)):
            rows = np.arange(start, start + size).clip(max=len(inputs) - 1)
            codes = self.model(inputs.batch(rows.tolist()).to(self.device))
            parts.append([code.cpu() for code in (*codes, self.model.project(codes).salient)])
        common, salient, projected = (torch.cat(part) for part in zip(*parts, strict=True))
        return Embedding(*(code[: len(inputs)].numpy() for code in (common, salient, projected)))

    def embed(
        self,
        data: object,
        out: str | os.PathLike[str] | None = None,
        *,
        overwrite: bool = False,
        **options: Any,
    ) -> pd.DataFrame:
        """Encode samples.

        Args:
            data: Whatever `train` takes. It needs no groups.
            out: A .csv, .tsv, .xlsx or .parquet file to write too; or for AnnData an .h5ad, which
                is a copy with `X_common` and `X_salient` in its `obsm`. Any rows with values that
                were clipped or filled in, or whose codes mean nothing, are listed beside it, in
                `NAME.repairs.csv` or the like.
            overwrite: Replace files that have been changed, or that Unbraid did not write.
            **options: Those of `read`.

        Returns:
            A row per sample, with the columns `id`, `common_0`... and `salient_0`...
        """
        export = None if out is None else Export.claim(out, data, ["repairs"], overwrite)
        cohort = self.read(data, labelled=False, **options)
        if note := describe_missing(cohort):
            log.info(note)
        codes = self.encode(self.inputs(cohort))
        ids = pd.DataFrame({"id": cohort.ids})
        common = pd.DataFrame(codes.common).add_prefix("common_")
        salient = pd.DataFrame(codes.salient).add_prefix("salient_")
        table = pd.concat([ids, common, salient], axis=1)
        if export is not None:
            repairs = pd.DataFrame(self.inputs.preprocessing.repairs(cohort), ids.index)
            reasons = pd.Series(self.inputs.preprocessing.unusable(cohort), dtype=object)
            if reasons.any():
                repairs["reason"] = reasons.where(reasons != "")
            repaired = pd.concat([ids, repairs], axis=1)[repairs.any(axis=1)]
            obsm = {"X_common": codes.common, "X_salient": codes.salient}
            export.write(table, {"repairs": repaired}, cohort, obs=repairs, obsm=obsm)
        return table


def opened(run: TrainedSepCLR | str | os.PathLike[str]) -> TrainedSepCLR:
    """The model that a verb was given, or that of the folder that it was given."""
    return run if isinstance(run, TrainedSepCLR) else load(run)


def load(
    run: str | os.PathLike[str],
    *,
    device: str = "auto",
    encoder: nn.Module | None = None,
    backbone: str | None = None,
    precision: Precision | None = None,
) -> TrainedSepCLR:
    """Open a run folder.

    Args:
        run: The folder, or its hub id.
        device: Where to put the model.
        encoder: For a run trained with a module of your own, another instance of that module. A run
            folder holds its weights, but never code.
        backbone: Another place that holds the run's frozen backbone.
        precision: Of the frozen backbone: `auto`, `fp32`, `bf16` or `fp16`. By default the run's.

    Returns:
        The trained model.
    """
    folder = Run.open(run, "sepclr")
    place = pick_device(device)
    config = folder.settings(SepCLRConfig)
    with folder.reading():
        own_encoder = folder.record["own_encoder"]
    preprocessing = Preprocessing.load(folder)
    if own_encoder and encoder is None:
        raise InputError(
            f"{folder.path} was trained with your own {own_encoder}. In Python, pass one as "
            "`encoder`."
        )
    if backbone is not None and not (config.reads_features or config.frozen_common):
        raise InputError(f"--backbone: {folder.path} was trained without one. Leave the flag out.")

    located = config
    if config.reads_features:
        located = config.replace(backbone=backbone or folder.backbone())
    inputs = inputs_of(located, preprocessing, place)
    backbone_precision = feature_precision(place, precision, folder)
    inputs.cache.match_precision(folder.record, backbone_precision)
    inputs.load(folder)
    network = recipe_of(config).load(folder, config, Parts(inputs.shape, encoder)).to(place)
    model = TrainedSepCLR(folder, config, network, inputs, encoder)
    if config.frozen_common:
        name = backbone or recorded_backbone(folder.path, config.backbone)
        model.frozen = FrozenCommon(config.replace(backbone=name), network, backbone_precision)
        if not model.frozen.load(folder.path, folder.step):
            raise InputError(f"{folder.path} has no common code yet. Run its train command again.")
    return model
