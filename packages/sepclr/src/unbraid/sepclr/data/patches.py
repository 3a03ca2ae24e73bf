"""From an image's frozen tokens to how salient each patch is, and to one row for the image."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from unbraid.sepclr.data.cohort import Cohort
from unbraid.shared.encoders import Features
from unbraid.shared.processes import on_main
from unbraid.shared.training import Run, read_tensors, write_tensors

BANK = "patches.safetensors"
COMPONENTS = 128

_BANKED = 6144  # patches of each side; half as many miss more of the smallest lesions
_MOST_IMAGES = 400  # of each side, for the bank and for the controls' statistics
_SHARPNESS, _POOLED = 3.0, 32  # of the softmax over an image's most salient patches


class Seen(NamedTuple):
    """What a bank makes of one image."""

    row: Tensor
    """`(2 D,)`: its salient patches pooled, for a small lesion; and its mean, for the whole."""
    salience: Tensor
    """`(h, w)`, in standard deviations of the controls' patches."""


@dataclass(frozen=True)
class PatchBank:
    """Patches of the training controls and targets.

    A patch is salient if it is far from every control's patch and near some target's. An image is
    never compared with patches of its own subject.

    Attributes:
        mean: Of the tokens, `(C,)`.
        axes: Their principal components, `(C, D)`.
        patches: Of unit length: the controls', then the targets', `(2, N, D)`.
        owners: The number of each one's subject, `(2, N)`.
        usual: The mean and the spread of the controls' salience.
        origin: The controls' mean row.
        scale: The spread of each half of their rows.
        subjects: The number of the subject of each training image, by its hash.
    """

    mean: Tensor
    axes: Tensor
    patches: Tensor
    owners: Tensor
    usual: Tensor
    origin: Tensor
    scale: Tensor
    subjects: dict[str, int]
    memory: dict[str, Seen] = field(default_factory=dict, init=False)

    @classmethod
    def fit(cls, tokens: Features, cohort: Cohort, training: NDArray[np.bool_]) -> "PatchBank":
        """From the `tokens` `(C, h, w)` of each row of a cohort."""
        random, numbers = (
            np.random.default_rng(0),
            np.unique(cohort.subjects, return_inverse=True)[1],
        )
        sides = [np.flatnonzero(training & side) for side in (~cohort.is_target, cohort.is_target)]
        sides = [random.permutation(rows)[:_MOST_IMAGES] for rows in sides]
        each = min(-(-_BANKED // min(map(len, sides))), tokens[0][0].numel())
        count, drawn, owners = min(_BANKED, each * min(map(len, sides))), [], []
        for rows in sides:
            share = -(-count // len(rows))
            flat = (tokens[row].flatten(1).T for row in rows.tolist())
            drawn.append(torch.cat([x[random.permutation(len(x))[:share]] for x in flat])[:count])
            owners.append(torch.from_numpy(numbers[rows].repeat(share)[:count]))
        mean = (both := torch.cat(drawn)).mean(0)
        axes = torch.linalg.eigh(torch.cov(both.T.double()))[1].flip(1)[:, :COMPONENTS].float()
        patches = functional.normalize((torch.stack(drawn) - mean) @ axes, dim=-1).half().float()
        subjects = {cohort.digests[row]: int(numbers[row]) for row in np.flatnonzero(training)}
        plain = torch.tensor([0.0, 1.0]), torch.zeros(()), torch.ones(())
        bank = cls(mean, axes, patches, torch.stack(owners), *plain, subjects)
        controls = [bank._contrast(tokens[row], cohort.digests[row]) for row in sides[0].tolist()]
        spread, centre = torch.std_mean(torch.stack([contrast for _, contrast in controls]))
        bank = replace(bank, usual=torch.stack([centre, spread.clamp_min(1e-6)]))
        pooled = torch.stack([bank._pool(*control).row for control in controls])
        halves = pooled.var(0).view(2, -1).mean(1).sqrt().clamp_min(1e-6)
        return replace(bank, origin=pooled.mean(0), scale=halves.repeat_interleave(axes.shape[1]))

    def _contrast(self, tokens: Tensor, digest: str) -> tuple[Tensor, Tensor]:
        points = functional.normalize((tokens.flatten(1).T - self.mean) @ self.axes, dim=-1)
        own = (self.owners == self.subjects.get(digest, -1))[:, None]
        nearest = (points @ self.patches.mT).masked_fill_(own, -1).amax(2)
        from_controls, from_targets = (2 - 2 * nearest).clamp_min(0).sqrt()
        return points, (from_controls - from_targets).view(tokens.shape[1:])

    def _pool(self, points: Tensor, contrast: Tensor) -> Seen:
        salience = (contrast - self.usual[0]) / self.usual[1]
        values, places = salience.flatten().topk(min(_POOLED, len(points)))
        row = torch.cat([(_SHARPNESS * values).softmax(0) @ points[places], points.mean(0)])
        return Seen((row - self.origin) / self.scale, salience)

    def see(self, tokens: Tensor, digest: str) -> Seen:
        """One image's `tokens` `(C, h, w)`. Its hash tells whose patches to leave out."""
        return self._pool(*self._contrast(tokens, digest))

    def see_all(self, tokens: Features, digests: list[str]) -> list[Seen]:
        """The same for many, each of which is worked out once."""
        for row, digest in enumerate(digests):
            if digest not in self.memory:
                self.memory[digest] = self.see(tokens[row], digest)
        return [self.memory[digest] for digest in digests]

    @on_main
    def save(self, folder: Path) -> None:
        """Keep it in a run."""
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        write_tensors(folder / BANK, tensors | {"patches": self.patches.half()}, self.subjects)

    @classmethod
    def load(cls, run: Run) -> "PatchBank":
        """What `save` kept."""
        with run.reading():
            tensors, subjects = read_tensors(run.path / BANK)
        return cls(**tensors | {"patches": tensors["patches"].float()}, subjects=subjects)
