"""Trained weights, from a run of ours or a checkpoint of the authors'."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from torch import Tensor

from unbraid.coda.config import MINIATURE, CODAConfig
from unbraid.coda.layers import Denoiser, SlotDiffusion
from unbraid.coda.pretrained.authors import AuthorsCheckpoint
from unbraid.coda.pretrained.pipeline import Pipeline
from unbraid.shared.encoders import fingerprint
from unbraid.shared.errors import InputError, warn
from unbraid.shared.hub import Pretrained, is_hub_id
from unbraid.shared.training import Run, load_weights

KEPT_PIPELINE = "pipeline"
"""The folder in which a run keeps its miniature, which no hub could give back."""


def weights_of(tensors: Mapping[str, Tensor], *, denoiser: bool) -> dict[str, Tensor]:
    """Pick the denoiser's tensors from those of a run, or all but the denoiser's."""
    return {
        name.removeprefix("denoiser."): tensor
        for name, tensor in tensors.items()
        if name.startswith("denoiser.") == denoiser
    }


class RunWeights:
    """A run folder. Its `config` names the frozen parts by where they can be found."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.name = str(run.path)
        self.commit = None
        config = run.settings(CODAConfig)
        with run.reading():
            self.register_count, self.width = map(int, run.record["registers"])
        pipeline = run.backbone("unet")
        self.config = config.replace(
            backbone=run.backbone() if config.backbone else None,
            pipeline=str(run.path.resolve() / KEPT_PIPELINE) if pipeline == MINIATURE else pipeline,
        )

    def fill_encoder(self, model: SlotDiffusion) -> None:
        """Set the slot encoder and the registers of a model that has no denoiser yet."""
        load_weights(
            model,
            weights_of(self.run.weights(), denoiser=False),
            self.run.path / "model.safetensors",
        )

    def fill_denoiser(self, denoiser: Denoiser) -> None:
        """Set the trained projections."""
        load_weights(
            denoiser,
            weights_of(self.run.weights(), denoiser=True),
            self.run.path / "model.safetensors",
        )


Weights = RunWeights | AuthorsCheckpoint


def open_weights(source: str | os.PathLike[str]) -> Weights:
    """Recognise a run, or else take `source` for a checkpoint in the authors' layout."""
    folder = Path(source).expanduser()
    if (folder / "config.json").exists() and not (folder / "config.yaml").exists():
        return RunWeights(Run.open(folder, "coda"))
    name = os.fspath(source)
    if is_hub_id(name) and _has_run(name):
        return RunWeights(Run.open(name, "coda"))
    return AuthorsCheckpoint(name)


def _has_run(name: str) -> bool:
    """Whether a hub id is a packed run's. The authors' have a `config.yaml`, and no such file."""
    source = Pretrained(name)
    for file, ours in (("config.yaml", False), ("config.json", True)):
        with suppress(InputError):
            source.file(file)
            return ours
    return False


def check_width(pipeline: Pipeline, weights: Weights) -> None:
    """Refuse a pipeline whose prompts are not as wide as the trained slots."""
    if pipeline.width != weights.width:
        raise InputError(
            f"--pipeline: {pipeline.name} takes tokens of width {pipeline.width}, and the slots of "
            f"{weights.name} have {weights.width}. Give the pipeline that they were trained on."
        )


def check_unet(
    denoiser: Denoiser, pipeline: Pipeline, weights: Weights, config: CODAConfig
) -> None:
    """Refuse a U-Net that has changed since a run was trained on it, unless it was asked for."""
    frozen = weights.run.record["backbones"]["unet"] if weights.run else None
    if frozen and frozen["fingerprint"] != fingerprint(denoiser.unet):
        message = f"{pipeline.name} has another U-Net than {weights.name} was trained on."
        if config.pipeline == weights.config.pipeline:
            raise InputError(f"{message} Give --pipeline a copy of the run's own.")
        warn(message)
