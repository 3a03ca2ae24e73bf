"""Several autoencoders of blocks that train side by side, of which the worse drop out."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from unbraid.psa.config import PSAConfig
from unbraid.psa.layers._additive import blurred
from unbraid.shared.processes import batch_mean
from unbraid.shared.training import Losses

# When, as a share of `fade_steps`, and the share of the restarts that goes on. Any earlier, and the
# error does not yet tell which will succeed.
_ROUNDS = ((0.625, 1 / 2), (0.875, 1 / 3), (1.25, 0))


class Restarts(nn.Module):
    """Trains every model that is left on the same batch. The terms logged are the leader's.

    Args:
        objectives: Their models differ in their first weights.
        config: The settings.
        judged: Held-out images that rank the models, `(M, C, H, W)`.
    """

    alive: Tensor
    leader: Tensor

    def __init__(self, objectives: Sequence[Any], config: PSAConfig, judged: Tensor) -> None:
        super().__init__()
        self.config, self.judged, self._step = config, judged, 0
        self.members, self.models = nn.ModuleList(objectives), [one.model for one in objectives]
        self.register_buffer("alive", torch.ones(len(objectives), dtype=torch.bool))
        self.register_buffer("leader", torch.tensor(0))
        self._note()

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        super()._load_from_state_dict(*arguments, **options)
        self._note()

    def _note(self) -> None:
        """Copy the buffers, which checkpoints keep, to where a step can read them at no cost."""
        self.left: list[int] = self.alive.nonzero()[:, 0].tolist()
        self.best = int(self.leader)

    def forward(self, images: Tensor, step: int = 0) -> Losses:
        """In evaluation mode, the leader's plain error."""
        if not self.training:
            plain: Losses = self.members[self.best](images)
            return plain
        self._step = step
        for when, share in _ROUNDS:
            if step == math.ceil(when * self.config.fade_steps):
                self.rank(max(math.ceil(share * len(self.models)), 1))
        found = {n: self.members[n](images, step) for n in self.left}
        best = found[self.best]
        # Each gets its own gradient, and the value that is logged stays the leader's.
        total = torch.stack([losses.total for losses in found.values()]).sum()
        return Losses(total - total.detach() + best.total.detach(), best.terms)

    @torch.no_grad()
    def rank(self, keep: int | None = None) -> None:
        """Find the leader, by the error under the blur of this step; and leave the best `keep`."""
        config, images = self.config, self.judged.to(self.alive.device)
        width = config.blur * max(1 - self._step / config.fade_steps, 0)
        errors = images.new_full(self.alive.shape, torch.inf)
        for number in self.left:
            model = self.models[number].eval()
            wrong = model(images) - images
            errors[number] = (blurred(wrong, width) if width else wrong).square().mean()
            model.train(self.training)
        order = batch_mean(errors.nan_to_num(1e9, 2e9)).argsort(stable=True)
        self.leader.copy_(order[0])
        self.alive[order[keep or len(order) :]] = False
        self._note()


class Leader(nn.ModuleList):
    """Stands for whichever model leads, so that a run's file holds one plain autoencoder."""

    def __init__(self, restarts: Restarts) -> None:
        super().__init__(part for model in restarts.models for part in model.children())
        self._restarts = [restarts]  # in a list, so that it is no child

    def state_dict(self, *args: Any, **options: Any) -> Any:
        (restarts,) = self._restarts
        return restarts.models[restarts.best].state_dict(*args, **options)
