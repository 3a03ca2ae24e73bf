"""The objective of every recipe that has gradients, and training on it."""

from collections.abc import Callable, Sequence

from torch import nn

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.batches import Batch, TrainingSet, group_batches
from unbraid.sepclr.layers import TwoSpaces
from unbraid.sepclr.losses import Criterion
from unbraid.sepclr.recipes.rivals.ablations import AblatedCriterion
from unbraid.sepclr.recipes.rivals.sepvae import SepVAEObjective
from unbraid.sepclr.recipes.views import ViewsObjective
from unbraid.shared.errors import InputError
from unbraid.shared.losses import Losses
from unbraid.shared.training import Run, fit, mean_losses

_VALIDATION_BATCHES = 4


class Objective(nn.Module):
    """From a batch to the losses that `train` minimises.

    It draws the views, encodes them, and scores them with a `Criterion`.

    Args:
        model: From `build_model`.
        config: The settings.
        kind: `table`, `images` or `volumes`, which sets the augmentation.
        categorical: For each supervised attribute, whether it is a category.
    """

    def __init__(
        self, model: TwoSpaces, config: SepCLRConfig, kind: str, categorical: Sequence[bool] = ()
    ) -> None:
        super().__init__()
        self.inner = _objective(model, config, kind, categorical)

    @property
    def model(self) -> TwoSpaces:
        """The encoders."""
        return self.inner.model

    def forward(self, batch: Batch, step: int = 0) -> Losses:
        """Score one batch.

        Args:
            batch: `inputs` `(B, ...)`, of which the first `background` are controls.
            step: The optimiser step, from 0.

        Returns:
            The scalar loss, and its named terms.
        """
        losses: Losses = self.inner(batch, step)
        return losses


def criterion_of(config: SepCLRConfig, categorical: Sequence[bool] = ()) -> Criterion:
    """The loss on the codes that these settings describe."""
    criterion = Criterion(
        common_weight=config.common_weight,
        salient_weight=config.salient_weight,
        infoless_weight=config.infoless_weight,
        independence_weight=None if config.independence == "none" else config.independence_weight,
        tau=config.tau,
        categorical=categorical,
        attribute_weight=config.attribute_weight,
        anchor_weight=config.anchor_weight,
    )
    if config.objective == "sepclr" and config.independence in {"kjem", "none"}:
        return criterion
    return AblatedCriterion(criterion, config)


def _objective(
    model: TwoSpaces, config: SepCLRConfig, kind: str, categorical: Sequence[bool]
) -> ViewsObjective | SepVAEObjective:
    if config.recipe == "linear":
        raise InputError(
            f"--method {config.method} is fitted in closed form, and has no objective."
        )
    if config.objective == "sepvae":
        return SepVAEObjective(model, config)
    return ViewsObjective(model, config, kind, criterion_of(config, categorical))


def train_model(
    model: TwoSpaces,
    run: Run,
    config: SepCLRConfig,
    data: TrainingSet,
    initialise: Callable[[], None] | None = None,
) -> None:
    """Train on the training rows, and validate on the others. `initialise` sets a new model."""
    objective = _objective(model, config, data.kind, data.categorical)

    def validate() -> dict[str, float]:
        held_out = group_batches(data, ~data.training, config)
        return mean_losses(objective, map(held_out, range(_VALIDATION_BATCHES)))

    fit(
        objective,
        group_batches(data, data.training, config),
        config,
        run,
        model=model,
        validate=None if data.training.all() else validate,
        initialise=initialise,
    )
