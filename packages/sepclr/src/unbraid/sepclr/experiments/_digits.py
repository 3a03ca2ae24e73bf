"""Digits on CIFAR: controls are 0.5·photo, and patients 0.5·photo + 0.5·digit."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unbraid.shared.data import ImageSet, read_cifar10, read_mnist

_TRAINING_SAMPLES = 50_000
_TEST_SAMPLES = 10_000
_MOST_PASSES = 25  # over the photos of a small set


class _Composites(ImageSet):
    origin = "digits on CIFAR"

    def __init__(self, photos: Tensor, digits: Tensor, pairs: np.typing.NDArray[np.int64]) -> None:
        self.photos = photos
        self.digits = digits
        self.pairs = pairs

    def __len__(self) -> int:
        return len(self.pairs)

    def pixels(self, index: int) -> Tensor:
        photo, digit = self.pairs[index].tolist()
        pixels = self.photos[photo].float()
        return (pixels if digit < 0 else pixels + self.digits[digit]) / (2 * 255)


def digits_on_cifar(folder: Path, seed: int = 0) -> dict[str, object]:
    """50,000 training and 10,000 test samples, half of them targets, with no source in both parts.

    With the full CIFAR-10 every photo is used once. A smaller set is gone through several times,
    each time with other digits and other photos as targets.
    """
    cifar = read_cifar10(folder)
    mnist = read_mnist(folder)
    random = np.random.default_rng(seed)

    def draws(available: int, count: int) -> np.typing.NDArray[np.int64]:
        passes = [random.permutation(available) for _ in range(math.ceil(count / available))]
        return np.concatenate(passes)[:count]

    parts = []
    for part, most in enumerate((_TRAINING_SAMPLES, _TEST_SAMPLES)):
        count = min(most, _MOST_PASSES * len(cifar[part].labels)) // 2 * 2
        photos = draws(len(cifar[part].labels), count) + part * len(cifar.train.labels)
        digits = np.full(count, -1)
        digits[1::2] = draws(len(mnist[part].labels), count // 2) + part * len(mnist.train.labels)
        parts.append(np.stack([photos, digits], 1))
    pairs = np.concatenate(parts)
    pictures, objects = cifar.joined()
    glyphs, numbers = mnist.joined()
    padded = functional.pad(torch.from_numpy(glyphs)[:, None], (2, 2, 2, 2))  # from 28 px to 32
    return {
        "images": _Composites(torch.from_numpy(pictures).permute(0, 3, 1, 2), padded, pairs),
        "labels": (pairs[:, 1] >= 0).astype(int),
        "class_names": np.array(["photo", "photo and digit"]),
        "digit": np.where(pairs[:, 1] >= 0, numbers[pairs[:, 1]], np.nan),
        "object": objects[pairs[:, 0]],
        "part": np.repeat(["train", "test"], [len(part) for part in parts]),
    }
