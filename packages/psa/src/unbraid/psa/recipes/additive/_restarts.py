"""Several autoencoders of blocks that train side by side, of which the worse drop out."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from unbraid.psa.config import PSAConfig
from unbraid.psa.layers._additive import blurred
from unbraid.psa.recipes.additive._objective import Objective, fade, fade_steps
from unbraid.shared.processes import batch_mean
from unbraid.shared.training import Losses


class _Round(NamedTuple):
    when: float
    """As a share of `fade_steps`. Any earlier, and the error does not tell which will succeed."""
    survivors: float
    """The share of the restarts that goes on. One always does."""


_ROUNDS = (_Round(0.625, 1 / 2), _Round(0.875, 1 / 3), _Round(1.25, 0))
_DIVERGED = 1e9  # the error of a model whose output is NaN: it ranks last but for dropped ones
_DROPPED = 2e9


class Restarts(nn.Module):
    """Trains every model that is left on the same batch. The terms logged are the leader's.

    Args:
        objectives: Their models differ in their first weights.
        config: The settings.
        judged: Held-out images that rank the models, `(M, C, H, W)`.
    """

    alive: Tensor
    leader: Tensor

    def __init__(self, objectives: Sequence[Objective], config: PSAConfig, judged: Tensor) -> None:
        super().__init__()
        self.config = config
        self.judged = judged
        self.members = nn.ModuleList(objectives)
        self.models = [objective.model for objective in objectives]
        self._step = 0
        self.register_buffer("alive", torch.ones(len(objectives), dtype=torch.bool))
        self.register_buffer("leader", torch.tensor(0))
        self._read_buffers()

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        super()._load_from_state_dict(*arguments, **options)
        self._read_buffers()

    def _read_buffers(self) -> None:
        """Copy the buffers, which checkpoints keep, so that a step need not wait for the device."""
        self.remaining: list[int] = self.alive.nonzero()[:, 0].tolist()
        self.best = int(self.leader)

    def forward(self, images: Tensor, step: int = 0) -> Losses:
        """In evaluation mode, the leader's plain error."""
        if not self.training:
            plain: Losses = self.members[self.best](images)
            return plain
        self._step = step
        for when, survivors in _ROUNDS:
            if step == math.ceil(when * fade_steps(self.config)):
                self.rank(max(math.ceil(survivors * len(self.models)), 1))
        losses = {number: self.members[number](images, step) for number in self.remaining}
        best = losses[self.best]
        # Each gets its own gradient, and the value that is logged stays the leader's.
        total = torch.stack([own.total for own in losses.values()]).sum()
        return Losses(total - total.detach() + best.total.detach(), best.terms)

    @torch.no_grad()
    def rank(self, keep: int | None = None) -> None:
        """Find the leader, by the error under the blur of this step; and leave the best `keep`."""
        images = self.judged.to(self.alive.device)
        width = self.config.blur * fade(self.config, self._step)
        errors = images.new_full(self.alive.shape, torch.inf)
        for number in self.remaining:
            model = self.models[number].eval()
            error = model(images) - images
            errors[number] = (blurred(error, width) if width else error).square().mean()
            model.train(self.training)
        order = batch_mean(errors.nan_to_num(nan=_DIVERGED, posinf=_DROPPED)).argsort(stable=True)
        self.leader.copy_(order[0])
        if keep is not None:
            self.alive[order[keep:]] = False
        self._read_buffers()


class Leader(nn.ModuleList):
    """Stands for whichever model leads, so that a run's file holds one plain autoencoder."""

    def __init__(self, restarts: Restarts) -> None:
        super().__init__(part for model in restarts.models for part in model.children())
        self._leading_model: Callable[[], nn.Module] = lambda: restarts.models[restarts.best]

    def state_dict(self, *args: Any, **options: Any) -> Any:
        """That of the leading model alone."""
        return self._leading_model().state_dict(*args, **options)
