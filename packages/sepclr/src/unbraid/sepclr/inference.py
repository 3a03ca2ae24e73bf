"""Applying a trained run to new samples."""

import os
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import nn

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.exports import export, export_outputs, only_path
from unbraid.sepclr.data.inputs import Inputs, Preprocessing, describe_missing
from unbraid.sepclr.data.patches import PatchBank
from unbraid.sepclr.data.reading import read_cohort
from unbraid.sepclr.layers import TwoSpaces
from unbraid.sepclr.recipes.base import load_pretrained, new_model
from unbraid.sepclr.recipes.frozen_common import FrozenCommon, recorded_backbone
from unbraid.sepclr.results import Evaluation
from unbraid.shared.config import Precision
from unbraid.shared.encoders import Features
from unbraid.shared.errors import InputError, Limits, warn
from unbraid.shared.progress import log, track
from unbraid.shared.training import Run, feature_precision, load_weights, pick_device

_BATCH_ELEMENTS, _LARGEST_BATCH = 1 << 19, 128


class Embedding(NamedTuple):
    """The codes of M samples.

    Attributes:
        common: c, `(M, common_dim)`.
        salient: s, `(M, salient_dim)`.
    """

    common: NDArray[np.float32]
    salient: NDArray[np.float32]
    projected: NDArray[np.float32]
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
        self.run, self.config, self.model, self.inputs = run, config, model.eval(), inputs
        self._encoder, self._erases = encoder, True
        self.frozen: FrozenCommon | None = None
        self.evaluation: Evaluation | None = None
        """The held-out scores, if this comes from `train`."""

    @property
    def device(self) -> torch.device:
        """Where the model is."""
        return next(self.model.parameters()).device

    def untrained(self) -> "TrainedSepCLR":
        """The same model with the random weights that it had before any training."""
        model = new_model(self.config, self.inputs.shape, self._encoder).to(self.device)
        start = TrainedSepCLR(self.run, self.config, model, self.inputs, self._encoder)
        start.frozen, start._erases = self.frozen, False
        return start

    def initialised(self) -> "TrainedSepCLR":
        """The same model just before its first gradient step, with any `--pretrained` weights."""
        start = self.untrained()
        if (kept := self.run.initial_weights()) is not None:
            load_weights(start.model, kept, self.run.path)
        elif self._encoder is None:  # nothing else is set before the first step of such a run
            load_pretrained(start.model, self.config)
        return start

    def read(
        self,
        data: Any,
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
        if chosen.adjust != self.config.adjust:
            raise InputError("--adjust is set in training, and cannot change afterwards.")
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
        return (
            codes
            if self.frozen is None
            else codes._replace(common=self.frozen(inputs, self._erases))
        )

    @torch.no_grad()
    def learned_codes(self, inputs: Features) -> Embedding:
        """As `encode`, but with the c that was trained, even under `--frozen-common`.

        Args:
            inputs: From `inputs`.

        Returns:
            A row of each code per input.
        """
        size = min(max(_BATCH_ELEMENTS // inputs[0].numel(), 1), _LARGEST_BATCH)
        starts, parts = range(0, len(inputs), size), []
        for start in track(starts, "Encoding", len(starts)):
            rows = np.arange(start, start + size).clip(max=len(inputs) - 1)
            codes = self.model(inputs.batch(rows.tolist()).to(self.device))
            parts.append([code.cpu() for code in (*codes, self.model.project(codes).salient)])
        return Embedding(
            *(torch.cat(part)[: len(inputs)].numpy() for part in zip(*parts, strict=True))
        )

    def embed(
        self,
        data: Any,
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
                were clipped or filled in are listed beside it, in `NAME.repairs.csv` or the like.
            overwrite: Replace files that have been changed, or that Unbraid did not write.
            **options: Those of `read`.

        Returns:
            A row per sample, with the columns `id`, `common_0`... and `salient_0`...
        """
        outputs = None if out is None else export_outputs(out, data, "repairs", overwrite)
        cohort = self.read(data, labelled=False, **options)
        if note := describe_missing(cohort):
            log.info(note)
        codes = self.encode(self.inputs(cohort))
        table = pd.concat(
            [pd.DataFrame({"id": cohort.ids})]
            + [
                pd.DataFrame(getattr(codes, name)).add_prefix(f"{name}_")
                for name in ("common", "salient")
            ],
            axis=1,
        )
        repairs = self.inputs.preprocessing.repairs(cohort)
        repaired = pd.DataFrame({"id": cohort.ids, **repairs})
        repaired = repaired[repaired.iloc[:, 1:].any(axis=1)]
        if outputs is not None:
            obsm = {"X_common": codes.common, "X_salient": codes.salient}
            export(outputs, data, cohort, (table, repaired), obsm, repairs)
        return table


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
    folder, place = Run.open(run, "sepclr"), pick_device(device)
    config = folder.settings(SepCLRConfig)
    with folder.reading():
        own, frozen = folder.record["own_encoder"], folder.record["backbones"].get("features")
    preprocessing = Preprocessing.load(folder)
    if own and encoder is None:
        raise InputError(
            f"{folder.path} was trained with your own {own}. In Python, pass one as `encoder`."
        )
    if backbone is not None and not (frozen or config.frozen_common):
        raise InputError(f"--backbone: {folder.path} was trained without one. Leave the flag out.")
    inputs = Inputs(
        config.replace(backbone=backbone or folder.backbone()) if frozen else config,
        preprocessing,
        place,
    )
    inputs.cache.match_precision(
        folder.record, lowered := feature_precision(place, precision, folder)
    )
    inputs.bank = PatchBank.load(folder) if config.encoder == "patches" else None
    model = new_model(config, inputs.shape, encoder)
    folder.load_model(model)
    trained = TrainedSepCLR(folder, config, model.to(place), inputs, encoder)
    if config.frozen_common:
        name = backbone or recorded_backbone(folder.path, config.backbone)
        trained.frozen = FrozenCommon(config.replace(backbone=name), trained.model, lowered)
        if not trained.frozen.load(folder.path, folder.step):
            raise InputError(f"{folder.path} has no common code yet. Run its train command again.")
    return trained
