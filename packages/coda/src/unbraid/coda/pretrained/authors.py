"""Reading a checkpoint in the layout that CODA's authors save."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor

from unbraid.coda.config import PRESETS, CODAConfig
from unbraid.coda.layers import Denoiser, SlotDiffusion, SlotEncoder
from unbraid.shared.errors import InputError
from unbraid.shared.hub import Pretrained, commit_of
from unbraid.shared.training import read_tensors

_WEIGHTS = "diffusion_pytorch_model.safetensors"
_CURE = "Give a folder made by `coda train`, or a checkpoint with config.yaml and encoder/."
_PATCH = 14
_BACKBONES = {"dinov2_vits14": "small", "dinov2_vitb14": "base", "dinov2_vitl14": "large"}
_ONLY = {
    "slot_n_heads": 1,
    "slot_learnable_slot_init": False,
    "slot_bi_level": False,
    "dino_requires_grad": False,
    "training_unet": False,
}
_THEIR_NAMES = {
    "registers": "null_embedding",
    "blank": "negative_tokens",
    "encoder.place": "slot_attn.pos.projection",
    "encoder.mlp.0": "slot_attn.in_layer_norm",
    "encoder.mlp.1": "slot_attn.in_mlp.0",
    "encoder.mlp.3": "slot_attn.in_mlp.2",
    "encoder.layer.start_mean": "slot_attn.slot_mu",
    "encoder.layer.start_log_scale": "slot_attn.slot_log_sigma",
    "encoder.layer.norm_tokens": "slot_attn.norm_inputs",
    "encoder.layer.norm_slots": "slot_attn.norm_slots",
    "encoder.layer.query": "slot_attn.project_q",
    "encoder.layer.key": "slot_attn.project_k",
    "encoder.layer.value": "slot_attn.project_v",
    "encoder.layer.update.gru": "slot_attn.gru",
    "encoder.layer.update.mlp.0": "slot_attn.norm_mlp",
    "encoder.layer.update.mlp.1": "slot_attn.mlp.0",
    "encoder.layer.update.mlp.3": "slot_attn.mlp.2",
    "encoder.out.0": "slot_attn.out_layer_norm",
    "encoder.out.1": "slot_attn.out_linear",
}
_GRID = "slot_attn.pos.pe"


class AuthorsCheckpoint:
    """A folder, or a hub id with a subfolder. The U-Net's file is fetched only for a denoiser."""

    run = None

    def __init__(self, name: str) -> None:
        self.name = name
        self._source = Pretrained(name, cure=_CURE)
        settings = self._settings("config.yaml") | self._settings("encoder/config.json")
        try:
            self.config = _config(settings, name)
            self.width = int(settings["slot_out_channels"])
        except (KeyError, TypeError) as error:
            raise InputError(f"The settings of {name} lack {error}. Fetch them again.") from error
        self._path = self._source.file(f"encoder/{_WEIGHTS}")
        self._tensors = read_tensors(self._path)[0]
        self.commit = commit_of(self._path)
        # Every checkpoint keeps the empty prompt, even one that has learned tokens in its place.
        if self.config.registers == "learned" and "register_tokens" in self._tensors:
            self._tensors["null_embedding"] = self._tensors.pop("register_tokens")
        blank = self._tensors.get("negative_tokens")
        if blank is not None and blank.ndim == 3:
            self.config = self.config.replace(blank_tokens=blank.shape[1])
        registers = self._tensors.get("null_embedding")
        self.register_count = 1 if registers is None or registers.ndim < 2 else registers.shape[-2]

    def _settings(self, file: str) -> dict[str, Any]:
        path = self._source.file(file)
        parse = json.loads if path.suffix == ".json" else yaml.safe_load
        try:
            return dict(parse(path.read_bytes()))
        except (ValueError, TypeError, yaml.YAMLError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{path} is damaged: {cause}. Fetch it again.") from error

    def fill_encoder(self, model: SlotDiffusion) -> None:
        """Set the slot encoder and the registers."""
        own = model.encoder.state_dict(prefix="encoder.", keep_vars=True)
        if self.config.registers != "none":
            own["registers"] = model.registers
        if model.blank is not None:
            own["blank"] = model.blank
        assert isinstance(model.encoder, SlotEncoder)
        wanted = {_their_name(name): tensor for name, tensor in own.items()}
        for name in wanted.keys() & {"slot_attn.slot_mu", "slot_attn.slot_log_sigma"}:
            wanted[name] = wanted[name][None, None]
        for name in wanted.keys() & {"null_embedding", "negative_tokens"}:
            wanted[name] = wanted[name][None]
        wanted["slot_attn.pos.projection.weight"] = model.encoder.place.weight[..., None, None]
        side = self.config.image_size // _PATCH
        wanted[_GRID] = torch.empty(1, 4, side, side)  # checked, but rebuilt for each input
        spare = {"null_embedding"} if self.config.registers == "none" else set()
        _copy({n: t for n, t in self._tensors.items() if n not in spare}, wanted, self._path)

    def fill_denoiser(self, denoiser: Denoiser) -> None:
        """Set the trained projections. The file may also hold unchanged weights of the pipeline."""
        if not self.config.tune_attention:
            return
        path = self._source.file(f"unet/{_WEIGHTS}", "Without it, it can only segment.")
        tensors = read_tensors(path)[0]
        whole = denoiser.unet.state_dict()
        wanted = {n.removeprefix("unet."): tensor for n, tensor in denoiser.state_dict().items()}
        for name in tensors.keys() & whole.keys() - wanted.keys():
            theirs = tensors[name].float()
            own = whole[name].cpu()
            if theirs.shape == own.shape and torch.allclose(theirs, own, rtol=1e-2, atol=1e-6):
                del tensors[name]
        _copy(tensors, wanted, path)


def _config(settings: Mapping[str, Any], name: str) -> CODAConfig:
    for key, value in _ONLY.items():
        if settings.get(key, value) != value:
            raise InputError(f"{name} has {key}: {settings[key]}, and only {value} is supported.")
    if settings["dino_id"] not in _BACKBONES:
        known = ", ".join(_BACKBONES)
        raise InputError(f"{name} has dino_id: {settings['dino_id']}, which is none of {known}.")
    if settings["num_registers"] < -1:
        raise InputError(f"{name} has num_registers below -1, which is not supported.")
    # Their code takes dino_enable_register, and never uses it.
    return PRESETS["coco"].replace(
        pipeline=settings["model_id"],
        output_size=None,
        backbone=f"facebook/dinov2-{_BACKBONES[settings['dino_id']]}",
        image_size=_PATCH * settings["dino_sample_size"],
        num_slots=settings["slot_n_slots"],
        slot_width=settings["slot_size"],
        slot_hidden=settings["slot_mlp_hidden_size"],
        iterations=settings["slot_n_iterations"],
        slot_eps=settings["slot_epsilon"],
        registers={-1: "frozen", 0: "none"}.get(settings["num_registers"], "learned"),
        tune_attention=settings["training_unet_cross_attention"],
    )


def _their_name(name: str) -> str:
    ours = next(start for start in _THEIR_NAMES if f"{name}.".startswith(f"{start}."))
    return _THEIR_NAMES[ours] + name.removeprefix(ours)


@torch.no_grad()
def _copy(given: Mapping[str, Tensor], wanted: Mapping[str, Tensor], path: Path) -> None:
    """Fill every tensor of `wanted`, or say what does not fit, in the file's own names."""
    faults = [f"it lacks {name}" for name in wanted if name not in given]
    faults += [f"{name} has no place in the model" for name in given if name not in wanted]
    faults += [
        f"{name} is {tuple(given[name].shape)}, not {tuple(tensor.shape)}"
        for name, tensor in wanted.items()
        if name in given and given[name].shape != tensor.shape
    ]
    if faults:
        more = f"; and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise InputError(
            f"{path} does not fit the model: {'; '.join(faults[:3])}{more}. "
            "Fetch it again, or check --pipeline and --backbone."
        )
    for name, tensor in wanted.items():
        tensor.copy_(given[name])
