"""The parts of a Stable Diffusion pipeline, each loaded when it is needed."""

import json
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from unbraid.coda._hub import find_file
from unbraid.coda.denoiser import Denoiser
from unbraid.shared.data import View, VolumeView
from unbraid.shared.encoders import FeatureCache, fetch, fingerprint, pretrained_name, quietly
from unbraid.shared.errors import InputError

__all__ = ["Autoencoder", "LatentCache", "Pipeline"]

_PARTS = {"unet": "UNet2DConditionModel", "vae": "AutoencoderKL", "text_encoder": "CLIPTextModel"}
_OTHER_INPUTS = ("addition_embed_type", "class_embed_type", "encoder_hid_dim", "time_cond_proj_dim")
_TOKENIZER_FILES = ("vocab.json", "tokenizer.json", "merges.txt", "special_tokens_map.json")
_CURE = "Check the name and the network, or give a diffusers folder with safetensors weights."


class Autoencoder(nn.Module):
    """A frozen VAE between pictures in 0..1 and scaled latents. It always runs in float32."""

    def __init__(self, vae: Any) -> None:
        super().__init__()
        self.vae, self.fingerprint = vae.requires_grad_(False).eval(), fingerprint(vae)
        self.scale: float = vae.config.scaling_factor

    @torch.no_grad()
    def moments(self, images: Tensor) -> Tensor:
        """The latent's mean, then its standard deviation: `(B, 2c, h, w)`."""
        with torch.autocast(self.vae.device.type, enabled=False):
            latent = self.vae.encode(2 * images.to(self.vae.device) - 1).latent_dist
        return self.scale * torch.cat([latent.mean, latent.std], 1)

    @torch.no_grad()
    def decode(self, latents: Tensor) -> Tensor:
        """`(B, 3, H, W)`."""
        with torch.autocast(self.vae.device.type, enabled=False):
            images: Tensor = self.vae.decode(latents.float() / self.scale).sample
        return (images / 2 + 0.5).clamp(0, 1)


class LatentCache(FeatureCache):
    """Each image's `Autoencoder.moments`, computed once."""

    def __init__(self, autoencoder: Autoencoder) -> None:
        super().__init__(None)
        self.autoencoder = autoencoder
        self.maker = f"{autoencoder.fingerprint}{autoencoder.scale}"

    def compute(self, pixels: Tensor, view: View | VolumeView) -> Tensor:
        """`(2c, h, w)`, with the cache's rounding."""
        return self.autoencoder.moments(view(pixels)[None])[0].cpu().half().float()


class Pipeline:
    """Stable Diffusion 1.x or 2.x, from a hub id or a folder. Making one reads its settings only.

    Attributes:
        width: Of a prompt's tokens.
        size: The side of the pictures that it was trained to draw.
        factor: Pixels per latent cell, along a side.
        channels: Of the latent.
    """

    def __init__(self, name: str) -> None:
        self.name = pretrained_name(name)
        index = self._settings("model_index.json")
        for part, kind in _PARTS.items():
            entry = index.get(part)
            if not isinstance(entry, list) or entry[-1:] != [kind]:
                raise self._unsupported(f"it has no {kind} as its {part}")
        if "text_encoder_2" in index:
            raise self._unsupported("it has two text encoders, as SDXL does")
        unet, vae = self._settings("unet/config.json"), self._settings("vae/config.json")
        target = self._settings("scheduler/scheduler_config.json").get("prediction_type", "epsilon")
        try:
            self.channels: int = vae["latent_channels"]
            self.factor: int = 2 ** (len(vae["block_out_channels"]) - 1)
            self.size: int = unet["sample_size"] * self.factor
            self.width: int = int(unet["cross_attention_dim"])
            extra = unet["in_channels"] != self.channels
        except (KeyError, TypeError) as error:
            raise self._unsupported(f"its settings lack a plain {error}") from error
        if extra or any(unet.get(name) for name in _OTHER_INPUTS):
            raise self._unsupported("its U-Net takes more than a latent and a prompt")
        if target not in {"epsilon", "v_prediction"}:
            raise self._unsupported(f"it predicts {target!r}, and neither noise nor velocity")

    def _unsupported(self, cause: str) -> InputError:
        return InputError(
            f"--pipeline: {self.name} is not supported: {cause}. "
            "Give a text-to-image pipeline of Stable Diffusion 1.x or 2.x."
        )

    def _settings(self, file: str) -> dict[str, Any]:
        path = find_file(self.name, file, "--pipeline: ", _CURE)
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"--pipeline: {path} is damaged: {error}. Fetch it again.") from error

    def _load(self, library: Any, kind: str, part: str, **options: Any) -> Any:
        load = getattr(library, kind).from_pretrained
        with quietly(library.logging):
            return fetch(
                lambda local: load(self.name, subfolder=part, local_files_only=local, **options),
                f"--pipeline: cannot load the {part} of {self.name}",
                _CURE,
            )

    def _weights(self, library: Any, part: str, **options: Any) -> Any:
        options |= {"use_safetensors": True, "output_loading_info": True}
        network, loading = self._load(library, _PARTS[part], part, **options)
        if missing := sorted(loading["missing_keys"]):
            raise InputError(
                f"--pipeline: the {part} of {self.name} lacks weights such as {missing[0]}. "
                "Fetch it again."
            )
        return network.eval()

    def _tokenizer(self, transformers: Any) -> Any:
        """Where its files are missing, transformers makes one up. So they are fetched by name."""
        folder = find_file(
            self.name, "tokenizer/tokenizer_config.json", "--pipeline: ", _CURE
        ).parent
        for file in _TOKENIZER_FILES:
            with suppress(InputError):
                find_file(self.name, f"tokenizer/{file}", "", "")
        if not any((folder / file).exists() for file in _TOKENIZER_FILES[:2]):
            raise InputError(f"--pipeline: the tokenizer of {self.name} has no vocabulary. {_CURE}")
        with quietly(transformers.logging):
            return fetch(
                lambda _: transformers.CLIPTokenizer.from_pretrained(folder),
                f"--pipeline: cannot load the tokenizer of {self.name}",
                _CURE,
            )

    def drawn_size(self, size: int | None) -> int:
        """`size` if the pipeline can draw it, or by default its own."""
        if size is not None and size % self.factor:
            raise InputError(f"--output-size must be a multiple of {self.factor}, not {size}.")
        return size or self.size

    @torch.no_grad()
    def registers(self) -> Tensor:
        """The text encoder's output for the empty prompt, padded to full length: `(R, C)`."""
        import transformers

        tokenizer = self._tokenizer(transformers)
        encoder = self._weights(transformers, "text_encoder", dtype=torch.float32)
        length = encoder.config.max_position_embeddings
        ids = tokenizer("", padding="max_length", max_length=length, return_tensors="pt").input_ids
        registers: Tensor = encoder(ids).last_hidden_state[0]
        return registers

    def autoencoder(self) -> Autoencoder:
        """The VAE."""
        import diffusers

        return Autoencoder(self._weights(diffusers, "vae"))

    def denoiser(self, *, tune: bool = True) -> Denoiser:
        """The U-Net, under a DDIM scheduler with the pipeline's own noise schedule."""
        import diffusers

        scheduler = self._load(diffusers, "DDIMScheduler", "scheduler", clip_sample=False)
        return Denoiser(self._weights(diffusers, "unet"), scheduler, tune=tune)
