"""The features of a frozen vision model."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from unbraid.shared.encoders._fingerprint import fingerprint
from unbraid.shared.encoders._other_models import OtherModel
from unbraid.shared.encoders._vit import Config, FeatureKind, VisionTransformer, is_supported
from unbraid.shared.encoders._vit_weights import refuse_unused
from unbraid.shared.errors import InputError
from unbraid.shared.hub import Pretrained, commit_of

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

_CURE = (
    "Check the name and the network, or give a local folder that holds config.json and "
    "model.safetensors."
)
_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
# These have ImageNet's statistics, so a machine that is offline needs no further file for them.
_META_DINO = re.compile(r"facebook/dino(v2)?-[\w-]+")


class Backbone(nn.Module):
    """A frozen vision model: images in 0..1 to a grid of features.

    DINO, DINOv2 and plain ViTs give every kind of feature. Any other model is loaded through
    transformers, and gives its `tokens`.

    Args:
        name: A hub id such as `facebook/dinov2-small`, or a folder made by `save_pretrained`.
        kinds: What to concatenate per patch: the output `tokens`; the last block's `queries`,
            `keys` and `values`; the normalised tokens half and three quarters of the way through,
            `middle` and `late`; and one channel of the class token's log `attention`.

    Attributes:
        fingerprint: A hash of the weights.
        statistics: The mean and the standard deviation by which each colour is normalised.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, kinds: Sequence[FeatureKind] = ("tokens",)) -> None:
        super().__init__()
        source = Pretrained(name, "--backbone", _CURE)
        config = _read_config(source)
        self.name = source.name
        self.kinds = tuple(kinds)
        self.commit = commit_of(source.file("config.json"))
        kind = VisionTransformer if is_supported(config) else OtherModel
        self.network: VisionTransformer | OtherModel = kind(source, config, kinds).eval()
        self.patch_size: int = self.network.patch_size
        self.width: int = self.network.width
        self.fingerprint = fingerprint(self.network)
        self.precision = "fp32"
        # A stored run needs only the features that it was trained on, so a refusal waits until the
        # backbone is used without having been matched to one.
        self._refusal: InputError | None = None
        try:
            self._normalise(*_own_statistics(source, config))
            if isinstance(self.network, VisionTransformer):
                refuse_unused(source, self.network.unused)
        except InputError as error:
            self._refusal = error
            self._normalise(IMAGENET_MEAN, IMAGENET_STD)

    def _raise_refusal(self) -> None:
        if self._refusal is not None:
            raise self._refusal

    def _normalise(self, mean: Sequence[float], std: Sequence[float]) -> None:
        self.statistics = tuple(mean), tuple(std)
        device = next(self.network.parameters()).device
        for name, values in (("mean", mean), ("std", std)):
            buffer = torch.tensor(values, dtype=torch.float32, device=device)[:, None, None]
            self.register_buffer(name, buffer, persistent=False)

    def match(self, kept: Mapping[str, Any]) -> None:
        """Give the features that a run was trained on, from the `metadata` that it has kept."""
        self.expect(kept["fingerprint"])
        self._normalise(kept.get("mean", IMAGENET_MEAN), kept.get("std", IMAGENET_STD))
        self._refusal = None

    def expect(self, kept_fingerprint: str) -> None:
        """Refuse any weights but those that a run was trained on."""
        if kept_fingerprint == self.fingerprint:
            return
        # Before format 4, the registers of a model that called itself plain DINOv2 were dropped.
        dinov2 = self._dinov2()
        if dinov2 and fingerprint(dinov2, without=dinov2.registers) == kept_fingerprint:
            dinov2.registers = None
            self.fingerprint = kept_fingerprint
        else:
            raise InputError(
                f"{self.name} has other weights than the backbone that this run was trained on, "
                "so its answers would be wrong. Give --backbone a copy of the run's own."
            )

    def resize_positions_as_dinov2(self) -> None:
        """Resize the position embeddings as DINOv2's makers do: by the factor (n + 0.1) / 37."""
        dinov2 = self._dinov2()
        if dinov2 and dinov2.registers is None:  # the others are resized as their makers do already
            dinov2.offset = 0.1

    def _dinov2(self) -> VisionTransformer | None:
        """The network, if its `config.json` names plain DINOv2."""
        network = self.network
        if isinstance(network, VisionTransformer) and network.family == "dinov2":
            return network
        return None

    def lower(self, precision: str) -> None:
        """From now on, multiply in `bf16` or `fp16`. Sums along the network stay in float32."""
        if precision == "fp32":
            return
        self.precision = precision
        if isinstance(self.network, VisionTransformer):
            self.network.lower(_HALVES[precision])

    @property
    def recipe(self) -> str:
        """Text that changes with its features."""
        self._raise_refusal()
        offset = getattr(self.network, "offset", 0.0)
        lowered = "" if self.precision == "fp32" else self.precision
        return f"{self.fingerprint}{self.kinds}{self.statistics}{offset}{lowered}"

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode."""
        return super().train(False)

    def grid(self, height: int, width: int) -> tuple[int, int]:
        """The rows and columns of patches in an image of this size."""
        if height % self.patch_size or width % self.patch_size:
            nearest = max(round(height / self.patch_size), 1) * self.patch_size
            raise InputError(
                f"{self.name} needs sides that are multiples of {self.patch_size}, not "
                f"{width}x{height}. Try --image-size {nearest}."
            )
        return height // self.patch_size, width // self.patch_size

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        """From `(B, 3, H, W)` to `(B, width, H / patch_size, W / patch_size)`."""
        self._raise_refusal()
        rows, columns = self.grid(*images.shape[-2:])
        half = _HALVES.get(self.precision)
        with torch.autocast(images.device.type, half, enabled=half is not None):
            patches: Tensor = self.network((images - self.mean) / self.std)
        return patches.reshape(len(images), rows, columns, -1).permute(0, 3, 1, 2)

    def metadata(self) -> dict[str, object]:
        """What a run's `config.json` says of it."""
        self._raise_refusal()
        mean, std = self.statistics
        identity = {"id": self.name, "commit": self.commit, "fingerprint": self.fingerprint}
        return {**identity, "mean": mean, "std": std}


def _read_config(source: Pretrained) -> Config:
    try:
        config = json.loads(source.file("config.json").read_bytes())
    except json.JSONDecodeError:
        config = None
    if not isinstance(config, dict) or not config.keys() & {"model_type", "architecture"}:
        raise InputError(f"--backbone: {source.name}'s config.json names no model.")
    return config


def _own_statistics(source: Pretrained, config: Config) -> tuple[Sequence[float], Sequence[float]]:
    """Those that a model was saved with, for pixels in 0..1. ImageNet's stand in for none."""
    if timm := config.get("pretrained_cfg"):
        return timm.get("mean", IMAGENET_MEAN), timm.get("std", IMAGENET_STD)
    is_metas = _META_DINO.fullmatch(source.name)
    file = None if is_metas else source.optional_file("preprocessor_config.json")
    if file is None:
        return IMAGENET_MEAN, IMAGENET_STD
    try:
        saved = json.loads(file.read_bytes())
        mean = saved.get("image_mean") or IMAGENET_MEAN
        std = saved.get("image_std") or IMAGENET_STD
        if saved.get("do_normalize") is False:
            mean = 0
            std = 1
        # Its processor multiplies bytes by this before it normalises them.
        factor = saved.get("rescale_factor", 1 / 255) if saved.get("do_rescale", True) else 1
        white = round(255 * factor, 6)
        means = np.broadcast_to(mean, 3) / white
        deviations = np.broadcast_to(std, 3) / white
        return means.tolist(), deviations.tolist()
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"--backbone: {file} is damaged: {error}. Fetch it again.") from error
