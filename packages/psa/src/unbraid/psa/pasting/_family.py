"""Training on pasted objects, behind psa's one interface."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.psa.config import BLOCK_SETTINGS, PSAConfig
from unbraid.psa.data import open_labelled
from unbraid.psa.family import start_from_data
from unbraid.psa.model import SlotAutoencoder
from unbraid.psa.pasting._composites import MOST_LABELS, Composites, believed, known
from unbraid.psa.pasting._inference import ObjectFinder, TrainedPaste
from unbraid.psa.pasting._objective import PasteObjective
from unbraid.psa.slots import Slots, TrainedPSA
from unbraid.shared.data import ImageSet, Resize
from unbraid.shared.discovery import Evaluation
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.progress import log
from unbraid.shared.report import Report
from unbraid.shared.training import Epochs, Run, Sampled, eval_batches, fit, mean_losses

_LABELLED_SHARE = 0.5  # of the training samples, however few the labelled photos are


class Pasting(Slots):
    """PSA on the paste encoder, whose head learns to tell pasted objects apart."""

    trained, name = TrainedPaste, "the paste encoder"
    ignores = BLOCK_SETTINGS | {"features"}

    def objective(self, model: SlotAutoencoder, config: PSAConfig) -> nn.Module:
        return PasteObjective(model, config)

    def fit(
        self,
        model: Any,
        config: PSAConfig,
        run: Run,
        cache: FeatureCache,
        used: ImageSet,
        held_out: ImageSet,
    ) -> None:
        objective, side = self.objective(model, config), config.image_size
        view = Resize(side, side)
        photos = cache.fill(used, [view])
        teacher = ObjectFinder(config.replace(outline=True), cache, used)
        hosts = believed(teacher, used)
        corrected = known(open_labelled(config), side) if config.labelled else []
        cutouts = [cutout for lesson in (*hosts, *corrected) for cutout in lesson.cutouts]
        if not cutouts:
            log.warning("No photo has an object that stands out enough to be pasted.")
        # A short run sees few pictures, and need not wait for more.
        count = min(config.composites, config.steps * config.accumulate * config.batch_size)
        sets = [Composites(hosts, cutouts, count, config.seed)]
        if corrected:
            sets.append(Composites(corrected, [], 2 * len(corrected), config.seed))
        samples = _Samples(cache, view, sets)
        order = np.arange(len(samples))
        if corrected:
            wanted = max(round(count * _LABELLED_SHARE / (1 - _LABELLED_SHARE)), len(sets[1]))
            order = np.concatenate([order[:count], np.resize(order[count:], wanted)])
        epochs = Epochs(len(order), config.batch_size, config.seed)

        validate: Callable[[], dict[str, float]] | None = None
        if len(held_out):
            unseen = Composites(believed(teacher, held_out), cutouts, len(held_out), config.seed)
            held = _Samples(cache, view, [unseen])

            def validate() -> dict[str, float]:
                batches = eval_batches(held.batch, len(held), config.batch_size)
                return mean_losses(objective, batches)

        fit(
            objective,
            Sampled(samples.batch, _Through(order, epochs)),
            config,
            run,
            model=model,
            validate=validate,
            initialise=lambda: start_from_data(model, photos, config.seed),
        )

    def describe(self, config: PSAConfig) -> str:
        return f"{config.variant} with up to {config.num_slots} slots and the paste encoder"

    def add_pictures(self, report: Report, model: TrainedPSA, result: Evaluation) -> list[str]:
        if not model.config.outline:
            return super().add_pictures(report, model, result)
        result.add_pictures(report, "Each row's masks follow the photo's edges.")
        return result.warnings


class _Samples:
    """The features of some composites, with their labels' shares of each cell."""

    def __init__(self, cache: FeatureCache, view: Resize, sets: Sequence[Composites]) -> None:
        self._features = [cache.fill(pictures, [view]) for pictures in sets]
        self._sets = sets
        self._places = [(s, index) for s, part in enumerate(sets) for index in range(len(part))]

    def __len__(self) -> int:
        return len(self._places)

    def batch(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        places = [self._places[index] for index in indices]
        features = torch.stack([self._features[s][i].movedim(0, -1) for s, i in places])
        labels = torch.from_numpy(np.stack([self._sets[s].compose(i)[1] for s, i in places]))
        rows, columns = features.shape[1:3]
        cells = labels.unflatten(2, (columns, -1)).unflatten(1, (rows, -1)).transpose(2, 3)
        cells = cells.reshape(len(places), rows * columns, -1).clamp_max(MOST_LABELS).long()
        counts = torch.zeros(*cells.shape[:2], MOST_LABELS + 1).scatter_add_(
            2, cells, torch.ones(()).expand(cells.shape)
        )
        return features.movedim(-1, 1), counts[..., :-1] / cells.shape[-1]


class _Through:
    """Epochs over a list in which some samples come several times."""

    def __init__(self, order: np.typing.NDArray[np.integer], epochs: Epochs) -> None:
        self._order, self._epochs = order, epochs

    def __call__(self, number: int) -> Any:
        return self._order[np.asarray(self._epochs(number))]
