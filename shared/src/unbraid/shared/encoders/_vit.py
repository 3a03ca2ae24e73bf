"""DINO's and DINOv2's networks, from the files that `transformers` saves.

That library is not used for it, because importing it takes longer than importing torch.
"""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from unbraid.shared.errors import InputError
from unbraid.shared.hub import Pretrained
from unbraid.shared.ops._compiled.attention import frozen_attention

_FAMILIES = ("dinov2", "dinov2_with_registers", "vit")
_ACTIVATIONS = {"gelu": "none", "gelu_new": "tanh", "gelu_fast": "tanh"}
_ACTIVATIONS |= {"gelu_pytorch_tanh": "tanh"}
# The names of the weights differ between the families, and between versions of the library.
_NAMES = {
    rf"^({'|'.join(_FAMILIES)})\.": "",
    r"^(encoder\.layer|layers)\.": "",
    r"(attention\.)+(query|q_proj)": "query",
    r"(attention\.)+(key|k_proj)": "key",
    r"(attention\.)+(value|v_proj)": "value",
    r"attention\.(output\.dense|o_proj)": "mix",
    r"intermediate\.dense|mlp\.(fc1|up_proj)": "up",
    r"output\.dense|mlp\.(fc2|weights_out|down_proj)": "down",
    r"mlp\.gate_proj": "gate",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
}


class _Weights(dict[str, Tensor]):
    """Makes frozen layers of a file's tensors, whose shapes give their sizes."""

    def parameter(self, name: str) -> nn.Parameter:
        return nn.Parameter(self[name].to(torch.float32, copy=True), False)

    def layer(
        self, name: str, function: Callable[..., Tensor], *, biased: bool = True
    ) -> "_Frozen":
        bias = self.parameter(f"{name}.bias") if biased else None
        return _Frozen(function, self.parameter(f"{name}.weight"), bias)

    def linear(self, name: str, *, biased: bool = True) -> "_Frozen":
        return self.layer(name, functional.linear, biased=biased)

    def norm(self, name: str, config: Mapping[str, Any]) -> "_Frozen":
        shape, eps = self[f"{name}.weight"].shape, config["layer_norm_eps"]
        return self.layer(name, partial(functional.layer_norm, normalized_shape=shape, eps=eps))


class _Frozen(nn.Module):
    def __init__(
        self, function: Callable[..., Tensor], weight: Tensor, bias: Tensor | None
    ) -> None:
        super().__init__()
        self.function, self.weight, self.bias = function, weight, bias

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x, weight=self.weight, bias=self.bias)


class Layer(NamedTuple):
    """What one block has computed. All are `(B, tokens, width)`."""

    hidden: Tensor
    queries: Tensor
    keys: Tensor
    values: Tensor


class _Block(nn.Module):
    def __init__(self, weights: _Weights, at: int, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.heads = config["num_attention_heads"]
        self.activation = nn.GELU(_ACTIVATIONS[config["hidden_act"]])
        self.norm1, self.norm2 = (weights.norm(f"{at}.norm{n}", config) for n in (1, 2))
        self.query, self.key, self.value = (
            weights.linear(f"{at}.{name}", biased=config.get("qkv_bias", True))
            for name in ("query", "key", "value")
        )
        self.mix, self.up, self.down = (weights.linear(f"{at}.{n}") for n in ("mix", "up", "down"))
        self.gate = weights.linear(f"{at}.gate") if config.get("use_swiglu_ffn") else None
        scaled = config["model_type"] != "vit"
        self.scale1, self.scale2 = (
            weights.parameter(f"{at}.layer_scale{n}.lambda1") if scaled else None for n in (1, 2)
        )

    def forward(self, x: Tensor) -> Layer:
        normed = self.norm1(x)
        projected = self.query(normed), self.key(normed), self.value(normed)
        q, k, v = (one.unflatten(2, (self.heads, -1)) for one in projected)
        x = _add(
            x, self.mix(frozen_attention(q, k, v, q.shape[-1] ** -0.5).flatten(2)), self.scale1
        )
        wide = self.up(normed := self.norm2(x))
        wide = functional.silu(self.gate(normed)) * wide if self.gate else self.activation(wide)
        return Layer(_add(x, self.down(wide), self.scale2), *projected)


def _add(x: Tensor, change: Tensor, scale: Tensor | None) -> Tensor:
    return x + (change if scale is None else change * scale)


class VisionTransformer(nn.Module):
    """A frozen ViT with the weights of `source`.

    Attributes:
        offset: Position embeddings are resized by the factor (patches + this) / stored patches.
    """

    def __init__(self, source: Pretrained) -> None:
        super().__init__()
        try:
            config = json.loads(source.file("config.json").read_bytes())
            self.family: str = config["model_type"]
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"--backbone: {source.name}'s config.json names no model.") from error
        if self.family not in _FAMILIES or config.get("hidden_act") not in _ACTIVATIONS:
            kind = self.family + f" ({config.get('hidden_act')})" * (self.family in _FAMILIES)
            raise InputError(f"--backbone: {source.name} is a {kind} model, not DINO or DINOv2.")
        try:
            self._take(_read(source), config)
        except KeyError as error:
            raise InputError(
                f"--backbone: {source.name} lacks weights such as {error.args[0]}. Fetch it again."
            ) from error
        self.offset, self._resized = 0.0, dict[Any, Tensor]()

    def _take(self, weights: _Weights, config: Mapping[str, Any]) -> None:
        name = "embeddings.patch_embeddings.projection"
        self.width, _, self.patch_size = weights[f"{name}.weight"].shape[:3]
        self.patches = weights.layer(name, partial(functional.conv2d, stride=self.patch_size))
        self.heads = config["num_attention_heads"]
        self.first = weights.parameter("embeddings.cls_token")
        self.positions = weights.parameter("embeddings.position_embeddings")
        has_registers = self.family == "dinov2_with_registers"
        self.registers = weights.parameter("embeddings.register_tokens") if has_registers else None
        # It is never used, but it counts in the fingerprints that runs keep.
        masks = self.family != "vit" and "embeddings.mask_token" in weights
        self.mask = weights.parameter("embeddings.mask_token") if masks else None
        count = config["num_hidden_layers"]
        self.blocks = nn.ModuleList(_Block(weights, at, config) for at in range(count))
        self.norm = weights.norm("layernorm", config)

    def lower(self, dtype: torch.dtype) -> None:
        """Keep the linear layers in 16 bits, so that autocast need not convert them."""
        for layer in self.modules():
            if isinstance(layer, _Frozen) and layer.function is functional.linear:
                layer.to(dtype)

    def layers(self, images: Tensor) -> Iterator[Layer]:
        """Each block's results for normalised `images` `(B, 3, H, W)`. The patches come last."""
        patches = self.patches(images)
        positions = self._positions(*patches.shape[2:])
        special = self.first + positions[:, :1], self.registers
        leading = [one.expand(len(images), -1, -1) for one in special if one is not None]
        x = torch.cat([*leading, patches.flatten(2).mT + positions[:, 1:]], 1)
        for block in self.blocks:
            yield (layer := block(x))
            x = layer.hidden

    def _positions(self, rows: int, columns: int) -> Tensor:
        """They are resized once for each size, and not for each image."""
        stored, side = self.positions, math.isqrt(self.positions.shape[1] - 1)
        if rows == columns == side:
            return stored
        if (key := (rows, columns, self.offset, stored.device)) not in self._resized:
            how: dict[str, Any] = {"size": (rows, columns), "antialias": self.registers is not None}
            if self.offset:
                how = {"scale_factor": [(count + self.offset) / side for count in (rows, columns)]}
            with torch.autocast(stored.device.type, enabled=False):
                grid = stored[:, 1:].mT.unflatten(2, (side, side))
                grid = functional.interpolate(grid, mode="bicubic", **how)
            self._resized[key] = torch.cat([stored[:, :1], grid.flatten(2).mT], 1)
        return self._resized[key]


def _read(source: Pretrained) -> _Weights:
    weights = _Weights()
    for file in map(source.file, _files(source)):
        try:
            safe = file.suffix == ".safetensors"
            tensors = load_file(file) if safe else torch.load(file, "cpu", weights_only=True)
        except Exception as error:  # each format's reader has its own
            raise InputError(
                f"--backbone: {file.name} of {source.name} is damaged, or holds more than weights. "
                "Fetch it again."
            ) from error
        for name, tensor in tensors.items():
            for pattern, ours in _NAMES.items():
                name = re.sub(pattern, ours, name)
            if "mlp.weights_in" in name:
                halves = (name.replace("mlp.weights_in", half) for half in ("gate", "up"))
                weights.update(zip(halves, tensor.chunk(2), strict=True))
            weights[name] = tensor
    return weights


def _files(source: Pretrained) -> list[str]:
    """One file of weights, or the shards that an index lists."""
    for name in ("model.safetensors", "pytorch_model.bin"):
        with suppress(InputError):
            source.file(name)
            return [name]
        with suppress(InputError):
            index = json.loads(source.file(f"{name}.index.json").read_bytes())
            return sorted(set(index["weight_map"].values()))
    return ["model.safetensors"]  # to ask for it gives the reason
