"""Trained weights, from a run of ours or a checkpoint of the authors'."""

import os
from pathlib import Path

from torch import Tensor

from unbraid.coda._authors import AuthorsCheckpoint
from unbraid.coda.config import MINIATURE, CODAConfig
from unbraid.coda.denoiser import Denoiser
from unbraid.coda.model import SlotDiffusion
from unbraid.shared.training import Run, load_weights

KEPT_PIPELINE = "pipeline"
"""The folder in which a run keeps its miniature, which no hub could give back."""


class RunWeights:
    """A run folder. Its `config` names the frozen parts by where they can be found."""

    def __init__(self, run: Run) -> None:
        self.run, self.name = run, str(run.path)
        config = run.settings(CODAConfig)
        with run.reading():
            self.register_count, self.width = map(int, run.record["registers"])
            frozen = run.record["backbones"]
            features = frozen["features"] if config.backbone else {"id": None, "fingerprint": None}
            self.backbone_fingerprint: str | None = features["fingerprint"]
            pipeline = frozen["unet"]["id"]
            self.config = config.replace(
                backbone=features["id"],
                pipeline=str(run.path.resolve() / KEPT_PIPELINE)
                if pipeline == MINIATURE
                else pipeline,
            )

    def _part(self, of_denoiser: bool) -> dict[str, Tensor]:
        return {
            name.removeprefix("denoiser."): tensor
            for name, tensor in self.run.weights().items()
            if name.startswith("denoiser.") == of_denoiser
        }

    def fill_encoder(self, model: SlotDiffusion) -> None:
        """Set the slot encoder and the registers of a model that has no denoiser yet."""
        load_weights(model, self._part(False), self.run.path / "model.safetensors")

    def fill_denoiser(self, denoiser: Denoiser) -> None:
        """Set the trained projections."""
        load_weights(denoiser, self._part(True), self.run.path / "model.safetensors")


Weights = RunWeights | AuthorsCheckpoint


def open_weights(source: str | os.PathLike[str]) -> Weights:
    """Recognise a run, or else take `source` for a checkpoint in the authors' layout."""
    folder = Path(source).expanduser()
    if (folder / "config.json").exists() and not (folder / "config.yaml").exists():
        return RunWeights(Run.open(folder, "coda"))
    return AuthorsCheckpoint(os.fspath(source))
