"""How far generated pictures are from real ones."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from unbraid.shared.errors import InputError, require

_SUBSETS = 100
_SUBSET_SIZE = 1000


class Distances(NamedTuple):
    """On Inception's features these are FID and KID. Lower is nearer.

    Attributes:
        frechet: Between Gaussians fitted to the two sets.
        kernel: The squared MMD.
    """

    frechet: float
    kernel: float


class _Given(nn.Identity):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.num_features = width


def feature_distances(real: Tensor, fake: Tensor) -> Distances:
    """The Fréchet distance, and the unbiased squared MMD under a cubic kernel, by torchmetrics.

    Over 1,000 rows, the second is a mean over seeded subsets.

    Args:
        real: Features, `(M, D)`.
        fake: `(L, D)`.

    Returns:
        Both distances.
    """
    size = min(len(real), len(fake), _SUBSET_SIZE)
    if size < 2:
        raise InputError("Comparing two sets of pictures takes at least two of each.")
    image = require("torchmetrics.image", "quality")
    given = _Given(real.shape[1])
    subsets = 1 if len(real) == len(fake) == size else _SUBSETS
    frechet = image.FrechetInceptionDistance(given)
    with torch.random.fork_rng([]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*will save all extracted features")
        torch.default_generator.manual_seed(0)
        kernel = image.KernelInceptionDistance(given, subsets=subsets, subset_size=size)
        for metric in (frechet, kernel):
            metric.update(real.double().cpu(), real=True)
            metric.update(fake.double().cpu(), real=False)
        return Distances(float(frechet.compute()), float(kernel.compute()[0]))


def inception(device: torch.device) -> Callable[[Tensor], Tensor]:
    """FID's Inception network. Its weights are fetched once.

    Args:
        device: Where it runs.

    Returns:
        A function from pictures `(B, 3, H, W)` in 0..1 to features `(B, 2048)`.
    """
    url = require("torch_fidelity.feature_extractor_inceptionv3", "quality").URL_INCEPTION_V3
    try:
        torch.hub.load_state_dict_from_url(url, progress=False, check_hash=True, weights_only=True)
    except (OSError, RuntimeError) as error:
        raise InputError(f"Inception's weights cannot be fetched: {error}.") from error
    file = Path(torch.hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    kind = require("torchmetrics.image.fid", "quality").NoTrainInceptionV3
    network = kind("inception-v3-compat", ["2048"], str(file)).to(device)

    @torch.no_grad()
    def embed(pictures: Tensor) -> Tensor:
        features: Tensor = network((255 * pictures).round().byte().to(device))
        return features

    return embed
