"""From an image's frozen tokens to how salient each patch is, and to one row for the image."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.data.cohort import Cohort
from unbraid.sepclr.data.preprocessing import Preprocessing
from unbraid.sepclr.geometry import Labels, Mask
from unbraid.sepclr.recipes.inputs import Inputs, Vectors
from unbraid.shared.encoders import Features
from unbraid.shared.processes import on_main
from unbraid.shared.training import Run, read_tensors, write_tensors

BANK = "patches.safetensors"

_COMPONENTS = 128  # of the tokens
_BANKED = 6144  # patches of each side; half as many miss more of the smallest lesions
_MOST_IMAGES = 400  # of each side, for the bank and for the controls' statistics
_POOLED = 32  # an image's most salient patches, which make up its row
_SHARPNESS = 3.0  # of the softmax over those, so that one small lesion can dominate
_LEAST_SPREAD = 1e-6


class PooledImage(NamedTuple):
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
        usual: The mean and the standard deviation of the controls' salience.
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

    @classmethod
    def fit(cls, tokens: Features, cohort: Cohort, training: Mask) -> "PatchBank":
        """Draw a bank from the training rows, whose `tokens` are each `(C, h, w)`."""
        random = np.random.default_rng(0)
        subjects = np.unique(cohort.subjects, return_inverse=True)[1]
        sides = [
            random.permutation(np.flatnonzero(training & side))[:_MOST_IMAGES]
            for side in (~cohort.is_target, cohort.is_target)
        ]
        drawn, owners = _draw_patches(tokens, sides, subjects, random)
        both_sides = drawn.flatten(0, 1)
        mean = both_sides.mean(0)
        eigenvectors = torch.linalg.eigh(torch.cov(both_sides.T.double())).eigenvectors
        axes = eigenvectors.flip(1)[:, :_COMPONENTS].float()
        bank = cls(
            mean=mean,
            axes=axes,
            patches=functional.normalize((drawn - mean) @ axes, dim=-1),
            owners=owners,
            usual=torch.tensor([0.0, 1.0]),
            origin=torch.zeros(()),
            scale=torch.ones(()),
            subjects={cohort.digests[row]: int(subjects[row]) for row in np.flatnonzero(training)},
        )
        controls = [bank._contrast(tokens[row], cohort.digests[row]) for row in sides[0].tolist()]
        return bank._standardised(controls)

    def _standardised(self, controls: list[tuple[Tensor, Tensor]]) -> "PatchBank":
        """Set the units of salience, and then those of the rows, from each control's contrast."""
        spread, centre = torch.std_mean(torch.stack([contrast for _, contrast in controls]))
        bank = replace(self, usual=torch.stack([centre, spread.clamp_min(_LEAST_SPREAD)]))
        rows = torch.stack([bank._pool(points, contrast).row for points, contrast in controls])
        spread_of_halves = rows.var(0).view(2, -1).mean(1).sqrt().clamp_min(_LEAST_SPREAD)
        scale = spread_of_halves.repeat_interleave(self.axes.shape[1])
        return replace(bank, origin=rows.mean(0), scale=scale)

    def _contrast(self, tokens: Tensor, digest: str) -> tuple[Tensor, Tensor]:
        """The unit patches `(h w, D)`, and how much nearer each is to a target's, `(h, w)`."""
        points = functional.normalize((tokens.flatten(1).T - self.mean) @ self.axes, dim=-1)
        own = (self.owners == self.subjects.get(digest, -1))[:, None]
        nearest = (points @ self.patches.mT).masked_fill_(own, -1).amax(2)
        from_controls, from_targets = (2 - 2 * nearest).clamp_min(0).sqrt()
        return points, (from_controls - from_targets).view(tokens.shape[1:])

    def _pool(self, points: Tensor, contrast: Tensor) -> PooledImage:
        centre, spread = self.usual
        salience = (contrast - centre) / spread
        values, places = salience.flatten().topk(min(_POOLED, len(points)))
        lesion = (_SHARPNESS * values).softmax(0) @ points[places]
        row = torch.cat([lesion, points.mean(0)])
        return PooledImage((row - self.origin) / self.scale, salience)

    def pool(self, tokens: Tensor, digest: str) -> PooledImage:
        """Pool one image's `tokens` `(C, h, w)`. Its hash tells whose patches to leave out."""
        return self._pool(*self._contrast(tokens, digest))

    @on_main
    def save(self, folder: Path) -> None:
        """Keep it in a run."""
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        write_tensors(folder / BANK, tensors, self.subjects)

    @classmethod
    def load(cls, run: Run) -> "PatchBank":
        """Read what `save` kept."""
        with run.reading():
            tensors, subjects = read_tensors(run.path / BANK)
        tensors["patches"] = tensors["patches"].float()  # format 3 has them in float16
        return cls(**tensors, subjects=subjects)


def _draw_patches(
    tokens: Features, sides: list[Labels], subjects: Labels, random: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Equally many random patches of each side's images, `(2, N, C)`, and their subjects."""
    fewest_images = min(len(rows) for rows in sides)
    patches_per_image = tokens[0][0].numel()
    count = min(_BANKED, patches_per_image * fewest_images)
    drawn = []
    owners = []
    for rows in sides:
        each = math.ceil(count / len(rows))
        images = (tokens[row].flatten(1).T for row in rows.tolist())
        picked = [patches[random.permutation(len(patches))[:each]] for patches in images]
        drawn.append(torch.cat(picked)[:count])
        owners.append(torch.from_numpy(subjects[rows].repeat(each)[:count]))
    return torch.stack(drawn), torch.stack(owners)


class PatchInputs(Inputs):
    """Turns each image into one row, through a `bank` that `fit` or `load` makes."""

    bank: PatchBank

    def __init__(
        self, config: SepCLRConfig, preprocessing: Preprocessing, device: torch.device
    ) -> None:
        super().__init__(config, preprocessing, device)
        token_width = self.shape[0]
        self.shape = (2 * min(token_width, _COMPONENTS),)
        self.cache.grid = None  # every token is kept
        self._pooled: dict[str, PooledImage] = {}

    def __call__(self, cohort: Cohort) -> Features:
        """One pooled row per image of `cohort`."""
        return Vectors(torch.stack([image.row for image in self.pooled(cohort)]))

    def pooled(self, cohort: Cohort) -> list[PooledImage]:
        """What the bank makes of each image. Each is worked out only once."""
        self.check_kind(cohort)
        tokens = self.tokens(cohort)
        for row, digest in enumerate(cohort.digests):
            if digest not in self._pooled:
                self._pooled[digest] = self.bank.pool(tokens[row], digest)
        return [self._pooled[digest] for digest in cohort.digests]

    def fit(self, cohort: Cohort, training: Mask) -> None:
        """Draw the bank from the training images."""
        self.bank = PatchBank.fit(self.tokens(cohort), cohort, training)

    def load(self, run: Run) -> None:
        """Take the run's bank."""
        self.bank = PatchBank.load(run)

    def save(self, folder: Path) -> None:
        """Keep the bank in a run."""
        super().save(folder)
        self.bank.save(folder)
