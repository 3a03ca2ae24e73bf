"""The parts of a Stable Diffusion pipeline, each loaded when it is needed."""

import json
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from unbraid.coda.config import CODAConfig
from unbraid.coda.layers import Denoiser
from unbraid.shared.data import Resize, ResizeVolume
from unbraid.shared.encoders import FeatureCache, fingerprint
from unbraid.shared.errors import InputError
from unbraid.shared.hub import Pretrained, commit_of, quiet_logging
from unbraid.shared.progress import log

_PARTS = {"unet": "UNet2DConditionModel", "vae": "AutoencoderKL", "text_encoder": "CLIPTextModel"}
_OTHER_INPUTS = ("addition_embed_type", "class_embed_type", "encoder_hid_dim", "time_cond_proj_dim")
_TOKENIZER_FILES = ("vocab.json", "tokenizer.json", "merges.txt", "special_tokens_map.json")
_LARGE_PIPELINE = 128  # pixels a side, over which the weights take long enough to say so
_CURE = "Check the name and the network, or give a diffusers folder with safetensors weights."


class Autoencoder(nn.Module):
    """A frozen VAE between pictures in 0..1 and scaled latents. It always runs in float32."""

    def __init__(self, vae: Any) -> None:
        super().__init__()
        self.vae = vae.requires_grad_(False).eval()
        self.fingerprint = fingerprint(vae)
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

    @property
    def maker(self) -> str:
        """Names the VAE."""
        return f"{self.autoencoder.fingerprint}{self.autoencoder.scale}"

    def compute(self, pixels: Tensor, view: Resize | ResizeVolume) -> Tensor:
        """`(2c, h, w)`, with the cache's rounding."""
        return self.autoencoder.moments(view(pixels)[None])[0].cpu().half().float()


class Pipeline:
    """Stable Diffusion 1.x or 2.x, from a hub id or a folder. Making one reads its settings only.

    Attributes:
        commit: The hub's, if it comes from there.
        width: Of a prompt's tokens.
        size: The side of the pictures that it was trained to draw.
        factor: Pixels per latent cell, along a side.
        channels: Of the latent.
    """

    def __init__(self, name: str) -> None:
        self._source = Pretrained(name, "--pipeline", _CURE)
        self.name = self._source.name
        index = self._settings("model_index.json")
        self.commit = commit_of(self._source.file("model_index.json"))
        for part, kind in _PARTS.items():
            entry = index.get(part)
            if not isinstance(entry, list) or entry[-1:] != [kind]:
                raise self._unsupported(f"it has no {kind} as its {part}")
        if "text_encoder_2" in index:
            raise self._unsupported("it has two text encoders, as SDXL does")
        unet = self._settings("unet/config.json")
        vae = self._settings("vae/config.json")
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
        path = self._source.file(file)
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"--pipeline: {path} is damaged: {error}. Fetch it again.") from error

    def _weights(self, library: Any, part: str, **options: Any) -> Any:
        load = getattr(library, _PARTS[part]).from_pretrained
        with quiet_logging(library.logging):
            options |= {"subfolder": part, "use_safetensors": True}
            try:
                return self._source.load_network(load, **options)
            except InputError:
                with suppress(InputError):  # some pipelines come only as .fp16.safetensors
                    return self._source.load_network(load, variant="fp16", **options).float()
                raise

    def _tokenizer(self, transformers: Any) -> Any:
        """Where its files are missing, transformers makes one up. So they are fetched by name."""
        folder = self._source.file("tokenizer/tokenizer_config.json").parent
        for file in _TOKENIZER_FILES:
            with suppress(InputError):
                self._source.file(f"tokenizer/{file}")
        if not any((folder / file).exists() for file in _TOKENIZER_FILES[:2]):
            raise InputError(f"--pipeline: the tokenizer of {self.name} has no vocabulary. {_CURE}")
        with quiet_logging(transformers.logging):
            local = Pretrained(str(folder), "--pipeline", _CURE)
            return local.load(transformers.CLIPTokenizer.from_pretrained)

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

        load = diffusers.DDIMScheduler.from_pretrained
        with quiet_logging(diffusers.logging):
            scheduler = self._source.load(load, subfolder="scheduler", clip_sample=False)
        return Denoiser(self._weights(diffusers, "unet"), scheduler, tune=tune)


class Decoder(NamedTuple):
    """What draws pictures of side `size`, from latents of `shape`."""

    denoiser: Denoiser
    autoencoder: Autoencoder
    size: int
    shape: tuple[int, int, int]

    @classmethod
    def of(cls, pipeline: Pipeline, config: CODAConfig) -> "Decoder":
        """The pipeline's own weights, on the CPU."""
        if pipeline.size > _LARGE_PIPELINE:
            log.info(f"Loading {pipeline.name}.")
        size = pipeline.drawn_size(config.output_size)
        shape = (pipeline.channels, size // pipeline.factor, size // pipeline.factor)
        return cls(
            pipeline.denoiser(tune=config.tune_attention), pipeline.autoencoder(), size, shape
        )
