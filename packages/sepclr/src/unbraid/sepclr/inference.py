"""Applying a trained run to new samples."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import nn

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.cohort import Cohort, read_cohort
from unbraid.sepclr.data.inputs import Inputs, Preprocessing, describe_missing
from unbraid.sepclr.model import TwoSpaces, load_pretrained, new_model
from unbraid.sepclr.results import Evaluation
from unbraid.shared.encoders import Features
from unbraid.shared.errors import InputError, Limits
from unbraid.shared.progress import log, track
from unbraid.shared.report import check_table_path, write_table
from unbraid.shared.training import Run, load_weights, pick_device

__all__ = ["Embedding", "TrainedSepCLR", "load"]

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
        self._encoder = encoder
        self.evaluation: Evaluation | None = None
        """The held-out scores, if this comes from `train`."""

    @property
    def device(self) -> torch.device:
        """Where the model is."""
        return next(self.model.parameters()).device

    def untrained(self) -> "TrainedSepCLR":
        """The same model with the random weights that it had before any training."""
        model = new_model(self.config, self.inputs.shape, self._encoder).to(self.device)
        return TrainedSepCLR(self.run, self.config, model, self.inputs, self._encoder)

    def initialised(self) -> "TrainedSepCLR":
        """The same model just before its first gradient step, with any `--pretrained` weights."""
        start = self.untrained()
        if (kept := self.run.initial_weights()) is not None:
            load_weights(start.model, kept, self.run.path)
        elif self._encoder is None:
            load_pretrained(start.model, self.config)
        return start

    def read(
        self,
        data: Any,
        *,
        labelled: bool = True,
        skip_bad: bool = False,
        max_pixels: int = Limits.max_pixels,
        max_voxels: int = Limits.max_voxels,
        max_cells: int = Limits.max_cells,
        **columns: Any,
    ) -> Cohort:
        """Read `data` with the run's columns, or others. Features are matched by name."""
        own = {"features": self.inputs.preprocessing.features, "split_column": None}
        if not labelled:
            own["id"] = None
        chosen = self.config.columns().replace(**own | columns)
        if len(chosen.features) != len(self.inputs.preprocessing.features):
            raise InputError(f"--features: the run takes {len(own['features'] or ())} features.")
        return read_cohort(
            data,
            chosen,
            labelled=labelled,
            usual_id=self.config.id,
            skip_bad=skip_bad,
            limits=Limits(max_pixels=max_pixels, max_voxels=max_voxels, max_cells=max_cells),
        )

    @torch.no_grad()
    def encode(self, inputs: Features) -> Embedding:
        """The codes of prepared inputs, in float32.

        Every batch is padded to one size, so that a row's answer does not depend on the others.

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
        self, data: Any, out: str | os.PathLike[str] | None = None, **options: Any
    ) -> pd.DataFrame:
        """Encode samples.

        Args:
            data: Whatever `train` takes. It needs no groups.
            out: A .csv, .tsv or .xlsx file to write too.
            **options: Those of `read`.

        Returns:
            A row per sample, with the columns `id`, `common_0`... and `salient_0`...
        """
        if out is not None:
            check_table_path(Path(out).expanduser(), ["id", "common_0"])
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
        if out is not None:
            write_table(Path(out).expanduser(), list(table.columns), table.itertuples(index=False))
        return table


def load(
    run: str | os.PathLike[str],
    *,
    device: str = "auto",
    encoder: nn.Module | None = None,
    backbone: str | None = None,
) -> TrainedSepCLR:
    """Open a run folder.

    Args:
        run: The folder.
        device: Where to put the model.
        encoder: For a run trained with a module of your own, another instance of that module. A run
            folder holds its weights, but never code.
        backbone: Another place that holds the run's frozen backbone.

    Returns:
        The trained model.
    """
    folder, place = Run.open(run, "sepclr"), pick_device(device)
    config = folder.settings(SepCLRConfig)
    with folder.reading():
        own, preprocessing = (
            folder.record["own_encoder"],
            Preprocessing(**folder.record["preprocessing"]),
        )
        frozen = folder.record["backbones"].get("features")
    if own and encoder is None:
        raise InputError(
            f"{folder.path} was trained with your own {own}. In Python, pass one as `encoder`."
        )
    if backbone is not None and not frozen:
        raise InputError(f"--backbone: {folder.path} was trained without one. Leave the flag out.")
    inputs = Inputs(
        config.replace(backbone=backbone or frozen["id"]) if frozen else config,
        preprocessing,
        place,
    )
    if inputs.cache.backbone is not None:
        inputs.cache.backbone.expect(frozen["fingerprint"])
    model = new_model(config, inputs.shape, encoder)
    folder.load_model(model)
    return TrainedSepCLR(folder, config, model.to(place), inputs, encoder)
