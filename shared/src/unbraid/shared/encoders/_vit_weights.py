"""Reading a ViT's weights from the files that `transformers` saves, under one set of names."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from unbraid.shared.errors import InputError
from unbraid.shared.hub import Pretrained

FAMILIES = ("dinov2", "dinov2_with_registers", "vit")

_TRUNK = re.compile(rf"^({'|'.join(FAMILIES)})\.")
# The names of the weights differ between the families, and between versions of the library.
_NAMES = {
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
# These have no part in the tokens: heads for a task, and what stands in for hidden patches.
_BESIDE_THE_TOKENS = re.compile(
    r"(^|\.)(pooler|\w*classifier|\w*head|decoder|fc_norm|mask_token|position_ids)(\.|$)"
)


def affects_tokens(name: str) -> bool:
    """Whether a weight of this name is one that a model's output tokens may depend on."""
    return _BESIDE_THE_TOKENS.search(name) is None


def refuse_unused(source: Pretrained, names: Iterable[str]) -> None:
    """A network that leaves out some of its weights still runs, but gives wrong features."""
    if unused := sorted(filter(affects_tokens, names)):
        raise InputError(
            f"--backbone: {source.name} has {len(unused)} weight(s), such as {unused[0]}, for "
            "which the network that its config.json describes has no place, so its features would "
            "be wrong. Correct config.json, or save the model again with transformers."
        )


class Weights:
    """A file's tensors, which note whether each has been used."""

    def __init__(self, source: Pretrained) -> None:
        self._tensors: dict[str, Tensor] = {}
        for file in _files(source):
            for name, tensor in _load(source, file).items():
                self._add(name, tensor)
        self.unused = set(self._tensors)

    def _add(self, name: str, tensor: Tensor) -> None:
        name = _TRUNK.sub("", name)
        for pattern, ours in _NAMES.items():
            name = re.sub(pattern, ours, name)
        if "mlp.weights_in" in name:  # SwiGLU's two layers in one
            for half, part in zip(("gate", "up"), tensor.chunk(2), strict=True):
                self._tensors[name.replace("mlp.weights_in", half)] = part
        else:
            self._tensors[name] = tensor

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def take(self, name: str) -> nn.Parameter:
        """A frozen float32 parameter. A name that the file lacks raises `KeyError`."""
        self.unused.discard(name)
        return nn.Parameter(self._tensors[name].to(torch.float32, copy=True), requires_grad=False)


def _load(source: Pretrained, file: Path) -> dict[str, Tensor]:
    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        return dict(torch.load(file, "cpu", weights_only=True))
    except Exception as error:  # each format's reader has its own
        raise InputError(
            f"--backbone: {file.name} of {source.name} is damaged, or holds more than weights. "
            "Fetch it again."
        ) from error


def _files(source: Pretrained) -> list[Path]:
    """One file of weights, or the shards that an index lists."""
    for name in ("model.safetensors", "pytorch_model.bin"):
        if whole := source.optional_file(name):
            return [whole]
        if index := source.optional_file(f"{name}.index.json"):
            shards = set(json.loads(index.read_bytes())["weight_map"].values())
            return [source.file(shard) for shard in sorted(shards)]
    return [source.file("model.safetensors")]  # to ask for it gives the reason
