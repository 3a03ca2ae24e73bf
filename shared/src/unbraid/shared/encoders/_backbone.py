"""Frozen vision transformers, through `transformers`."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.shared.encoders._fingerprint import fingerprint
from unbraid.shared.errors import InputError, require
from unbraid.shared.hub import Pretrained, commit_of, quiet_logging
from unbraid.shared.ops._compiled.attention import frozen_attention

FeatureKind = Literal["tokens", "queries", "keys", "values", "middle", "late", "attention"]

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

_CURE = (
    "Check the name and the network, or give a local folder that holds config.json and "
    "model.safetensors."
)
_FAMILIES = {"dinov2": {}, "dinov2_with_registers": {}, "vit": {"add_pooling_layer": False}}
_PROJECTIONS = {
    "queries": r".*\.(query|q_proj)",
    "keys": r".*\.(key|k_proj)",
    "values": r".*\.(value|v_proj)",
}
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
        self.vit = _load(source).requires_grad_(False).eval()
        self._projections = {
            kind: [layer for name, layer in self.vit.named_modules() if re.match(pattern, name)][-1]
            for kind, pattern in _PROJECTIONS.items()
        }
        self.patch_size: int = self.vit.config.patch_size
        self.width: int = sum(1 if k == "attention" else self.vit.config.hidden_size for k in kinds)
        self.fingerprint = fingerprint(self.vit)
        """A hash of the weights."""
        self.offset, self.precision = 0.0, "fp32"
        self._remember_positions(self.vit.embeddings.interpolate_pos_encoding)
        plain = self.vit.config.model_type == "vit"
        self._normalise(*(_own_statistics(source) if plain else (IMAGENET_MEAN, IMAGENET_STD)))

    def _normalise(self, mean: Sequence[float], std: Sequence[float]) -> None:
        self.statistics, device = (tuple(mean), tuple(std)), self.vit.device
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values, device=device)[:, None, None], False)

    def normalise_as(self, record: Mapping[str, Any]) -> None:
        """Take the statistics that a run was trained with, from its `config.json`."""
        kept = record["backbones"]["features"]
        self._normalise(kept["mean"], kept["std"])

    def resize_positions_as_dinov2(self) -> None:
        """Resize the position embeddings as DINOv2's makers do: by the factor (n + 0.1) / 37."""
        if self.vit.config.model_type != "dinov2":
            return  # the others are resized as their makers do already
        self.offset, embeddings = 0.1, self.vit.embeddings

        def resized(_: Tensor, height: int, width: int) -> Tensor:
            stored, grid = embeddings.position_embeddings, self.grid(height, width)
            side = math.isqrt(stored.shape[1] - 1)
            if grid == (side, side):
                return torch.as_tensor(stored)
            patches = stored[:, 1:].mT.unflatten(2, (side, side))
            factors = tuple((count + self.offset) / side for count in grid)
            patches = functional.interpolate(patches, scale_factor=factors, mode="bicubic")
            return torch.cat([stored[:, :1], patches.flatten(2).mT], 1)

        self._remember_positions(resized)

    def _remember_positions(self, resize: Callable[[Tensor, int, int], Tensor]) -> None:
        """Resize the position embeddings once for each size, and not for each image."""
        last: dict[Any, Tensor] = {}

        def remembered(tokens: Tensor, height: int, width: int) -> Tensor:
            if (key := (height, width, tokens.device)) not in last:
                with torch.autocast(tokens.device.type, enabled=False):
                    last[key] = resize(tokens.float(), height, width)
            return last[key]

        self.vit.embeddings.interpolate_pos_encoding = remembered

    def lower(self, precision: str) -> None:
        """From now on, multiply in `bf16` or `fp16`. Sums along the network stay in float32."""
        if precision != "fp32":
            self.precision = precision
            for layer in self.vit.modules():
                if isinstance(layer, nn.Linear):
                    layer.to(_HALVES[precision])
        if precision == "bf16" and self.mean.is_cpu:
            require("transformers", "pretrained").AttentionInterface.register("unbraid", _attend)
            self.vit.set_attn_implementation("unbraid")

    @property
    def recipe(self) -> str:
        """Text that changes with its features."""
        lowered = self.precision * (self.precision != "fp32")
        return f"{self.fingerprint}{self.kinds}{self.statistics}{self.offset}{lowered}"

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
        options = {"interpolate_pos_encoding": True} if self.vit.config.model_type == "vit" else {}
        found: dict[str, Tensor] = {}
        half = _HALVES.get(self.precision)
        with ExitStack() as hooks:
            hooks.enter_context(torch.autocast(images.device.type, half, half is not None))
            for kind, layer in self._projections.items():
                hooks.enter_context(
                    layer.register_forward_hook(lambda _, __, y, k=kind: found.update({k: y}))
                )
            depths = {kind: share for kind, share in _DEPTHS.items() if kind in self.kinds}
            normalised = (images - self.mean) / self.std
            output = self.vit(normalised, output_hidden_states=bool(depths), **options)
        found["tokens"] = output.last_hidden_state
        for kind, share in depths.items():
            hidden = output.hidden_states[round(share * (len(output.hidden_states) - 1))]
            found[kind] = functional.layer_norm(hidden, hidden.shape[-1:])
        if "attention" in self.kinds:
            found["attention"] = self._attention(
                found["queries"], found["keys"][:, -rows * columns :]
            )
        patches = torch.cat([found[kind][:, -rows * columns :].float() for kind in self.kinds], -1)
        return patches.reshape(len(images), rows, columns, -1).permute(0, 3, 1, 2)

    def _attention(self, queries: Tensor, keys: Tensor) -> Tensor:
        """The log of the class token's attention to each patch, over the heads: `(B, N, 1)`."""
        heads = (self.vit.config.num_attention_heads, -1)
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


def _attend(_: nn.Module, q: Tensor, k: Tensor, v: Tensor, *__: Any, **options: Any) -> Any:
    """`frozen_attention`, as `transformers` calls it."""
    scale = options.get("scaling") or q.shape[-1] ** -0.5
    return frozen_attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), scale), None


def _own_statistics(source: Pretrained) -> tuple[Sequence[float], Sequence[float]]:
    """Those that a ViT was saved with. DINO's are ImageNet's, which also stand in for none."""
    with suppress(InputError, KeyError):
        saved = json.loads(source.file("preprocessor_config.json").read_bytes())
        return saved["image_mean"], saved["image_std"]
    return IMAGENET_MEAN, IMAGENET_STD


def _load(source: Pretrained) -> Any:
    transformers = require("transformers", "pretrained")
    with quiet_logging(transformers.logging):
        family = source.load(transformers.AutoConfig.from_pretrained, trust_remote_code=False)
        if family.model_type not in _FAMILIES:
            raise InputError(
                f"--backbone: {source.name} is a {family.model_type} model, not DINO or DINOv2."
            )
        return source.load_network(
            transformers.AutoModel.from_pretrained,
            dtype=torch.float32,
            trust_remote_code=False,
            **_FAMILIES[family.model_type],
        )
