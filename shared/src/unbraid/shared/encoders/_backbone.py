"""The features of a frozen vision transformer."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.shared.encoders._fingerprint import fingerprint
from unbraid.shared.encoders._vit import VisionTransformer
from unbraid.shared.errors import InputError
from unbraid.shared.hub import Pretrained, commit_of

FeatureKind = Literal["tokens", "queries", "keys", "values", "middle", "late", "attention"]

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

_CURE = (
    "Check the name and the network, or give a local folder that holds config.json and "
    "model.safetensors."
)
_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_DEPTHS = {"middle": 0.5, "late": 0.75}


class Backbone(nn.Module):
    """DINOv2 or DINO, frozen: images in 0..1 to a grid of features.

    Args:
        name: A hub id such as `facebook/dinov2-small`, or a folder made by `save_pretrained`.
        kinds: What to concatenate per patch: the output `tokens`; the last block's `queries`,
            `keys` and `values`; the normalised tokens half and three quarters of the way through,
            `middle` and `late`; and one channel of the class token's log `attention`.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, kinds: Sequence[FeatureKind] = ("tokens",)) -> None:
        super().__init__()
        source = Pretrained(name, "--backbone", _CURE)
        self.name = source.name
        self.kinds, self.commit = tuple(kinds), commit_of(source.file("config.json"))
        self.vit = VisionTransformer(source).eval()
        self.patch_size: int = self.vit.patch_size
        self.width: int = sum(1 if kind == "attention" else self.vit.width for kind in kinds)
        self.fingerprint = fingerprint(self.vit)
        """A hash of the weights."""
        self.precision, plain = "fp32", self.vit.family == "vit"
        self._normalise(*(_own_statistics(source) if plain else (IMAGENET_MEAN, IMAGENET_STD)))

    def _normalise(self, mean: Sequence[float], std: Sequence[float]) -> None:
        self.statistics, device = (tuple(mean), tuple(std)), self.vit.first.device
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values, device=device)[:, None, None], False)

    def normalise_as(self, record: Mapping[str, Any]) -> None:
        """Take the statistics that a run was trained with, from its `config.json`."""
        kept = record["backbones"]["features"]
        self._normalise(kept["mean"], kept["std"])

    def resize_positions_as_dinov2(self) -> None:
        """Resize the position embeddings as DINOv2's makers do: by the factor (n + 0.1) / 37."""
        if self.vit.family == "dinov2":  # the others are resized as their makers do already
            self.vit.offset = 0.1

    def lower(self, precision: str) -> None:
        """From now on, multiply in `bf16` or `fp16`. Sums along the network stay in float32."""
        if precision != "fp32":
            self.precision = precision
            self.vit.lower(_HALVES[precision])

    @property
    def recipe(self) -> str:
        """Text that changes with its features."""
        lowered = self.precision * (self.precision != "fp32")
        return f"{self.fingerprint}{self.kinds}{self.statistics}{self.vit.offset}{lowered}"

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
        rows, columns = self.grid(*images.shape[-2:])
        found, half = dict[str, Tensor](), _HALVES.get(self.precision)
        depths = {kind: max(round(at * len(self.vit.blocks)), 1) for kind, at in _DEPTHS.items()}
        with torch.autocast(images.device.type, half, half is not None):
            for depth, layer in enumerate(self.vit.layers((images - self.mean) / self.std), 1):
                for kind in (kind for kind in self.kinds if depths.get(kind) == depth):
                    found[kind] = functional.layer_norm(layer.hidden, layer.hidden.shape[-1:])
        found |= layer._asdict() | {"tokens": self.vit.norm(layer.hidden)}
        if "attention" in self.kinds:
            found["attention"] = self._attention(
                found["queries"], found["keys"][:, -rows * columns :]
            )
        patches = torch.cat([found[kind][:, -rows * columns :].float() for kind in self.kinds], -1)
        return patches.reshape(len(images), rows, columns, -1).permute(0, 3, 1, 2)

    def _attention(self, queries: Tensor, keys: Tensor) -> Tensor:
        """The log of the class token's attention to each patch, over the heads: `(B, N, 1)`."""
        heads = (self.vit.heads, -1)
        query, keys = (x.float().unflatten(2, heads) for x in (queries[:, :1], keys))
        logits = (query * keys).sum(-1) / keys.shape[-1] ** 0.5
        return torch.as_tensor(
            logits.float().softmax(1).mean(-1, keepdim=True).clamp_min(1e-12).log()
        )

    def metadata(self) -> dict[str, Any]:
        """What a run's `config.json` says of it."""
        facts = {"id": self.name, "commit": self.commit, "fingerprint": self.fingerprint}
        return facts | dict(zip(("mean", "std"), self.statistics, strict=True))

    def expect(self, fingerprint: str) -> None:
        """Refuse any weights but those that a run was trained on."""
        if fingerprint != self.fingerprint:
            raise InputError(
                f"{self.name} has other weights than the backbone that this run was trained on, "
                "so its answers would be wrong. Give --backbone a copy of the run's own."
            )


def _own_statistics(source: Pretrained) -> tuple[Sequence[float], Sequence[float]]:
    """Those that a ViT was saved with. DINO's are ImageNet's, which also stand in for none."""
    with suppress(InputError, KeyError):
        saved = json.loads(source.file("preprocessor_config.json").read_bytes())
        return saved["image_mean"], saved["image_std"]
    return IMAGENET_MEAN, IMAGENET_STD
