"""A run's decoder, which is trained when it is first needed and kept in a folder of its own."""

import copy
import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.decoder import ImageDecoder
from unbraid.sepclr.geometry import ControlCentroid, Mask
from unbraid.sepclr.inference import TrainedSepCLR
from unbraid.sepclr.tools.counterfactuals._images import Pairs, Restoring
from unbraid.sepclr.tools.counterfactuals._tables import TableDecoder
from unbraid.shared.config import TrainConfig
from unbraid.shared.encoders import Features
from unbraid.shared.errors import InputError
from unbraid.shared.progress import log
from unbraid.shared.storage import inside
from unbraid.shared.training import Run, fit, seeded, workspace

_METHOD = "sepclr counterfactual"
_STEPS = 1500
_MOST_ROWS = 5000  # of each side
_BATCH = 24  # images of each side


class Decoder(nn.Module):
    """The `part` that decodes, and where the controls' codes lie."""

    origin: Tensor
    unit: Tensor

    def __init__(self, model: TrainedSepCLR) -> None:
        super().__init__()
        config = model.config
        preprocessing = model.inputs.preprocessing
        salient = len(config.attributes) or config.salient_dim
        self.part: TableDecoder | ImageDecoder
        if preprocessing.kind == "table":
            self.part = TableDecoder(preprocessing.scaling, salient)
        else:
            self.part = ImageDecoder.of(config)
        self.register_buffer("origin", torch.zeros(salient))
        self.register_buffer("unit", torch.ones(()))

    @property
    def centroid(self) -> ControlCentroid:
        """Of the controls that it was trained with."""
        return ControlCentroid(self.origin.cpu().double().numpy(), float(self.unit))


def decoder_of(model: TrainedSepCLR, cohort: Cohort, steps: int | None) -> Decoder:
    """Open the decoder of this model, or else train one on `cohort`, for `steps` if of images."""
    folder = inside(workspace(model.run.path), f"decoder-{model.run.step}")
    with seeded(model.config.seed):
        decoder = Decoder(model)
    begun = Run.open(folder, _METHOD) if (folder / "config.json").exists() else None
    steps = steps or (begun.settings(TrainConfig).steps if begun else _STEPS)
    if begun is None or begun.step < steps:
        _train(decoder, model, cohort, steps, folder)
    Run.open(folder, _METHOD).load_model(decoder)
    # A table's is NumPy's work in float64, which Apple's GPU lacks.
    return decoder if isinstance(decoder.part, TableDecoder) else decoder.to(model.device).eval()


def _train(
    decoder: Decoder, model: TrainedSepCLR, cohort: Cohort, steps: int, folder: Path
) -> None:
    if cohort.is_target.all():
        raise InputError(
            f"{model.run.path} has no decoder yet, and {cohort.origin} has no controls to train "
            "one with. Give the run's own cohort once."
        )
    log.info(f"Training a decoder on the frozen codes, once. It is kept in {folder}.")
    random = np.random.default_rng(0)
    sides = (~cohort.is_target, cohort.is_target)
    rows = [random.permutation(np.flatnonzero(side))[:_MOST_ROWS] for side in sides]
    cohort = cohort.subset(np.sort(np.concatenate(rows)))
    inputs = model.inputs(cohort)
    salient = model.learned_codes(inputs).salient
    centroid = ControlCentroid.of(salient[~cohort.is_target])
    decoder.origin.copy_(torch.from_numpy(centroid.origin))
    decoder.unit.fill_(centroid.unit)
    seed = model.config.seed
    device = str(model.device)
    config = TrainConfig(steps=steps, learning_rate=3e-3, warmup_steps=50, seed=seed, device=device)
    digest = hashlib.sha256("".join(cohort.digests).encode()).hexdigest()
    data = {"origin": cohort.origin, "fingerprint": digest}
    with Run.start(folder, _METHOD, config, metadata={"data": data}) as run:
        if isinstance(decoder.part, TableDecoder):
            decoder.part.fit(cohort, salient)
            run.save_model(decoder, steps)
        else:
            objective = Restoring(decoder.part, copy.deepcopy(model.model).requires_grad_(False))
            fit(objective, _Batches(inputs, cohort.is_target, seed), config, run, model=decoder)


@dataclass(frozen=True)
class _Batches:
    inputs: Features
    is_target: Mask
    seed: int

    def __call__(self, number: int) -> Pairs:
        random = np.random.default_rng([self.seed, number])
        sides = (~self.is_target, self.is_target)
        rows = (random.choice(np.flatnonzero(side), _BATCH).tolist() for side in sides)
        return Pairs(*map(self.inputs.batch, rows))
