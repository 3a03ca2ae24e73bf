"""DINO's and DINOv2's networks, from the files that `transformers` saves.

That library is not used for them, because importing it takes longer than importing torch, and
because it does not give the last block's queries, keys and values.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unbraid.shared.encoders._vit_weights import FAMILIES, Weights
from unbraid.shared.errors import InputError
from unbraid.shared.hub import Pretrained
from unbraid.shared.ops._compiled.attention import frozen_attention

FeatureKind = Literal["tokens", "queries", "keys", "values", "middle", "late", "attention"]

Config = Mapping[str, Any]
"""The contents of a model's `config.json`."""

# GELU's approximation, by transformers' name for it.
_ACTIVATIONS = {
    "gelu": "none",
    "gelu_new": "tanh",
    "gelu_fast": "tanh",
    "gelu_pytorch_tanh": "tanh",
}
_DEPTHS: dict[FeatureKind, float] = {"middle": 0.5, "late": 0.75}  # as shares of the blocks
_LARGEST_PACKED = 768 * 3072  # ViT-B's widest layer; packing holds a second copy in memory
_REGISTERS = "embeddings.register_tokens"
_MASK_TOKEN = "embeddings.mask_token"


def is_supported(config: Config) -> bool:
    """Whether `VisionTransformer` is the network that a `config.json` describes."""
    return config.get("model_type") in FAMILIES and config.get("hidden_act") in _ACTIVATIONS


@functools.cache
def _prefers_onednn() -> bool:
    """PyTorch multiplies float32 through MKL, which leaves an AMD processor's AVX-512 unused."""
    if not hasattr(torch.cpu, "get_capabilities"):  # an older PyTorch
        return False
    name = torch.cpu.get_capabilities().get("cpu_name", "")
    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return "AMD" in name and has_avx512 and torch.backends.mkldnn.is_available()


class _Linear(nn.Module):
    def __init__(self, weights: Weights, name: str, *, biased: bool = True) -> None:
        super().__init__()
        self.weight = weights.take(f"{name}.weight")
        self.bias = weights.take(f"{name}.bias") if biased else None
        self._packed: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        in_float32 = x.dtype == self.weight.dtype == torch.float32
        if not (in_float32 and x.is_cpu and _prefers_onednn()):
            return functional.linear(x, self.weight, self.bias)
        if self._packed is None and self.weight.numel() <= _LARGEST_PACKED:
            self._packed = torch.ops.mkldnn._reorder_linear_weight(self.weight, None)
        weight = self.weight if self._packed is None else self._packed
        result: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, self.bias, "none", [], "")
        return result

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_packed": None}  # oneDNN's tensors cannot be copied


class _LayerNorm(nn.Module):
    def __init__(self, weights: Weights, name: str, config: Config) -> None:
        super().__init__()
        self.weight = weights.take(f"{name}.weight")
        self.bias = weights.take(f"{name}.bias")
        self.eps = config["layer_norm_eps"]

    def forward(self, x: Tensor) -> Tensor:
        return functional.layer_norm(x, self.weight.shape, self.weight, self.bias, self.eps)


class _Layer(NamedTuple):
    """What one block has computed. All are `(B, tokens, width)`."""

    hidden: Tensor
    queries: Tensor
    keys: Tensor
    values: Tensor


class _Block(nn.Module):
    def __init__(self, weights: Weights, number: int, config: Config) -> None:
        super().__init__()
        self.heads = config["num_attention_heads"]
        biased = config.get("qkv_bias", True)
        self.norm1 = _LayerNorm(weights, f"{number}.norm1", config)
        self.query = _Linear(weights, f"{number}.query", biased=biased)
        self.key = _Linear(weights, f"{number}.key", biased=biased)
        self.value = _Linear(weights, f"{number}.value", biased=biased)
        self.mix = _Linear(weights, f"{number}.mix")

        self.norm2 = _LayerNorm(weights, f"{number}.norm2", config)
        self.up = _Linear(weights, f"{number}.up")
        self.gate = _Linear(weights, f"{number}.gate") if config.get("use_swiglu_ffn") else None
        self.activation = nn.GELU(_ACTIVATIONS[config["hidden_act"]])
        self.down = _Linear(weights, f"{number}.down")

        scaled = config["model_type"] != "vit"
        self.scale1 = weights.take(f"{number}.layer_scale1.lambda1") if scaled else None
        self.scale2 = weights.take(f"{number}.layer_scale2.lambda1") if scaled else None

    def forward(self, x: Tensor) -> _Layer:
        normed = self.norm1(x)
        projected = self.query(normed), self.key(normed), self.value(normed)
        q, k, v = (one.unflatten(2, (self.heads, -1)) for one in projected)
        attended = frozen_attention(q, k, v, q.shape[-1] ** -0.5).flatten(2)
        x = _add(x, self.mix(attended), self.scale1)

        normed = self.norm2(x)
        if self.gate is None:
            wide = self.activation(self.up(normed))
        else:
            wide = functional.silu(self.gate(normed)) * self.up(normed)
        return _Layer(_add(x, self.down(wide), self.scale2), *projected)


def _add(x: Tensor, change: Tensor, scale: Tensor | None) -> Tensor:
    return x + (change if scale is None else change * scale)


class VisionTransformer(nn.Module):
    """A frozen ViT that gives some `kinds` of features for each patch.

    Attributes:
        width: Of all those together.
        offset: Position embeddings are resized by the factor (patches + this) / stored patches.
        registers: Tokens beside the class token, if the weights have any.
        unused: The names of the file's weights that this network has no place for.
    """

    def __init__(self, source: Pretrained, config: Config, kinds: Sequence[FeatureKind]) -> None:
        super().__init__()
        self.kinds = tuple(kinds)
        self.family: str = config["model_type"]
        self.offset = 0.0
        self._resized: dict[tuple[object, ...], Tensor] = {}
        weights = Weights(source)
        try:
            self._take(weights, config)
        except KeyError as error:
            raise InputError(
                f"--backbone: {source.name} lacks weights such as {error.args[0]}. Fetch it again."
            ) from error
        self.unused = weights.unused
        token_width, _, self.patch_size, _ = self.patch_weight.shape
        self.width = sum(1 if kind == "attention" else token_width for kind in kinds)

    def _take(self, weights: Weights, config: Config) -> None:
        self.heads = config["num_attention_heads"]
        self.patch_weight = weights.take("embeddings.patch_embeddings.projection.weight")
        self.patch_bias = weights.take("embeddings.patch_embeddings.projection.bias")
        self.class_token = weights.take("embeddings.cls_token")
        self.positions = weights.take("embeddings.position_embeddings")
        # Some derivatives have registers although their config.json names plain DINOv2.
        has_registers = self.family == "dinov2_with_registers" or (
            self.family == "dinov2" and _REGISTERS in weights
        )
        self.registers = weights.take(_REGISTERS) if has_registers else None
        # It is never used, but it counts in the fingerprints that runs keep.
        has_mask_token = self.family != "vit" and _MASK_TOKEN in weights
        self.mask_token = weights.take(_MASK_TOKEN) if has_mask_token else None
        count = config["num_hidden_layers"]
        self.blocks = nn.ModuleList(_Block(weights, number, config) for number in range(count))
        self.norm = _LayerNorm(weights, "layernorm", config)

    def lower(self, dtype: torch.dtype) -> None:
        """Keep the linear layers in 16 bits, so that autocast need not convert them."""
        for layer in self.modules():
            if isinstance(layer, _Linear):
                layer.to(dtype)

    def forward(self, images: Tensor) -> Tensor:
        """From normalised `(B, 3, H, W)` to float32 `(B, patches, width)`."""
        count = images.shape[-2] * images.shape[-1] // self.patch_size**2
        depths = {kind: max(round(at * len(self.blocks)), 1) for kind, at in _DEPTHS.items()}
        found: dict[str, Tensor] = {}
        for depth, layer in enumerate(self._layers(images), 1):
            for kind in self.kinds:
                if depths.get(kind) == depth:
                    found[kind] = functional.layer_norm(layer.hidden, layer.hidden.shape[-1:])
        with torch.autocast(images.device.type, enabled=False):
            found |= layer._asdict() | {"tokens": self.norm(layer.hidden)}
            if "attention" in self.kinds:
                found["attention"] = self._attention(layer.queries[:, :1], layer.keys[:, -count:])
        return torch.cat([found[kind][:, -count:].float() for kind in self.kinds], -1)

    def _attention(self, query: Tensor, keys: Tensor) -> Tensor:
        """The log of the class token's attention to each patch, over the heads: `(B, N, 1)`."""
        query, keys = (x.float().unflatten(2, (self.heads, -1)) for x in (query, keys))
        logits = (query * keys).sum(-1) / math.sqrt(keys.shape[-1])
        return logits.softmax(1).mean(-1, keepdim=True).clamp_min(1e-12).log()

    def _layers(self, images: Tensor) -> Iterator[_Layer]:
        """Each block's results. The patches are the last tokens."""
        patches = functional.conv2d(images, self.patch_weight, self.patch_bias, self.patch_size)
        positions = self._positions(*patches.shape[2:])
        special = self.class_token + positions[:, :1], self.registers
        leading = [one.expand(len(images), -1, -1) for one in special if one is not None]
        x = torch.cat([*leading, patches.flatten(2).mT + positions[:, 1:]], 1)
        for block in self.blocks:
            layer = block(x)
            yield layer
            x = layer.hidden

    def _positions(self, rows: int, columns: int) -> Tensor:
        """They are resized once for each size, and not for each image."""
        stored = self.positions
        side = math.isqrt(stored.shape[1] - 1)
        if rows == columns == side:
            return stored
        antialias = self.registers is not None
        key = rows, columns, self.offset, antialias, stored.device
        if key not in self._resized:
            grid = stored[:, 1:].mT.unflatten(2, (side, side))
            resize = functools.partial(functional.interpolate, grid, mode="bicubic")
            with torch.autocast(stored.device.type, enabled=False):
                if self.offset:
                    grid = resize(scale_factor=[(n + self.offset) / side for n in (rows, columns)])
                else:
                    grid = resize(size=(rows, columns), antialias=antialias)
            self._resized[key] = torch.cat([stored[:, :1], grid.flatten(2).mT], 1)
        return self._resized[key]
